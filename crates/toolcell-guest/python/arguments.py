"""Turns a call's arguments into JSON, exactly or not at all."""

from __future__ import annotations

import json.encoder
import os
import sys
from typing import Any

_PLAIN = frozenset({str, int, float, bool, type(None)})

# `json.dumps` makes an encoder for every call, which costs more than encoding a small one does.
_encoder = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring, None, ":", ",", False, False, False
)


def encode(arguments: object) -> str:
    try:
        return "".join(_encoder(_plain(arguments), 0))
    except RecursionError:
        raise ValueError("tool arguments contain themselves, or nest too deeply") from None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        plain = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"keys in tool arguments must be str, not {type(key).__name__}")
            plain[key] = item if type(item) in _PLAIN else _plain(item)
        return plain
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _PLAIN else _plain(item) for item in value]
    if value is None or isinstance(value, (str, int, float)):
        return value
    return _plain(_convert(value))


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without the import: if the module is not loaded, nothing is of its classes."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c) for c in classes))


def _convert(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        items = _plain(list(value))
        try:
            return sorted(items)
        except TypeError:
            return sorted(items, key=repr)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if is_instance(value, "datetime", "date", "time") or is_instance(value, "numpy", "datetime64"):
        if value != value:
            raise ValueError("NaT cannot be a tool argument")
        return value.isoformat() if hasattr(value, "isoformat") else str(value)
    if is_instance(value, "decimal", "Decimal"):
        if not value.is_finite():
            raise ValueError(f"{value!r} cannot be a tool argument")
        return str(value)
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if (
        is_instance(value, "numpy", "generic")
        and value.dtype.kind in "biuf"
        and value.itemsize <= 8
    ):
        return value.item()
    raise TypeError(f"JSON cannot hold a {type(value).__name__}: convert it before the call")
