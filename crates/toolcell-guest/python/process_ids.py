"""Tells the standard library the ids that a rollback copy and its threads have.

It would take a new process id for a fork, and disown its child processes and its running loops.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def renew(new_ids: dict[int, int]) -> None:
    """Takes each thread's new id by its old one."""
    for thread in list(sys.modules["threading"]._active.values()):
        thread._native_id = new_ids.get(thread._native_id, thread._native_id)

    holders: list[tuple[Any, str]] = []
    if process := sys.modules.get("multiprocessing.process"):
        holders += [(each, "_parent_pid") for each in process._dangling]
    if util := sys.modules.get("multiprocessing.util"):
        holders += [(each, "_pid") for each in util._finalizer_registry.values()]
    if heap := sys.modules.get("multiprocessing.heap"):
        holders.append((heap.BufferWrapper._heap, "_lastpid"))
    for holder, name in holders:
        if new_ids.get(getattr(holder, name)) == os.getpid():
            setattr(holder, name, os.getpid())

    if (
        sys.version_info < (3, 12)
        and _thread._count()
        and (events := sys.modules.get("asyncio.events"))
    ):
        for loop in gc.get_objects():
            if issubclass(type(loop), events.AbstractEventLoop) and loop.is_running():
                _claim_again(loop, events)


def _claim_again(loop: Any, events: Any) -> None:
    """Only the loop's own thread can do this, and it must come before any task's next step."""
    handle = loop.call_soon_threadsafe(events._set_running_loop, loop)
    if hasattr(loop, "_ready"):
        loop._ready.appendleft(handle)
