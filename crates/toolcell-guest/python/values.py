"""A bounded `repr` of a script's final expression."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_LIMIT = 4000
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}


def describe(value: object) -> str:
    text = ""
    try:
        for piece in _pieces(value, ()):
            text += piece
            if len(text) > _LIMIT:
                return text[:_LIMIT] + "..."
    except Exception as error:  # The script itself succeeded.
        return f"<{type(value).__name__}: repr raised {type(error).__name__}>"
    return text


def _pieces(value: Any, within: tuple[int, ...]) -> Iterator[str]:
    """Yields `repr(value)` lazily, so that a huge container costs only what is shown."""
    brackets = _BRACKETS.get(type(value))
    if brackets is None or not value:
        is_long = isinstance(value, (str, bytes)) and len(value) > _LIMIT
        yield repr(value[:_LIMIT] if is_long else value)
        return
    yield brackets[0]
    if id(value) in within:
        yield "..."
    else:
        within += (id(value),)
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _pieces(item, within)
            if isinstance(value, dict):
                yield ": "
                yield from _pieces(value[item], within)
        yield "," if isinstance(value, tuple) and len(value) == 1 else ""
    yield brackets[1]
