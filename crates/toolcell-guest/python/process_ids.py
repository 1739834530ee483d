"""Keeps the standard library working when a rollback gives the process and its threads new ids.

It would take a new process id for a fork, and disown its child processes and its running loops.
"""

from __future__ import annotations

import _thread
import os
import sys

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_running_loops: dict[int, Any] = {}


class _ProcessId:
    """An attribute that, once set to the interpreter's id, follows that through rollbacks."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, holder: object, pid: int | None) -> None:
        vars(holder).update({self._name: pid, "_toolcell_owns": pid == native.interpreter_id()})

    def __get__(self, holder: object, _: type) -> object:
        if holder is None:
            return self
        is_own = vars(holder).get("_toolcell_owns")
        return native.interpreter_id() if is_own else vars(holder)[self._name]


def patch_process(process: Any) -> None:
    process.BaseProcess._parent_pid = _ProcessId("_parent_pid")


def patch_finalizers(util: Any) -> None:
    util.Finalize._pid = _ProcessId("_pid")


def patch_heap(heap: Any) -> None:
    heap.Heap._lastpid = _ProcessId("_lastpid")
    heap.BufferWrapper._heap._lastpid = os.getpid()


def patch_events(events: Any) -> None:
    """Before Python 3.12, a thread's running loop counts only in the process that started it."""
    original = events._set_running_loop

    def set_running_loop(loop: object) -> None:
        original(loop)
        _running_loops[_thread.get_ident()] = loop
        if loop is None:
            del _running_loops[_thread.get_ident()]

    if sys.version_info < (3, 12):
        events._set_running_loop = set_running_loop


def patch_signal(signal: Any) -> None:
    """The C library keeps a restarted thread's old id, and so misses it."""
    original = signal.pthread_kill

    def pthread_kill(thread_id: int, number: int, /) -> None:
        try:
            original(thread_id, number)
        except ProcessLookupError:
            if not (thread := sys.modules["threading"]._active.get(thread_id)):
                raise
            native.signal_thread(thread.native_id, number)

    signal.pthread_kill = pthread_kill


def renew(new_ids: dict[int, int]) -> None:
    """Takes each thread's new id by its old one."""
    # Only a loop's own thread can claim it again, and that must come before any task's next step.
    for loop in list(_running_loops.values()):
        events = sys.modules["asyncio.events"]
        claim = events._set_running_loop
        if hasattr(loop, "_ready"):
            loop._ready.appendleft(events.Handle(claim, (loop,), loop))
        else:  # It is uvloop's.
            loop.call_soon_threadsafe(claim, loop)
    if threading := sys.modules.get("threading"):
        for thread in list(threading._active.values()):
            thread._native_id = new_ids.get(thread._native_id, thread._native_id)
