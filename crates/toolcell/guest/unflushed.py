"""Flushes the files that a script leaves open, as the end of its process would have."""

from __future__ import annotations

import _weakref
import gc
import io
import os
import stat

from . import descriptors, streams, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WRITERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_STANDARD = {0, 1, 2, wire.CHANNEL, wire.STDIN, wire.STDOUT, wire.STDERR}

#: The last look at the descriptors that found none of a script's.
_quiet: object = None
_files: set[tuple[int, int]] = set()
_writers: list[Callable[[], Any]] = []
#: The descriptors that could not be flushed last time. Only the first failure fails a script.
_failing: set[int] = set()


def flush(own: tuple[int, ...], source: str) -> bool:
    """Reports each file that newly fails, and returns whether any did. `own` are the loop's."""
    global _files, _writers, _quiet, _failing
    table = descriptors.poll()
    if (table, own) == _quiet:
        return False
    opened = descriptors.open_in(table) - _STANDARD - set(own)
    if not opened:
        _quiet, _files, _writers, _failing = (table, own), set(), [], set()
        return False
    files = _written_files(opened)
    # Searching the heap is slow, so its result serves until a file is opened or closed, or a script
    # may have put a new file object on an old descriptor.
    may_wrap = any(word in source for word in ("open(", "TextIOWrapper", "Buffered"))
    if files and (may_wrap or files != _files or not all(_is_open(each()) for each in _writers)):
        found = [thing for thing in gc.get_objects() if issubclass(type(thing), _WRITERS)]
        _writers = [_weakref.ref(thing) for thing in found if _is_open(thing)]
    _files = files
    failures = {}
    for writer in filter(_is_open, [writer() for writer in _writers]):
        try:
            writer.flush()
        except OSError as error:
            failures[writer.fileno()] = f"{getattr(writer, 'name', writer)!r}: {error}"
        except Exception:  # A thread has just closed it.
            pass
    new, _failing = failures.keys() - _failing, set(failures)
    for descriptor in new:
        streams.report(f"A file is incomplete, as it could not be flushed: {failures[descriptor]}")
    return bool(new)


def _written_files(opened: set[int]) -> set[tuple[int, int]]:
    import fcntl

    files = set()
    for descriptor in opened:
        try:
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
        except OSError:
            continue
        if _is_file(status) and flags & os.O_ACCMODE:
            files.add((descriptor, status.st_ino))
    return files


def _is_file(status: os.stat_result) -> bool:
    """Flushing a pipe or a socket could wait for ever."""
    return stat.S_ISREG(status.st_mode) or stat.S_ISCHR(status.st_mode)


def _is_open(writer: Any) -> bool:
    try:
        return _is_file(os.fstat(writer.fileno()))
    except Exception:
        return False
