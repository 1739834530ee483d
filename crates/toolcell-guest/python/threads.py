"""Tells which script a thread works for, so that no script's leftovers call tools during another.

A thread works for the script that started it. A pool's thread works for the script that submitted
its present job, so a later script can use an earlier one's pool.
"""

from __future__ import annotations

import _thread
import contextvars

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAIN_THREAD = _thread.get_ident()
_latest_script = 0
_latest_owner = 0, True
# A script's number, and whether the main thread set it. It is a context variable because work also
# moves between threads as a task, by `run_coroutine_threadsafe`, and that carries the context.
_owner = contextvars.ContextVar[tuple[int, bool]]("script")
# An owner that a thread has only for one job from a queue, and its owner before that.
_lent = contextvars.ContextVar[tuple[tuple[int, bool], tuple[int, bool]]]("lent")


def begin(script: int) -> None:
    global _latest_script, _latest_owner
    _latest_script, _latest_owner = script, (script, True)
    _owner.set(_latest_owner)


def is_left_behind() -> bool:
    """Whether the calling code is work of an earlier script."""
    return _owner.get(None) is not _latest_owner and _script() != _latest_script


def _script() -> int:
    script, is_from_main_thread = _owner.get(_latest_owner)
    # An earlier script's own loop runs on the main thread only when this script runs it.
    return _latest_script if is_from_main_thread and _is_main_thread() else script


def _is_main_thread() -> bool:
    return _thread.get_ident() == _MAIN_THREAD


def _bind(function: Callable[..., Any]) -> Callable[..., Any]:
    owner = _script(), False

    def bound(*positional: Any, **keywords: Any) -> Any:
        _owner.set(owner)
        return function(*positional, **keywords)

    return bound


def _hand_over(cls: Any, giving: str, taking: str) -> None:
    """Whoever calls the method `taking` works for the script that called the method `giving`."""
    give, take = getattr(cls, giving), getattr(cls, taking)

    def give_noting(self: Any, *positional: Any, **keywords: Any) -> Any:
        self._toolcell_owner = _script(), False
        return give(self, *positional, **keywords)

    def take_adopting(self: Any, *positional: Any) -> Any:
        _owner.set(self._toolcell_owner)
        # Since Python 3.14 a `Thread` runs its target in a context of its own.
        if isinstance(context := getattr(self, "_context", None), contextvars.Context):
            context.run(_owner.set, self._toolcell_owner)
        return take(self, *positional)

    setattr(cls, giving, give_noting)
    setattr(cls, taking, take_adopting)


def patch_thread(module: Any) -> None:
    start = module.start_new_thread
    module.start_new_thread = lambda function, *rest: start(_bind(function), *rest)


def patch_threading(threading: Any) -> None:
    _hand_over(threading.Thread, "start", "_bootstrap_inner")


def patch_executor(module: Any) -> None:
    _hand_over(module._WorkItem, "__init__", "run")


def patch_pool(module: Any) -> None:
    """For multiprocessing's `ThreadPool`, which joblib also uses."""
    pool = module.ThreadPool
    apply, tasks = pool.apply_async, pool._guarded_task_generation
    pool.apply_async = lambda self, func, *rest, **named: apply(self, _bind(func), *rest, **named)
    pool._guarded_task_generation = lambda self, job, f, items: tasks(self, job, _bind(f), items)


def patch_queue(queue: Any) -> None:
    """For a pool that a script made by hand: until its next `get`, a worker that takes a job from
    a later script works for that one. A backlog counts whole for the script that began it."""
    original_get = queue.Queue.get

    def get(self: Any, block: bool = True, timeout: float | None = None) -> object:
        if (lent := _lent.get(None)) and _owner.get(None) is lent[0]:
            _owner.set(lent[1])
        return original_get(self, block, timeout)

    queue.Queue.get = get
    for cls in queue.Queue, queue.LifoQueue, queue.PriorityQueue:
        _lend_at_get(cls, cls._put, cls._get)


def _lend_at_get(cls: Any, put: Any, get: Any) -> None:
    """These two methods run under the queue's lock."""

    def put_noting(self: Any, item: object) -> None:
        if not self._qsize():
            self._toolcell_script = _script()
        put(self, item)

    def get_lending(self: Any) -> object:
        script = getattr(self, "_toolcell_script", 0)
        if script > _script() and not _is_main_thread():
            _lent.set((owner := (script, False), (_script(), False)))
            _owner.set(owner)
        return get(self)

    cls._put, cls._get = put_noting, get_lending
