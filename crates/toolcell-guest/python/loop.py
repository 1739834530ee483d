"""The event loop for top-level `await`.

It lasts from script to script, because locks and queues in a script's variables are bound to it.
It polls instead of using epoll, so it has no kernel state for a rollback copy to record.
"""

from __future__ import annotations

import _socket
import asyncio
import contextlib
import contextvars
import os
import selectors
from collections.abc import Coroutine
from typing import Any

from . import interrupt

_CLEANUP_SECONDS = 1


class _Loop(asyncio.SelectorEventLoop):
    #: Since the last `wind_down`. If not, and nothing is scheduled, it has no task.
    was_used = False

    def create_task(self, *arguments: Any, **keywords: Any) -> Any:
        self.was_used = True
        return super().create_task(*arguments, **keywords)

    def run_forever(self) -> None:
        self.was_used = True
        super().run_forever()


_loop: Any = None
_main: asyncio.Task[BaseException | None] | None = None


def _open() -> Any:
    global _loop
    if _loop is None or _loop.is_closed() or _loop.is_running():
        _loop = _Loop(selectors.PollSelector())
    return _loop


def make_current() -> None:
    """Lets `get_event_loop()` work again after `asyncio.run`, or after a loop was closed."""
    policy = asyncio.events._event_loop_policy  # type: ignore[attr-defined]
    # `get_event_loop` itself would make a loop on epoll, or raise.
    current = getattr(getattr(policy, "_local", None), "_loop", None)
    if current is None or current.is_closed() or current.is_running():
        asyncio.set_event_loop(current := _open())
    if getattr(current, "_stopping", False):  # A `stop()` that came when it was not running.
        current._stopping = False


def run(script: Coroutine[Any, Any, object]) -> None:
    global _main
    if _loop is None:
        make_current()
    _open()
    contexts: list[contextvars.Context] = []
    _main = task = _loop.create_task(_guard(script, contexts))
    task.add_done_callback(_stop)
    try:
        while not task.done():
            try:
                _loop.run_forever()
            except KeyboardInterrupt as error:
                if error is not interrupt.exception:
                    raise
                task.cancel()
    finally:
        # Settings such as decimal's precision live in the context, and must outlast the task.
        for context in contexts:
            for variable, value in context.items():
                variable.set(value)
    _main = None
    if failure := task.result():
        raise failure


async def _guard(
    script: Coroutine[Any, Any, object], contexts: list[contextvars.Context]
) -> BaseException | None:
    try:
        await script
    except BaseException as error:
        return error
    else:
        return None
    finally:
        contexts.append(contextvars.copy_context())


def _stop(task: object) -> None:
    if task is _main:
        _loop.stop()


def wind_down() -> int:
    """Cancels what the script left on the loop, and returns how many tasks that was."""
    global _main
    # A script can get the loop and run it in a thread. It is then that script's own.
    if _loop is None or _loop.is_closed() or _loop.is_running():
        return 0
    if not (_loop.was_used or _loop._ready or _loop._scheduled):
        return 0
    main, _main = _main, None
    tasks = asyncio.all_tasks(_loop)
    left_behind = len(tasks - {main})
    if tasks or _loop._ready:
        with contextlib.suppress(BaseException):
            _loop.run_until_complete(_cancel_others())
        if asyncio.all_tasks(_loop):  # They refuse to end, and must not resume in a later script.
            _loop.close()
            return left_behind
    _loop.was_used = False
    for timer in _loop._scheduled:
        timer.cancel()
    return left_behind


async def _cancel_others() -> None:
    deadline = _loop.time() + _CLEANUP_SECONDS
    while (tasks := asyncio.all_tasks() - {asyncio.current_task()}) and _loop.time() < deadline:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=deadline - _loop.time())


def descriptors() -> tuple[int, ...]:
    if _loop is None or _loop.is_closed():
        return ()
    return _loop._ssock.fileno(), _loop._csock.fileno()


def detach() -> None:
    """Gives the loop that a fork inherits from the template a wake-up socket of its own."""
    ends = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
    for end, inherited in zip(ends, descriptors(), strict=True):
        os.dup2(end.fileno(), inherited, inheritable=False)
        end.close()
