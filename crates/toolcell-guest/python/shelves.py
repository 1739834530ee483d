"""Keeps the index of `dbm.dumb`, which `shelve` may use, in step with its file.

Such a database holds no descriptor, so nothing else would notice that a stopped script changed it.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

_databases: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def patch(dumb: Any) -> None:
    original = dumb._Database.__init__

    def __init__(self: Any, *positional: Any, **keywords: Any) -> None:
        original(self, *positional, **keywords)
        _databases[id(self)] = self

    dumb._Database.__init__ = __init__


def write_indexes() -> None:
    """For the end of a script. An index that cannot be written fails again when it is closed."""
    for database in list(_databases.values()):
        with contextlib.suppress(OSError):
            if database._modified:
                database.sync()
                database._modified = False


def read_indexes() -> None:
    """For a rollback. A database whose index cannot be read is closed."""
    for database in list(_databases.values()):
        try:
            if database._index is not None:
                database._update("w")
        except Exception:
            database._index = None
