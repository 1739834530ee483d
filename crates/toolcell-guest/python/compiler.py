"""Compiles a script so that its final expression, if it has one, gives a value.

Going through the syntax tree would double the time, so the last statement is found in the text and
compiled apart. That is a guess, which holds if both parts compile.
"""

from __future__ import annotations

import _ast
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_FUTURE_ANNOTATIONS = 0x1000000
# These versions raise an interrupt just ahead of a loop's start, which can be outside its `try`.
_JUMP_ESCAPES_TRY = sys.version_info[:2] in ((3, 11), (3, 12))
_GOES_ON = (
    *" \t\n#)]}",
    "else:",
    "elif ",
    "elif(",
    "except ",
    "except:",
    "except(",
    "except*",
    "finally:",
)
_KEYWORDS = (
    "for ",
    "while ",
    "if ",
    "with ",
    "try:",
    "def ",
    "class ",
    "async ",
    "import ",
    "from ",
)


def compile_parts(name: str, source: str) -> list[CodeType]:
    """They are to be evaluated in order, and the last gives the value."""
    has_loop = _JUMP_ESCAPES_TRY and "while" in source
    if not (has_loop or "\r" in source or "\f" in source):  # These two can also begin a line.
        try:
            return _by_text(name, source)
        except SyntaxError:
            pass
    return _by_tree(name, source, _AWAIT)


def _by_text(name: str, source: str) -> list[CodeType]:
    start = len(source)
    while start and (start == len(source) or source.startswith(_GOES_ON, start)):
        start = source.rfind("\n", 0, start - 1) + 1
    parts, flags, last = [], _AWAIT, source[start:]
    if ";" in last or last.startswith(("global ", "from __future__")):  # The rest bears on these.
        return _by_tree(name, source, flags)
    target, equals, value = last.partition("=")
    is_assignment = equals and target.rstrip(" +-*/").isidentifier() and not value.startswith("=")
    is_statement = is_assignment or last.startswith(_KEYWORDS)
    if start:
        parts.append(compile(source[:start], name, "exec", flags, True))
        flags |= parts[0].co_flags & _FUTURE_ANNOTATIONS
        last = "\n" * source.count("\n", 0, start) + last
    if is_statement:
        return [*parts, compile(last, name, "exec", flags, True)]
    try:
        return [*parts, compile(last, name, "eval", flags, True)]
    except SyntaxError:
        return parts + _by_tree(name, last, flags)


def _by_tree(name: str, source: str, flags: int) -> list[CodeType]:
    tree: Any = compile(source, name, "exec", flags | _ast.PyCF_ONLY_AST, True)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
    if _JUMP_ESCAPES_TRY and "while" in source:
        _guard_loops(tree)
    parts = [compile(tree, name, "exec", flags, True)]
    if last:
        parts.append(compile(_ast.Expression(last.value), name, "eval", flags, True))
    return parts


def _guard_loops(node: Any) -> None:
    """Puts the statement `[]` ahead of each `while`. The compiler would drop a `pass`."""
    for field in "body", "orelse", "finalbody", "handlers", "cases":
        guarded = []
        for child in getattr(node, field, ()):
            _guard_loops(child)
            if isinstance(child, _ast.While):
                place: Any = {"lineno": child.lineno, "col_offset": child.col_offset}
                guarded.append(_ast.Expr(_ast.List([], _ast.Load(), **place), **place))
            guarded.append(child)
        if guarded:
            setattr(node, field, guarded)
