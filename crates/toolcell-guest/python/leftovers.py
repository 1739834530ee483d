"""The threads and child processes that a script leaves behind."""

from __future__ import annotations

import _thread
import gc
import os
import sys

from . import PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

#: Whether a script has called `os.fork`, and so may hold the id of a child that it will wait for.
_has_forked = False
#: The packages whose threads wait for jobs, and those through which they wait.
_POOLS = {"concurrent", "multiprocessing", "tqdm"}
_WAITING = {"threading", "queue", "selectors", PACKAGE}


def watch_forks() -> None:
    os.register_at_fork(before=lambda: globals().update(_has_forked=True))


def reap_orphans() -> None:
    """An adopted orphan that has ended would otherwise stay, and count toward the limits."""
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


def threads() -> tuple[int, tuple[str, ...]]:
    """How many new threads Python would wait for at exit, and the names of all that are at work."""
    if not _thread._count() or not (threading := sys.modules.get("threading")):
        return 0, ()
    frames = sys._current_frames()
    busy = [
        thread
        for thread in threading.enumerate()
        if thread is not threading.main_thread()
        and not (isinstance(thread, threading.Timer) and thread.finished.is_set())  # Cancelled.
        and _is_busy(frames.get(thread.ident))
    ]
    new = [thread for thread in busy if not (thread.daemon or hasattr(thread, "_toolcell_seen"))]
    for thread in new:
        thread._toolcell_seen = True
    return len(new), tuple(
        f"{thread.name:.80}".encode(errors="replace").decode() for thread in busy
    )


def _is_busy(frame: FrameType | None) -> bool:
    """A pool's idle thread has no frame but those of its pool and of the waiting."""
    calls = []
    while frame:
        calls.append((str(frame.f_globals.get("__name__")), frame.f_code.co_name))
        frame = frame.f_back
    packages = {module.partition(".")[0] for module, _ in calls} - _WAITING
    has_job = ("concurrent.futures.thread", "run") in calls
    # With no frame, it has ended, or is a native thread that once called Python.
    return bool(calls) and (has_job or not packages or not packages <= _POOLS)
