"""Reports the exception that ended a script."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from . import FILE_PREFIX, PACKAGE, imports, streams, tools
from .arguments import is_instance

# These wrap calls that the script made, so the library frames below theirs belong in a traceback.
_WRAPPERS = tuple(
    f"{FILE_PREFIX}{PACKAGE}.{name}>" for name in ("figures", "logs", "reloading", "threads")
)


def report(error: BaseException) -> int:
    """Prints what Python would print on its way out, and returns the exit code."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        with contextlib.suppress(Exception):
            print(error.code, file=streams.for_report())
        return 1
    for link in _chain(error):
        link.__traceback__ = _without_runtime(link.__traceback__)
    if sys.excepthook is not sys.__excepthook__:
        with contextlib.suppress(BaseException):
            sys.excepthook(type(error), error, error.__traceback__)
            return 1
    with contextlib.suppress(Exception):
        traceback.print_exception(error, file=streams.for_report())
        if isinstance(error, NameError) and (
            close := tools.close_matches(error.name or "", tools.by_identifier)
        ):
            streams.report(f"Tools with a name like that: {', '.join(close)}")
    return 1


def note_troubles(error: BaseException, ending: Any) -> None:
    """Sets the flags of an `Ending` for which the host has hints."""
    for link in _chain(error):
        if is_instance(link, "socket", "gaierror"):
            ending.name_lookup_failed = True
        elif isinstance(link, OSError):
            ending.file_too_large |= link.errno == errno.EFBIG
            if link.errno in (errno.EACCES, errno.EPERM) and not _is_scripts_own(link):
                ending.access_denied = True
        elif is_instance(link, "subprocess", "CalledProcessError"):
            # A shell reports a child's signal as 128 and its number.
            killed = -signal.SIGXFSZ, 128 + signal.SIGXFSZ
            ending.file_too_large |= vars(link).get("returncode") in killed


def _is_scripts_own(error: OSError) -> bool:
    """Whether only workspace files are named whose own mode denies the access."""
    try:
        paths = [os.fsdecode(each) for each in (error.filename, error.filename2) if each]
        files = [os.path.realpath(path) for path in paths]
        return bool(files) and all(
            imports.is_in_workspace(file) and os.stat(os.path.dirname(file)).st_uid == os.getuid()
            for file in files
        )
    except (OSError, TypeError):
        return False


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    left: list[object] = [error]
    while left:
        link = left.pop()
        if isinstance(link, BaseException) and id(link) not in seen:
            seen.add(id(link))
            yield link
            left += link.__cause__, link.__context__
            if sys.version_info >= (3, 11) and isinstance(link, BaseExceptionGroup):  # noqa: F821
                left += link.exceptions


def _without_runtime(entry: TracebackType | None) -> TracebackType | None:
    """Drops the runtime's frames, and the library frames that only the runtime called."""
    kept = []
    in_runtime = False
    while entry:
        file = entry.tb_frame.f_code.co_filename
        if file not in _WRAPPERS:
            in_runtime = file.startswith(FILE_PREFIX) or (
                in_runtime and not file.startswith("<script-")
            )
            if not in_runtime:
                kept.append(entry)
        entry = entry.tb_next
    for earlier in reversed(kept):
        earlier.tb_next, entry = entry, earlier
    return entry
