"""Closes the objects whose descriptors a rollback has closed.

With only its descriptor closed, a file would go on buffering writes, and a database would keep a
new connection from working.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import io
import os
import sys
from typing import Any

from . import closing_sqlite, script


def close_owners(closed: dict[int, bytes], changed_databases: dict[int, bytes]) -> None:
    """Each has descriptors with their paths."""
    closed |= closing_sqlite.close_busy_databases(changed_databases)
    if closed:
        _close_all(closed)
        gc.collect()  # SQLite lets go of a file only when the cached statements have gone too.


def _close_all(closed: dict[int, bytes]) -> None:
    things, paths = gc.get_objects(), {os.fsdecode(path) for path in closed.values()}
    _close_files(things, set(closed))
    if sqlite3 := sys.modules.get("_sqlite3"):
        connections = _of_class(things, sqlite3.Connection)
        closing_sqlite.close_connections(connections, _of_class(things, sqlite3.Cursor), paths)
    if duckdb := sys.modules.get("duckdb"):
        _close_duckdb(duckdb, things, paths)
    if h5py := sys.modules.get("h5py"):
        _close_hdf5(h5py, things, paths)
    if pools := sys.modules.get("multiprocessing.pool"):
        for pool in _of_class(things, pools.Pool):
            with contextlib.suppress(Exception):  # A pool of threads has no such locks, and stays.
                _end_pool(pool)


def _of_class(things: list[Any], *classes: type) -> list[Any]:
    """`isinstance` would ask each proxy object for its class, which can run any code."""
    return [thing for thing in things if issubclass(type(thing), classes)]


def _close_files(things: list[Any], descriptors: set[int]) -> None:
    def is_closed(file: Any) -> bool:
        with contextlib.suppress(Exception):
            return file.fileno() in descriptors
        return False

    modules = filter(None, map(sys.modules.get, ("_compression", "compression._common._streams")))
    compressed = _of_class(things, *(module.BaseStream for module in modules))
    compressed = list(filter(is_closed, compressed))
    for file in filter(is_closed, _of_class(things, io.FileIO)):
        with contextlib.suppress(OSError):
            _close_keeping_number(file)
    for file in compressed:
        with contextlib.suppress(Exception):
            file.close()


def _close_keeping_number(file: io.FileIO) -> None:
    """A script may have kept the number, which must never come to mean another file."""
    number = file.fileno()
    stand_in = os.dup(number)
    try:
        file.close()
        if (taken := fcntl.fcntl(stand_in, fcntl.F_DUPFD_CLOEXEC, number)) != number:
            os.close(taken)
    finally:
        os.close(stand_in)


def _close_hdf5(h5py: Any, things: list[Any], paths: set[str]) -> None:
    """HDF5 would answer from its cache, also to whoever opens the file again."""
    for thing in _of_class(things, h5py.HLObject):
        with contextlib.suppress(Exception):
            if os.path.realpath(thing.file.filename) in paths:
                thing.file.close()


def _close_duckdb(duckdb: Any, things: list[Any], paths: set[str]) -> None:
    """duckdb would open its log again by name, and append to what the stopped script wrote."""
    # Before duckdb 2 the collector does not track connections, or dictionaries of only those.
    connections, holders = _of_class(things, duckdb.DuckDBPyConnection), [script.namespace, *things]
    while holders:
        held = [thing for thing in gc.get_referents(*holders) if not gc.is_tracked(thing)]
        connections += _of_class(held, duckdb.DuckDBPyConnection)
        holders = _of_class(held, dict, tuple)
    for connection in [*connections, duckdb]:  # The module stands for the default connection.
        with contextlib.suppress(duckdb.Error), connection.cursor() as cursor:
            listing = "select database_name, path from duckdb_databases() where path is not null"
            for name, path in cursor.execute(listing).fetchall():
                if os.path.realpath(path) in paths:
                    cursor.execute("pragma disable_checkpoint_on_shutdown")
                    try:
                        cursor.execute('detach "{}"'.format(name.replace('"', '""')))
                    except duckdb.Error:  # It is the connection's own database.
                        connection.close()


def _end_pool(pool: Any) -> None:
    """A pool replaces its dead workers, but the new ones would hang on the old ones' locks."""
    jobs, error = list(pool._cache.values()), ChildProcessError("a rollback has ended this pool")
    for lock in pool._inqueue._rlock, pool._outqueue._wlock:
        with contextlib.suppress(ValueError):  # It was not held.
            lock.release()
    pool.terminate()
    for job in jobs:
        if hasattr(job, "_event"):
            job._success, job._value = False, error
            job._event.set()
        else:  # It is an iterator of results.
            job._set(job._index, (False, error))
