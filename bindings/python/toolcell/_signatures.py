"""What a tool looks like to a script, apart from the function that handles it.

Reading a signature takes longer than starting a session, so the result is kept. It must not refer
to the function: a bound method would then keep its agent, and the agent its interpreter.
"""

from __future__ import annotations

import functools
import inspect
import json
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

#: Turns a call's JSON into the handler's positional and keyword arguments.
Parse = Callable[[str], tuple[tuple[Any, ...], dict[str, Any]]]


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    description: str
    schema: Mapping[str, Any]
    parse: Parse
    is_async: bool
    waits_on_person: bool = False
    read_only: bool = False


def parser_for(handler: Callable[..., Any], schema: Mapping[str, Any]) -> Parse:
    """A handler whose one parameter is not in the schema gets a dict, and any other keywords."""
    match list(inspect.signature(handler).parameters.values()):
        case [only] if only.kind in (
            only.POSITIONAL_ONLY,
            only.POSITIONAL_OR_KEYWORD,
        ) and only.name not in schema.get("properties", ()):
            return lambda text: ((json.loads(text),), {})
    return lambda text: ((), json.loads(text))


#: Stands for a default that the function itself is left to fill in.
_OWN_DEFAULT = object()
_known: weakref.WeakKeyDictionary[object, dict[bool, Signature]] = weakref.WeakKeyDictionary()


def of_function(function: Callable[..., Any]) -> Signature:
    # The same method of every agent has the same signature.
    key = getattr(function, "__func__", function)
    try:
        known = _known.setdefault(key, {})
    except TypeError:  # Some built-in routines take no weak reference.
        known = {}
    if (is_bound := key is not function) not in known:
        known[is_bound] = _read(function)
    return known[is_bound]


def _read(function: Callable[..., Any]) -> Signature:
    inner = function.func if isinstance(function, functools.partial) else function
    if not inspect.isroutine(inner):
        raise TypeError(f"a tool is a function, a Tool or McpServers, not {function!r}")
    import pydantic  # It takes longer to import than all the rest.

    name = inner.__name__
    if inspect.isasyncgenfunction(inner):
        raise TypeError(f"{name} must return its result, and not yield it")
    # What a `partial` binds is often a secret or a scope, so scripts neither see nor change it.
    bound = frozenset(function.keywords if isinstance(function, functools.partial) else ())

    def collect(*positional: object, **keywords: object) -> object:
        given = ((key, value) for key, value in keywords.items() if value is not _OWN_DEFAULT)
        return positional, {key: value for key, value in given if key not in bound}

    for attribute in "__module__", "__name__", "__qualname__", "__annotations__":
        if hasattr(inner, attribute):
            setattr(collect, attribute, getattr(inner, attribute))
    signature = inspect.signature(function)
    free = [each for each in signature.parameters.values() if each.name not in bound]
    free = [
        each if _has_plain_default(each) else each.replace(default=_OWN_DEFAULT) for each in free
    ]
    vars(collect)["__signature__"] = signature.replace(parameters=free)
    try:
        adapter: pydantic.TypeAdapter[Any] = _adapter(collect)
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        raise TypeError(f"the parameters of {name} have no JSON Schema: {error}") from None
    if schema.get("type") != "object":
        raise TypeError(f"the parameters of {name} must all be usable as keywords")
    description, is_async = inspect.getdoc(inner) or "", inspect.iscoroutinefunction(function)
    return Signature(name, description, schema, adapter.validator.validate_json, is_async)


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    """A default that JSON cannot hold may be an agent, as in `def tool(n, agent=self)`."""
    import pydantic_core
    from pydantic.fields import FieldInfo

    if parameter.default is parameter.empty or isinstance(parameter.default, FieldInfo):
        return True
    try:
        pydantic_core.to_jsonable_python(parameter.default)
    except (ValueError, pydantic_core.PydanticSerializationError):
        return False
    return True


def _adapter(collect: Any) -> Any:
    """pydantic may keep the local variables of its caller, so the function must not be one."""
    import pydantic

    return pydantic.TypeAdapter(collect)
