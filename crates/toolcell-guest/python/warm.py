"""Gives a session the modules that its template has imported ahead, when it first imports them.

Until then they are not in `sys.modules`. An import then brings in the module and all that its own
import brought in, and repeats what those imports did to the process.
"""

from __future__ import annotations

import _imp
import contextlib
import copy
import functools
import importlib
import marshal
import os
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from typing import Any

from . import native, warm_fixups

#: What the import of a module did beside making that module, such as adding a warning filter.
effects: list[tuple[str, Callable[[], object]]] = []
#: Stands for the module in an effect that belongs to no hidden one.
AT_START = ""

_modules: dict[str, Any] = {}
_packed_needs = b""
_detached: set[str] = set()
_environment: dict[str, str] = {}
_installation: tuple[str, ...] = ()


def hide(needs: dict[str, list[str]], late: list[str], installation: tuple[str, ...]) -> None:
    """`needs` has the modules to hide, each with those that it imports. `late` has those that their
    package does not import itself."""
    global _installation, _packed_needs
    _installation = installation
    # Reading an object writes to its page, which the session then owns. These are spread over the
    # whole heap, so each session unpacks a compact graph of its own instead.
    _packed_needs = marshal.dumps({name: " ".join(needed) for name, needed in needs.items()}, 2)
    _environment.update(os.environ)
    _modules.update({name: sys.modules.pop(name) for name in needs if name in sys.modules})
    well_known = native.well_known_modules()
    on_demand: dict[str, set[str]] = {}
    for name in filter(_modules.__contains__, late):
        package, _, member = name.rpartition(".")
        if _variables(package).get(member) is _modules[name]:
            del _variables(package)[member]
            _detached.add(name)
            if name not in well_known:
                on_demand.setdefault(package, set()).add(member)
    for package, members in on_demand.items():
        _import_on_demand(package, members)
    sys.meta_path.insert(0, _Finder)


def _variables(package: str) -> dict[str, Any]:
    return getattr(_modules.get(package) or sys.modules.get(package), "__dict__", {})


def _import_on_demand(package: str, members: set[str]) -> None:
    """Lets the use of such a submodule import it. Native code can import a submodule without that
    being recorded, and would otherwise find it missing."""

    def load(member: str) -> object:
        return importlib.import_module(f"{package}.{member}")

    def refuse(member: str) -> object:
        raise AttributeError(f"module {package!r} has no attribute {member!r}")

    otherwise = _variables(package).get("__getattr__", refuse)
    _variables(package)["__getattr__"] = functools.partial(
        native.call_chosen, lambda member: load if member in members else otherwise
    )


@functools.cache
def _hidden() -> dict[str, str]:
    """The modules that are still hidden, each with the names of those that it imports."""
    return marshal.loads(_packed_needs)  # type: ignore[no-any-return]


def enter() -> None:
    """Makes a new fork of the template a session of its own."""
    for name, effect in effects:
        if name == AT_START:
            effect()
    if numpy_random := _modules.get("numpy.random"):
        numpy_random.seed()  # Another warm library can draw from it while it is still hidden.


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _modules or name not in _hidden():
            return None
        spec = getattr(_modules[name], "__spec__", None)
        package = name.rpartition(".")[0]
        if package in _modules and sys.modules.get(package) is not _modules[package]:
            return None
        if not spec or (not package and (_is_shadowed(name) or _is_better_cold(name))):
            return None
        spec = copy.copy(spec)
        spec.name, spec.loader = name, _Loader(name, spec.loader)
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, name: str, loader: Any) -> None:
        self._name, self._loader, self._spec = name, loader, _modules[name].__spec__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        return _modules[self._name]

    def exec_module(self, module: Any) -> None:
        module.__spec__ = self._spec  # The import system has put the copy there.
        _imp.acquire_lock()
        try:
            _replay(_reveal(self._name))
        finally:
            _imp.release_lock()


def _is_shadowed(name: str) -> bool:
    """Whether an import would now find another file than the template did."""
    spec = getattr(_modules[name], "__spec__", None)
    if not (spec and spec.has_location):
        return False
    return bool(getattr(PathFinder.find_spec(name), "origin", None) != spec.origin)


def _unapplied_variables() -> list[tuple[str, str]]:
    """The variables that scripts have changed and that a package has read already, each with it."""
    fixed = native.fixed_variables()
    return [(it, name) for it, name in fixed if os.environ.get(name) != _environment.get(name)]


def _is_better_cold(package: str) -> bool:
    """Only a second import applies such a variable, and native code cannot be imported twice."""
    return package in dict(_unapplied_variables()) and not any(
        isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)
        for name, module in _modules.items()
        if name.partition(".")[0] == package
    )


def _reveal(wanted: str) -> set[str]:
    """Returns the names that it has put in `sys.modules`.

    A warm library keeps using the packages that it was imported with. Where the session has one of
    its own under such a name, the session's stays the one that an import finds.
    """
    own_files: set[str] = set()
    for folder in sys.path:
        with contextlib.suppress(OSError, TypeError):
            if not f"{folder}/".startswith(_installation):
                own_files.update(file.partition(".")[0] for file in os.listdir(folder or "."))
    replaced = {name for name in own_files & _modules.keys() if _is_shadowed(name)}

    hidden, revealed, left = _hidden(), set(), [wanted]
    while left:
        if (name := left.pop()) not in hidden:
            continue
        top = name.partition(".")[0]
        ours = _modules.get(top)
        if name != wanted and (
            top in replaced or (ours and sys.modules.get(top, ours) is not ours)
        ):
            continue
        left += hidden.pop(name).split()
        if name in _modules:  # Otherwise its import has failed, as one of an optional package may.
            sys.modules.setdefault(name, _modules[name])
            revealed.add(name)
    for name in filter(_detached.__contains__, revealed):
        package, _, member = name.rpartition(".")
        _variables(package).setdefault(member, _modules[name])
    return revealed


def _replay(revealed: set[str]) -> None:
    for name, effect in effects:
        if name in revealed:
            effect()
    now = dict(os.environ)
    changed = {name for name, _ in now.items() ^ _environment.items()}
    for name, fix_up in warm_fixups.AT_IMPORT.items():
        if name in revealed:
            # One that does not fit this version of its library must not break the import.
            with contextlib.suppress(AttributeError, LookupError, TypeError, ImportError, OSError):
                fix_up(_modules[name], changed)
    for package, variable in _unapplied_variables():
        if package in revealed:
            print(
                f"{variable} may have no effect, as {package} was loaded ahead of time. "
                "Set it in the first script of a new session.",
                file=sys.stderr,
            )


def move_path(variables: dict[str, Any], key: str, folders: dict[str, str]) -> None:
    """Points a variable's paths from the template's folders to the session's."""

    def moved(path: Any) -> Any:
        if not issubclass(type(path), (str, os.PathLike)):
            return path
        text = str(path).replace(folders["HOME"], os.path.expanduser("~"))
        text = text.replace(folders["cwd"], os.getcwd())
        return path if text == str(path) else type(path)(text)

    with contextlib.suppress(OSError):  # The working directory may be gone.
        if type(value := variables[key]) is list:
            value[:] = map(moved, value)
        elif type(value) is dict:
            value.update({each: moved(path) for each, path in value.items()})
        else:
            variables[key] = moved(value)
