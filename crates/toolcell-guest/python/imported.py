"""Tells the host what scripts import, so that it can make that quick for later sessions."""

from __future__ import annotations

import sys

from . import imports, native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_loader: Any = imports.machinery.SourceFileLoader  # type: ignore[attr-defined]
_cache_bytecode = _loader._cache_bytecode
#: The well-known modules that the session has not imported.
_unreported: set[str] = set()
_compiled: list[str] = []
_module_count = 0


def begin() -> None:
    """Preloaded modules are there already, and are never reported."""
    _unreported.update(set(native.well_known_modules()) - sys.modules.keys())
    _loader._cache_bytecode = _note_compiled


def _note_compiled(loader: Any, source: str, *rest: Any) -> Any:
    """Python calls this when it has compiled a module. In the sandbox, the write then fails."""
    if type(loader) is _loader and source.isprintable():  # Workspace modules have another loader.
        _compiled.append(source)
    return _cache_bytecode(loader, source, *rest)


def news() -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The well-known modules and the files without bytecode, of the imports since the last call."""
    global _module_count, _compiled
    if len(sys.modules) == _module_count:
        return None
    _module_count, compiled, _compiled = len(sys.modules), _compiled, []
    modules = tuple(filter(sys.modules.get, _unreported))
    _unreported.difference_update(modules)
    return modules, tuple(compiled)
