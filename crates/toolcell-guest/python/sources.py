"""Keeps scripts' text where tracebacks and `inspect` look for it, though it is in no file."""

from __future__ import annotations

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

by_name: dict[str, str] = {}


def remove(name: str) -> None:
    del by_name[name]
    if linecache := sys.modules.get("linecache"):
        linecache.cache.pop(name, None)


def patch_linecache(linecache: Any) -> None:
    original = linecache.updatecache

    def updatecache(name: str, *rest: Any, **keywords: Any) -> Any:
        if name not in by_name:
            return original(name, *rest, **keywords)
        # `str.splitlines` would also split at form feeds and shift the line numbers.
        lines = io.StringIO(by_name[name].rstrip("\n") + "\n", newline=None).readlines()
        linecache.cache[name] = (len(by_name[name]), None, lines, name)
        return lines

    linecache.updatecache = updatecache


def patch_inspect(inspect: Any) -> None:
    """A class names only its module, and `__main__` has had many files."""
    original = inspect.getfile

    def getfile(thing: Any) -> Any:
        is_class = isinstance(thing, type) and thing.__module__ == "__main__"
        file = (is_class and _defining_script(thing)) or original(thing)
        if file in by_name:  # Some versions look for it in the cache alone.
            sys.modules["linecache"].getlines(file)
        return file

    inspect.getfile = getfile


def _defining_script(cls: type) -> str | None:
    import re

    methods = [member.__code__ for member in vars(cls).values() if hasattr(member, "__code__")]
    header = re.compile(rf"^\s*class\s+{cls.__name__}\b", re.MULTILINE)
    for name in *(method.co_filename for method in methods), *reversed(by_name):
        if header.search(by_name.get(name, "")):
            return name
    return None
