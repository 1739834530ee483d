"""Loads a workspace module again when it is imported after a change.

A stale module is taken out of `sys.modules`, and the import then makes a new one. So objects that
came from the old module keep its code and its globals, which `importlib.reload` would overwrite.
"""

from __future__ import annotations

import builtins
import contextlib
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
_top_names: set[str] = set()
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
        if getattr(module := sys.modules.get(self.name), "__loader__", None) is self:
            _loaded[self.name] = self
            _top_names.add(self.name.partition(".")[0])
            # A package that is loaded again keeps those of its submodules that are not.
            for name in _modules_within(self.name) if path.endswith("/__init__.py") else ():
                if name.rpartition(".")[0] == self.name:
                    vars(module).setdefault(name.rpartition(".")[2], sys.modules[name])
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


def _unload_stale(wanted: set[Loader]) -> list[str]:
    """Also looks at all that these import, and returns the names of what it has unloaded."""
    reached: set[Loader] = set()
    while wanted := wanted - reached - _up_to_date:
        reached |= wanted
        wanted = {each for loader in wanted for each in loader.imports}
    stale = {each for each in reached if _loaded.get(each.name) is not each or each.has_changed()}
    while more := {each for each in reached - stale if each.imports & stale}:
        stale |= more
    _up_to_date.update(reached - stale)
    names = [each.name for each in stale if _loaded.get(each.name) is each]
    unloaded = sorted(filter(_can_unload, names))
    for name in unloaded:
        _unload(name)
    return unloaded


def _modules_within(package: str) -> list[str]:
    return [name for name in list(sys.modules) if f"{name}.".startswith(f"{package}.")]


def _can_unload(name: str) -> bool:
    """Native code cannot be loaded twice, and a module that is still being imported must stay."""
    modules = [sys.modules[each] for each in _modules_within(name.partition(".")[0])]
    specs = [getattr(module, "__spec__", None) for module in modules]
    return not any(
        isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)
        or (spec.name == name and getattr(spec, "_initializing", False))
        for spec in specs
        if spec
    )


def _unload(name: str) -> None:
    del _loaded[name]
    module, (package, _, member) = sys.modules.pop(name, None), name.rpartition(".")
    if module and getattr(sys.modules.get(package), member, None) is module:
        delattr(sys.modules[package], member)  # `from package import member` would find it there.


def _import_afresh(name: str, members: Iterable[str], load: Callable[[], Any]) -> Any:
    caller = sys._getframe(2)
    # An import within a function is made anew at each call, so its module does not depend on it.
    importer = caller.f_code.co_name == "<module>" and caller.f_globals.get("__loader__")
    if isinstance(importer, Loader):
        _unload_stale(_named(name, members))
        module = load()
        importer.imports |= _named(name, members)
        return module

    _up_to_date.clear()
    wanted, top = _named(name, members), name.partition(".")[0]
    if not members:  # `import package` also gives the submodules that were loaded earlier.
        wanted |= {each for key, each in _loaded.copy().items() if key.startswith(f"{top}.")}
    unloaded = _unload_stale(wanted)
    module = load()
    for submodule in (each for each in unloaded if "." in each):
        with contextlib.suppress(Exception):  # It was not asked for, so it may fail unheard.
            _original_import_module(submodule)
    return module


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    # Most imports are of a library that is loaded, and some libraries make them in their hot paths.
    if not level and name in sys.modules and name.partition(".")[0] not in _top_names:
        return _original_import(name, globals, locals, fromlist, level)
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


def _reload(module: Any) -> Any:
    """`reload` refuses a module that is not the one in `sys.modules`, and an old one is not."""
    if isinstance(loader := getattr(module, "__loader__", None), Loader):
        sys.modules[loader.name] = module
    _up_to_date.clear()
    return _original_reload(module)


# This file is loaded with the first workspace module, so other sessions' imports pay nothing.
_original_import, _original_import_module = builtins.__import__, importlib.import_module
builtins.__import__, importlib.import_module = _import, _import_module
_original_reload, importlib.reload = importlib.reload, _reload
