"""Imports libraries in a warm template, and records their effects for `warm.py` to replay."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from . import PACKAGE, calls, failure, native, warm, warm_fixups  # noqa: F401 (Every session is to have these.)

_machinery: Any = sys.modules["_frozen_importlib"]
_visible = set(sys.modules)
_filters = list(warnings.filters)
#: The modules that each module imports.
_needs: dict[str, list[str]] = {}
#: The submodules that were imported only after their package.
_late: list[str] = []
#: The modules that are being executed, outermost first.
_stack: list[str] = []
#: The module during whose execution each warning filter, environment variable or logger first
#: appeared.
_origins: dict[object, str] = {}
_folders = {"HOME": "", "cwd": ""}
_given_variables: dict[str, str] = {}
_installation: tuple[str, ...] = ()
# A session writes to the reference count of each module that it is given, and so copies its page.
# Made in a row, thousands of modules share a few pages.
_blank_modules = [ModuleType("") for _ in range(5000)]


class OutsideInstallation(BaseException):
    """Scripts may be able to write there. No library catches this, as it is no `ImportError`."""


def begin(workspace: bytes, scratch: bytes, installation: tuple[bytes, ...]) -> None:
    """The two folders are empty, and stand in for those of a session."""
    global _installation
    _installation = tuple(f"{os.fsdecode(folder)}/" for folder in installation)
    _folders.update(cwd=os.fsdecode(workspace), HOME=os.fsdecode(scratch))
    _given_variables.update(os.environ)
    os.chdir(workspace)
    for name in b"HOME", b"TMPDIR":
        os.environb.setdefault(name, scratch)
    _origins.update(dict.fromkeys([*os.environ.items(), *_loggers()], ""))


def load(module: str, ruleset: int | None) -> str | None:
    """Returns the exception, if the import failed.

    Landlock confines only the thread that asks for it. So the library finds what it would in a
    session and nothing of the host's, while the main thread can still fork sessions elsewhere.
    """
    failures = []

    def confined() -> None:
        try:
            native.confine_thread(ruleset)
            with _recording():
                importlib.import_module(module)
        except BaseException as error:
            failures.append(f"{type(error).__name__}: {error}".encode(errors="replace").decode())

    thread = threading.Thread(target=confined)
    thread.start()
    thread.join()
    return failures[0] if failures else None


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    hooks: list[tuple[object, str, Any]] = [
        (_machinery, "_load_unlocked", _execute),
        (_machinery, "_find_and_load", _import_module),
        (_machinery, "_new_module", _new_module),
        (builtins, "__import__", _import_statement),
        (warnings, "showwarning", _keep_warning),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, hook in hooks:
            stack.callback(setattr, owner, name, original := getattr(owner, name))
            setattr(owner, name, functools.partial(hook, original))
        yield


def _need(*names: str) -> None:
    if _stack:
        _needs[_stack[-1]] += [name for name in names if name not in _visible]


def _execute(original: Any, spec: Any) -> Any:
    if spec.has_location and not os.path.realpath(spec.origin).startswith(_installation):
        raise OutsideInstallation(spec.origin)
    _note_effects()
    _stack.append(spec.name)
    _needs[spec.name] = []
    if package := spec.name.rpartition(".")[0]:
        _need(package)
        if package not in _stack:
            _late.append(spec.name)
    try:
        return original(spec)
    finally:
        _note_effects()
        _stack.pop()


def _new_module(original: Any, name: str) -> Any:
    module = _blank_modules.pop() if _blank_modules else original(name)
    module.__init__(name)  # type: ignore[misc]
    return module


def _import_module(original: Any, name: str, *rest: Any) -> Any:
    _need(name)
    return original(name, *rest)


def _import_statement(
    original: Any,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> Any:
    """A statement does not reach `_find_and_load` for a module that is loaded already."""
    module = original(name, globals, locals, fromlist, level)
    if level:
        name = importlib.util.resolve_name("." * level + name, globals["__package__"])
    _need(name, *(f"{name}.{member}" for member in fromlist or ()))
    return module


def _keep_warning(_: Any, message: Warning, category: Any, file: str, line: int, *__: Any) -> None:
    if _stack:
        replay = functools.partial(warnings.warn_explicit, str(message), category, file, line)
        warm.effects.append((_stack[-1], replay))


def _loggers() -> list[object]:
    return list(logging.root.manager.loggerDict.values())


def _note_effects() -> None:
    effects = *warnings.filters, *os.environ.items(), *_loggers()
    for effect in effects if _stack else ():
        _origins.setdefault(effect, _stack[-1])


def finish() -> None:
    """Takes the modules, and what their imports have changed, out of the sessions' sight."""
    for name, value in os.environ.items():
        if name not in _given_variables and (origin := _origins.get((name, value))):
            warm.effects.append((origin, functools.partial(os.environ.setdefault, name, value)))
    os.environ.clear()
    os.environ.update(_given_variables)
    os.chdir("/")

    # `dictConfig` disables the loggers that exist, and before the import these would not have.
    for logger in filter(_origins.get, _loggers()):
        enable = functools.partial(setattr, logger, "disabled", False)
        warm.effects.append((_origins[logger], enable))

    filters: Any = warnings.filters
    for place, added in reversed(list(enumerate(filters))):
        if added not in _filters and added in _origins:
            is_last = not any(later in _filters for later in filters[place:])
            replay = functools.partial(warnings._add_filter, *added, append=is_last)  # type: ignore[attr-defined]
            warm.effects.append((_origins[added], replay))
    filters[:] = _filters

    for name in sys.modules.keys() - _visible - _needs.keys():
        # A module has put it there under a second name, as `six` does with `six.moves`.
        if (package := name.rpartition(".")[0]) and package in sys.modules.keys() - _visible:
            _needs.setdefault(package, []).append(name)
            _needs.setdefault(name, []).append(package)
    for needed in _needs.values():
        needed[:] = [each for each in set(needed) if each in _needs]
    for name, module in list(sys.modules.items()):
        if not name.startswith(PACKAGE):
            _note_paths(name if name in _needs else warm.AT_START, module)
    warm_fixups.prepare_template()
    warm.hide(_needs, _late, _installation)
    _blank_modules.clear()


def _note_paths(name: str, module: object) -> None:
    """Some modules keep a path below their home or working directory in a global variable."""

    def has_folder(value: object) -> bool:
        is_path = issubclass(type(value), (str, os.PathLike))
        return is_path and str(value).startswith(tuple(_folders.values()))

    variables = getattr(module, "__dict__", {})
    for key, value in list(variables.items()):
        parts = value.values() if type(value) is dict else value if type(value) is list else [value]
        if any(map(has_folder, parts)):
            warm.effects.append((name, functools.partial(warm.move_path, variables, key, _folders)))
