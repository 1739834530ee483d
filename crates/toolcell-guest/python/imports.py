"""Lets an import find what is on disk now. Python's own caches assume that files rarely change."""

from __future__ import annotations

import os
import sys

from . import library_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib import _bootstrap_external as machinery
    from typing import Any
else:
    import _frozen_importlib_external as machinery

_LIBRARIES = tuple(f"{folder}/" for folder in library_path)
_workspace = ""


def install(workspace: str) -> None:
    global _workspace
    _workspace = workspace
    sys.path.insert(0, workspace)
    sys.path_hooks.insert(0, _workspace_finder)
    sys.meta_path.append(_SecondLook)


def is_in_workspace(path: str) -> bool:
    path = f"{os.path.abspath(path)}/"
    return path.startswith(f"{_workspace}/") and not path.startswith(_LIBRARIES)


def forget_listing() -> None:
    """A module that the last script wrote must win over an installed one of the same name."""
    sys.path_importer_cache.pop(_workspace, None)


def _workspace_finder(folder: str) -> Any:
    if not (is_in_workspace(folder) and os.path.isdir(folder)):
        raise ImportError  # It passes the folder on to the next hook.
    loaders: Any = [
        (_source_loader if loader is machinery.SourceFileLoader else loader, suffixes)
        for loader, suffixes in machinery._get_supported_file_loaders()  # type: ignore[attr-defined]
    ]
    return machinery.FileFinder(folder, *loaders)


def _source_loader(name: str, path: str) -> Any:
    from . import reloading

    return reloading.Loader(name, path)


class _SecondLook:
    """Before an import fails, lists the script's own folders again.

    Python keeps a listing while the folder's coarse timestamp stays the same, and never looks again
    at a folder that was missing.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        folders = [each for each in path or sys.path if not f"{each}/".startswith(_LIBRARIES)]
        for folder in folders:
            sys.path_importer_cache.pop(folder, None)
        return machinery.PathFinder.find_spec(name, folders, target)
