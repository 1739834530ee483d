"""Flushes the files that a script leaves open, as the end of its process would have."""

from __future__ import annotations

import _weakref
import gc
import io

from . import native, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WRITERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)

_files: tuple[tuple[int, int], ...] = ()
_writers: list[Callable[[], Any]] = []
#: The descriptors that could not be flushed last time. Only the first failure fails a script.
_failing: set[int] = set()
#: The descriptors of plain text files that are open for appending. A rollback leaves those open.
appended_files: tuple[int, ...] = ()


def flush(source: str) -> bool:
    """Reports each file that newly fails, and returns whether any did."""
    global _files, _writers, _failing, appended_files
    if not (files := native.written_files()):
        if _files:
            _files, _writers, _failing, appended_files = (), [], set(), ()
        return False
    # Searching the heap is slow, so its result serves until a file is opened or closed, or a script
    # may have put a new file object on an old descriptor.
    may_wrap = any(word in source for word in ("open(", "TextIOWrapper", "Buffered"))
    numbers = {number for number, _ in files}
    if may_wrap or files != _files or not all(_is_open(each(), numbers) for each in _writers):
        found = [thing for thing in gc.get_objects() if issubclass(type(thing), _WRITERS)]
        _writers = [_weakref.ref(thing) for thing in found if _is_open(thing, numbers)]
        appended_files = tuple(thing.fileno() for thing in found if _appends_plain_text(thing))
    _files = files
    failures = {}
    for writer in [each() for each in _writers]:
        try:
            writer.flush()
        except OSError as error:
            failures[writer.fileno()] = f"{getattr(writer, 'name', writer)!r}: {error}"
        except Exception:  # It has just been closed or collected.
            pass
    new, _failing = failures.keys() - _failing, set(failures)
    for descriptor in new:
        streams.report(f"A file is incomplete, as it could not be flushed: {failures[descriptor]}")
    return bool(new)


def _is_open(writer: Any, descriptors: set[int]) -> bool:
    try:
        return writer.fileno() in descriptors
    except Exception:
        return False


def _appends_plain_text(writer: Any) -> bool:
    """Compression, or an encoding with a byte order mark, depends on what was written before."""
    try:
        raw = writer.buffer.raw
        is_plain = type(raw) is io.FileIO and not "".encode(writer.encoding)
        return is_plain and "a" in raw.mode and not raw.closed
    except Exception:
        return False
