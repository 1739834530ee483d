"""Turns the host's time limit signal into one exception, raised where that tears nothing.

Raised inside asyncio, the exception could lose a task's wake-up, and inside the guest a call's
answer. There it is handed to the running loop, or left for later: the host repeats the signal
through the grace.
"""

from __future__ import annotations

import sys

from . import PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from types import FrameType
else:
    import _signal as signal

_FRAGILE = (PACKAGE, "asyncio")
# These, and the guest's `os.waitpid`, are as fragile as whoever called them.
_HELPERS = ("selectors", "contextlib", "weakref", "_weakrefset")

#: The exception that the running script gets at its time limit.
exception = KeyboardInterrupt()
_armed = False
_workspace = ""


def listen(workspace: str) -> None:
    global exception, _workspace
    _workspace = workspace
    # A signal meant for the script before arrives before the next script does.
    signal.signal(signal.SIGXCPU, _on_signal)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGXCPU,))
    exception = KeyboardInterrupt()


def arm(armed: bool) -> None:
    global _armed
    _armed = armed


def is_armed() -> bool:
    return _armed


def disarm() -> bool:
    """Returns whether the script was interrupted."""
    global exception, _armed
    interrupted, _armed = not _armed, False
    if interrupted:
        exception = KeyboardInterrupt()  # The old one holds the script's frames.
    # The script's own timers end with it, as they would with its process.
    signal.setitimer(signal.ITIMER_REAL, 0)
    return interrupted


def _on_signal(_: int, frame: FrameType | None) -> None:
    if not _armed or _is_importing(frame):
        return
    while frame and (_package(frame) in _HELPERS or frame.f_code.co_name == "_waitpid"):
        frame = frame.f_back
    if frame and _package(frame) not in _FRAGILE:
        _deliver(exception)
    elif (events := sys.modules.get("asyncio.events")) and (loop := events._get_running_loop()):
        loop.call_soon_threadsafe(_deliver, exception)


def _is_importing(frame: FrameType | None) -> bool:
    """A library that is left half imported cannot be imported again in this session."""
    while frame and not frame.f_code.co_filename.startswith(("<script-", _workspace + "/")):
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _deliver(intended: BaseException) -> None:
    global _armed
    if _armed and intended is exception:
        _armed = False
        signal.signal(signal.SIGXCPU, signal.SIG_IGN)  # Repeats must not disturb the cleanup.
        raise exception


signal.signal(signal.SIGXCPU, _on_signal)  # By default it would kill an interpreter not yet armed.
