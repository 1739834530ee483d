"""Notices writes that failed, also where a library or a finalizer swallowed the error."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

_troubles: set[str] = set()


def watch_file_limit() -> None:
    signal.signal(signal.SIGXFSZ, lambda *_: _troubles.add("file_limit"))


def troubles(workspace: str) -> set[str]:
    """Since the last call. `src/runner/remarks.rs` has a hint for each."""
    found = _troubles.copy()
    _troubles.clear()
    try:
        disk = os.statvfs(workspace)
    except OSError:
        return found
    return found | {"disk_full"} if disk.f_blocks and not disk.f_bavail else found
