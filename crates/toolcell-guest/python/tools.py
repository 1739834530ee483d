"""What a script sees of its tools: a function for each, and the runtime's own functions."""

from __future__ import annotations

import sys

from .results import ToolError, ToolResult

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable
    from typing import Any

    Function = Callable[..., Awaitable["ToolResult"]]


class _ByName(dict[str, "Function"]):
    def __missing__(self, name: str) -> Function:
        close = ", ".join(map(repr, close_matches(str(name), self)))
        advice = f"did you mean {close}?" if close else "list(tools) gives their names"
        raise KeyError(f"there is no tool named {name!r}; {advice}")


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


by_name = _ByName()
by_identifier: dict[str, Function] = {}


def close_matches(wrong: str, names: Iterable[str]) -> list[str]:
    """Also finds a tool whose server was left out."""
    import difflib

    close = [name for name in names if name.endswith((f"__{wrong}", f"--{wrong}"))]
    return close[:3] or difflib.get_close_matches(wrong[:200], names, cutoff=0.7)


async def search_tools(query: str = "") -> str:
    """The signatures and descriptions of the tools that match best. No query lists all names."""
    from . import calls

    if not isinstance(query, str):
        raise TypeError(f"the query must be a str, not {type(query).__name__}")
    return _Text(await calls.search(query))


def wake_agent(payload: object = None) -> Awaitable[None]:
    """Sends news from a background script. An early wake waits, and a refused one raises."""
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.startswith("<script-"):
        frame = frame.f_back
    return _wake(frame.f_lineno or 0, payload)


async def _wake(line: int, payload: object) -> None:
    from . import calls

    try:
        await calls.wake(line, payload)
    except ToolError as refusal:
        raise RuntimeError(str(refusal)) from None


_wake.__qualname__ = "wake_agent"  # For the warning about a missing `await`.


def display(*things: object) -> None:
    """Shows figures and images: matplotlib's, PIL's, a tool's, or a file's. It prints all else."""
    from . import pictures

    for thing in things:
        pictures.display(thing)


def update(
    functions: Iterable[tuple[str, str, str, tuple[str, ...]]], namespace: dict[str, Any]
) -> None:
    """Replaces the tools, but leaves alone any name that a script has bound to something else."""
    for identifier, old in by_identifier.items():
        if namespace.get(identifier) is old:
            del namespace[identifier]
    by_identifier.clear()
    by_name.clear()
    for name, identifier, doc, parameters in functions:
        function = by_name[name] = by_identifier[identifier] = _function(name, parameters)
        function.__name__ = function.__qualname__ = identifier
        function.__doc__ = doc
        namespace.setdefault(identifier, function)


def _tool_maker() -> Any:
    calls: Any = None

    def make(name: str, parameters: tuple[str, ...]) -> Function:
        async def tool(*positional: Any, **keywords: Any) -> ToolResult:
            nonlocal calls
            if not positional:
                arguments, keywords = keywords, {}
            elif len(positional) == 1 and isinstance(positional[0], dict):
                arguments = positional[0]
            elif len(positional) <= len(parameters):
                arguments = dict(zip(parameters, positional))  # noqa: B905 (`strict` is slow.)
            else:
                signature = str(tool.__doc__).partition("\n")[0]
                raise TypeError(f"too many positional arguments for {signature}")
            if keywords:
                if repeated := arguments.keys() & keywords.keys():
                    raise TypeError(f"{tool.__name__}() got multiple values for {min(repeated)!r}")
                arguments = {**arguments, **keywords}
            if calls is None:  # It needs asyncio, which a script that calls no tool is spared.
                from . import calls
            return await calls.call(name, arguments)  # type: ignore[no-any-return]

        return tool

    return make


_function = _tool_maker()


def count_pending() -> int:
    """A number that rises by one for each call that exists and has not ended.

    All tools share the closure cell of `calls`, and a coroutine refers to it until its end.
    """
    return sys.getrefcount(_function.__closure__[0])
