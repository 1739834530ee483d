"""The host's functions as tools."""

from __future__ import annotations

import copy
import functools
import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from . import _native, _signatures, _threads
from ._signatures import Parse, Signature
from ._values import Media


class ToolError(Exception):
    """Raise it in a tool to fail the call with just this message."""


@dataclass(frozen=True)
class ToolReply:
    """Return it from a tool to fill the script's `.structured` or `.images` too."""

    text: str = ""
    structured: Any = None
    media: Sequence[Media] = ()


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool with a given JSON Schema.

    The handler gets the arguments as keywords or, if its one parameter is not among them, as a
    dict. A tool that `waits_on_person` has no timeout, and stops the script's clock.
    """

    name: str
    description: str
    schema: Mapping[str, Any]
    handler: Callable[..., Any]
    waits_on_person: bool = field(default=False, kw_only=True)
    read_only: bool = field(default=False, kw_only=True)

    @staticmethod
    def from_function(
        function: Callable[..., Any],
        *,
        name: str | None = None,
        waits_on_person: bool = False,
        read_only: bool = False,
    ) -> Tool:
        """Takes the description from the docstring, and the schema from the signature."""
        read = _signatures.of_function(function)
        return _Typed(
            name or read.name,
            read.description,
            copy.deepcopy(read.schema),
            function,
            read.parse,
            waits_on_person=waits_on_person,
            read_only=read_only,
        )

    def _parser(self) -> Parse:
        return _signatures.parser_for(self.handler, self.schema)

    @functools.cached_property
    def _signature(self) -> Signature:
        is_async = inspect.iscoroutinefunction(self.handler)
        flags = is_async, self.waits_on_person, self.read_only
        return Signature(self.name, self.description, self.schema, self._parser(), *flags)


@dataclass(frozen=True, eq=False)
class _Typed(Tool):
    parse: Parse

    def _parser(self) -> Parse:
        return self.parse


@dataclass(frozen=True, eq=False)
class McpServers:
    """The servers of an MCP configuration. Put it in a list of tools."""

    _servers: _native.Servers = field(repr=False)
    #: Why each server that did not start failed, by name.
    failures: Mapping[str, str]


ToolLike = Callable[..., Any] | Tool | McpServers


class Catalog:
    """A list of tools without their handlers. Runners with the same signatures share one."""

    def __init__(self, entries: tuple[Signature | McpServers, ...]) -> None:
        self.servers = [each for each in entries if isinstance(each, McpServers)]
        #: By name: each tool's place in the list, and its signature.
        self.tools: dict[str, tuple[int, Signature]] = {}
        for place, tool in enumerate(entries):
            if isinstance(tool, Signature):
                if tool.name in self.tools:
                    raise ValueError(f"two tools are named {tool.name}: give one another `name`")
                self.tools[tool.name] = place, tool
        fields = "name", "description", "schema", "waits_on_person", "read_only"
        described = [{key: getattr(tool, key) for key in fields} for _, tool in self.tools.values()]
        self.described = json.dumps(described, default=dict)
        self.native = _native.Toolset(self.described, [each._servers for each in self.servers])


def _entry(tool: ToolLike) -> Signature | McpServers:
    if isinstance(tool, Tool):
        return tool._signature
    return tool if isinstance(tool, McpServers) else _signatures.of_function(tool)


class Toolset:
    """One agent's tools."""

    def __init__(self, given: Iterable[ToolLike], catalogs: Callable[[Any], Catalog]) -> None:
        self.given: tuple[Any, ...] = tuple(given)
        self.catalog = catalogs(tuple(map(_entry, self.given)))
        self.threads = _threads.Share()

    def handler(self, name: str) -> tuple[Callable[[str], Any], bool]:
        """What calls a tool, given its arguments as JSON, and whether that is done on a loop."""
        place, signature = self.catalog.tools[name]
        tool = self.given[place]
        function = tool.handler if isinstance(tool, Tool) else tool

        def call(arguments: str) -> Any:
            positional, keywords = signature.parse(arguments)
            return function(*positional, **keywords)

        return call, signature.is_async


Status = Literal["ok", "failed", "unanswered"]
#: A handler's text, status, structured content as JSON, and media.
Answer = tuple[str, Status, str | None, list[tuple[str, bytes]]]


def _plain(unknown: Any) -> object:
    if hasattr(unknown, "tolist"):  # numpy's scalars and arrays.
        return unknown.tolist()
    raise TypeError(f"JSON cannot hold a {type(unknown).__name__}")


@functools.cache
def _encoder() -> Callable[[object], bytes]:
    import pydantic_core  # It takes longer to import than all the rest.

    return functools.partial(pydantic_core.to_json, fallback=_plain)


def answer(value: object) -> Answer:
    """What a handler's return value is to the script."""
    if isinstance(value, str):
        return value, "ok", None, []
    if isinstance(value, Media):
        value = ToolReply(media=[value])
    try:
        if not isinstance(value, ToolReply):
            return _encoder()(value).decode(), "ok", None, []
        structured = None if value.structured is None else _encoder()(value.structured).decode()
        return value.text, "ok", structured, [(part.mime_type, part.data) for part in value.media]
    except Exception as error:
        return unanswered(str(error))


def unanswered(cause: str) -> Answer:
    return cause, "unanswered", None, []


def failure(error: BaseException) -> Answer:
    text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    return text, "failed", None, []
