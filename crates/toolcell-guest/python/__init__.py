"""The part of toolcell's guest that needs Python's objects. Rust calls it through `session.py`.

The native library has the source of these modules, so nothing is installed. Those that every start
needs import only what is built in: asyncio, json and typing would triple the time to the first
result. The others are imported at their first use.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    from . import native
else:
    ModuleSpec, native = type(sys.__spec__), sys.modules["_toolcell.native"]

__path__ = []

PACKAGE = "_toolcell"
#: How the file names of these modules begin, in tracebacks.
FILE_PREFIX = "<toolcell "
#: `sys.path` before any script has changed it.
library_path = sys.path.copy()


class _Importer:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.startswith(f"{PACKAGE}.") else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        source = native.source(name.removeprefix(f"{PACKAGE}."))
        # A script's own modules must not stand in for the library modules that the guest needs.
        path, sys.path = sys.path, library_path
        try:
            exec(compile(source, f"{FILE_PREFIX}{name}>", "exec"), vars(module))
        finally:
            sys.path = path


sys.meta_path.insert(0, _Importer())
