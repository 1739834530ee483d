"""Finds the tools that a script may use, so that it waits for no others to start."""

from __future__ import annotations

import ast
import warnings


def used_by(source: str) -> tuple[str, ...] | None:
    """Each name that the script reads, and each key of `tools`. None if it can reach any tool."""
    try:
        with warnings.catch_warnings():  # The script gets these warnings when it is compiled.
            warnings.simplefilter("ignore")
            tree = ast.parse(source.removeprefix("\ufeff"))
    except Exception:  # The script will fail to compile in the same way.
        return ()
    names, indexed = set(), set()
    for node in ast.walk(tree):  # A node comes before its children, so `indexed` is filled in time.
        match node:
            case ast.Subscript(ast.Name("tools") as table, ast.Constant(str(name))):
                names.add(name)
                indexed.add(table)
            case ast.Name("tools" | "search_tools" | "eval" | "exec") if node not in indexed:
                return None
            case ast.Call(ast.Name("globals" | "locals" | "dir" | "vars"), []):
                return None
            case ast.Name(name, ast.Load()):
                names.add(name)
    return tuple(name[:200] for name in names if name.isprintable())
