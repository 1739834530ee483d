"""Closes the SQLite connections that must not be used after a rollback."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import fcntl
import os
import re
import struct
import sys
from collections.abc import Iterator
from typing import Any


def close_busy_databases(changed: dict[int, bytes]) -> dict[int, bytes]:
    """Closes and returns the descriptors of SQLite files that only seemed to have no transaction.

    Copying such a file drops the process's locks on it. SQLite still knows of them, and refuses a
    new connection the file. The old one would corrupt it with the pages in its cache.
    """
    busy = {path for descriptor, path in changed.items() if _is_busy(descriptor, path)}
    closed = {descriptor: path for descriptor, path in changed.items() if path in busy}
    for descriptor, path in closed.items():
        os.dup2(stand_in := os.open(path, os.O_PATH), descriptor, inheritable=False)
        os.close(stand_in)
    return closed


def _is_busy(descriptor: int, path: bytes) -> bool:
    if not (sqlite3 := sys.modules.get("_sqlite3")) or not os.path.exists(path):
        return False
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as probe:
            probe.execute("begin exclusive")
    except sqlite3.Error as error:
        whole_file = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
        (other_lock,) = struct.unpack_from("h", fcntl.fcntl(descriptor, fcntl.F_GETLK, whole_file))
        return "locked" in str(error) and other_lock == fcntl.F_UNLCK
    return False


def close_connections(connections: list[Any], cursors: list[Any], paths: set[str]) -> None:
    """SQLite keeps a file's locks for the process, until its last cursor and connection go."""
    sqlite3 = sys.modules["_sqlite3"]
    for connection in connections:
        with contextlib.suppress(Exception), _borrowed(sqlite3, connection):  # It may be closed.
            listing = sqlite3.Cursor(connection).execute("pragma database_list")
            if any(os.fsdecode(file) in paths for _, _, file in listing.fetchall()):
                for cursor in cursors:
                    if cursor.connection is connection:
                        cursor.close()
                connection.close()


@contextlib.contextmanager
def _borrowed(sqlite3: Any, connection: Any) -> Iterator[None]:
    """A connection refuses every thread but its maker, and has no attribute that says which."""
    words = sqlite3.Connection.__basicsize__ // ctypes.sizeof(ctypes.c_ulong)
    fields, own = (ctypes.c_ulong * words).from_address(id(connection)), _thread.get_ident()
    try:
        sqlite3.Connection.cursor(connection)
    except sqlite3.ProgrammingError as error:
        maker = int(re.findall(r"thread id (\d+)", str(error))[0])
    else:
        yield
        return
    # On free-threaded Python the object's header holds the same number, so the last one counts.
    place = max(place for place, value in enumerate(fields) if value == maker)
    fields[place] = own
    try:
        yield
    finally:
        fields[place] = maker
