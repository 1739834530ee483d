"""Loads a workspace module again when it is imported after a change.

A stale module is taken out of `sys.modules`, and the import then makes a new one. So objects that
came from the old module keep its code and its globals, which `importlib.reload` would overwrite.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

# A file system's clock can be this coarse, so a younger file can change without a new timestamp.
_CLOCK_TICK_NS = 2_000_000_000

#: The workspace modules in `sys.modules`, by name.
_loaded: dict[str, Loader] = {}
#: Those found up to date during the outermost import, which the imports within it need not check.
_up_to_date: set[Loader] = set()


class Loader(importlib.machinery.SourceFileLoader):
    """Remembers what its module was made from."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self.imports: set[Loader] = set()

    def path_stats(self, path: str) -> dict[str, int]:
        """Python calls this at each load, to check the cached bytecode."""
        self.stamp = _stamp(path)
        self.source = self.get_data(path)
        # `runpy` also loads code, and makes of it no module in `sys.modules`.
        if getattr(sys.modules.get(self.name), "__loader__", None) is self:
            _loaded[self.name] = self
        # The true time, in whole seconds, would let old bytecode pass for a file just rewritten.
        return {"mtime": zlib.crc32(self.source), "size": len(self.source)}

    def has_changed(self) -> bool:
        try:
            stamp = _stamp(self.path)
            if (stamp is None or stamp != self.stamp) and self.get_data(self.path) != self.source:
                return True
        except OSError:
            return True
        self.stamp = stamp
        return False


def _stamp(path: str) -> tuple[int, int] | None:
    status = os.stat(path)
    is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
    return (status.st_ino, status.st_ctime_ns) if is_settled else None


def _named(name: str, members: Iterable[str] = ()) -> set[Loader]:
    """The loaded workspace modules that an import names: it, its packages and its members."""
    names = [f"{name}.{member}" for member in members]
    while name:
        names.append(name)
        name = name.rpartition(".")[0]
    return {_loaded[each] for each in names if each in _loaded}


def _unload_stale(wanted: set[Loader]) -> None:
    reached: set[Loader] = set()
    while wanted := wanted - reached - _up_to_date:
        reached |= wanted
        wanted = {each for loader in wanted for each in loader.imports}
    stale = {each for each in reached if _loaded.get(each.name) is not each or each.has_changed()}
    while more := {each for each in reached - stale if each.imports & stale}:
        stale |= more
    _up_to_date.update(reached - stale)
    for loader in stale:
        if _loaded.get(loader.name) is loader and _can_unload(loader.name):
            _unload(loader.name)


def _modules_within(package: str) -> list[str]:
    return [name for name in list(sys.modules) if f"{name}.".startswith(f"{package}.")]


def _can_unload(name: str) -> bool:
    """Native code cannot be loaded twice, and a module that is still being imported must stay."""
    modules = [sys.modules[each] for each in _modules_within(name.partition(".")[0])]
    specs = [getattr(module, "__spec__", None) for module in modules]
    return not any(
        isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)
        or (f"{spec.name}.".startswith(f"{name}.") and getattr(spec, "_initializing", False))
        for spec in specs
        if spec
    )


def _unload(name: str) -> None:
    """A package's submodules go too, as the new package would lack them as attributes."""
    package, _, member = name.rpartition(".")
    if name in sys.modules and getattr(sys.modules.get(package), member, None) is sys.modules[name]:
        delattr(sys.modules[package], member)  # `from package import member` would find it there.
    for each in _modules_within(name):
        del sys.modules[each]
        _loaded.pop(each, None)


def _import_afresh(name: str, members: Iterable[str], load: Callable[[], Any]) -> Any:
    caller = sys._getframe(2)
    # An import within a function is made anew at each call, so its module does not depend on it.
    importer = caller.f_code.co_name == "<module>" and caller.f_globals.get("__loader__")
    wanted = _named(name, members)
    if not isinstance(importer, Loader):
        _up_to_date.clear()
        if not members:  # `import package` also gives the submodules that were loaded earlier.
            top = name.partition(".")[0]
            wanted |= {each for key, each in _loaded.copy().items() if key.startswith(f"{top}.")}
    _unload_stale(wanted)
    module = load()
    if isinstance(importer, Loader):
        importer.imports |= _named(name, members)
    return module


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    load = functools.partial(_original_import, name, globals, locals, fromlist, level)
    package = (globals or {}).get("__package__") if level else None
    # C code passes an empty list. pickle imports so, and needs the module that its objects are of.
    if fromlist == [] or (level and not package):
        return load()
    absolute = importlib.util.resolve_name("." * level + name, package)
    return _import_afresh(absolute, fromlist or (), load)


def _import_module(name: str, package: str | None = None) -> Any:
    load = functools.partial(_original_import_module, name, package)
    return _import_afresh(importlib.util.resolve_name(name, package), (), load)


# This file is loaded with the first workspace module, so other sessions' imports pay nothing.
_original_import, _original_import_module = builtins.__import__, importlib.import_module
builtins.__import__, importlib.import_module = _import, _import_module
