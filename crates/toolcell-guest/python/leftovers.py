"""The threads and child processes that a script leaves behind."""

from __future__ import annotations

import _thread
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: Whether a script has called `os.fork`, and so may hold the id of a child that it will wait for.
_has_forked = False
_seen_threads: set[int] = set()


def watch_forks() -> None:
    os.register_at_fork(before=lambda: globals().update(_has_forked=True))


def reap_orphans() -> None:
    """An adopted orphan that has ended would otherwise rule out rollback for good."""
    if _has_forked:
        return
    popen = getattr(sys.modules.get("subprocess"), "Popen", ())
    owners = [thing for thing in gc.get_objects() if issubclass(type(thing), popen)]
    waited_for = {getattr(owner, "pid", None): owner for owner in owners if _is_unfinished(owner)}
    try:
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid not in waited_for:
                os.waitpid(ended.si_pid, 0)
            # A `Popen` keeps the status for its script. It cannot if a thread is waiting on it.
            elif waited_for.pop(ended.si_pid).poll() is None:
                return
    except ChildProcessError:
        pass


def _is_unfinished(owner: Any) -> bool:
    return getattr(owner, "returncode", 0) is None


def threads() -> tuple[int, tuple[tuple[int, str], ...]]:
    """How many new threads Python would wait for at exit, and each live thread's id and name."""
    global _seen_threads
    if not _thread._count() or not (threading := sys.modules.get("threading")):
        return 0, ()
    others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
    frames = sys._current_frames()
    working = [
        thread
        for thread in others
        if not thread.daemon
        and thread.native_id not in _seen_threads
        and not thread.name.startswith("asyncio_")
        and not (isinstance(thread, threading.Timer) and thread.finished.is_set())  # Cancelled.
        and (frame := frames.get(thread.ident))
        and frame.f_code.co_name != "_worker"  # A pool's idle thread.
    ]
    _seen_threads = {thread.native_id for thread in others}
    names = [(each.native_id or 0, f"{type(each).__name__} {each.name!a:.80}") for each in others]
    return len(working), tuple(names)
