"""What scripts end with, and what hosts hear of them."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field
from typing import Any, Literal

# `json.loads` would first look for white space, which the library does not write.
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True, slots=True)
class Media:
    """An image that a script showed, or a binary part of a tool's reply."""

    mime_type: str
    data: bytes = field(repr=False)

    @property
    def base64(self) -> str:
        """The data as model APIs take it."""
        return base64.b64encode(self.data).decode()


@dataclass(frozen=True, slots=True)
class WorkspaceFile:
    path: str
    size: int


@dataclass(slots=True)
class CallRecord:
    """One tool call. `unknown` means that it was sent and never answered."""

    tool: str
    arguments: str
    duration_ms: float
    status: Literal["ok", "error", "unsent", "unknown"]


@dataclass(slots=True)
class ExecResult:
    """How a script ended. `state` is what became of the runner's variables."""

    stdout: str
    stderr: str
    return_code: int
    outcome: Literal["finished", "timed_out", "aborted", "crashed", "not_run"]
    aborted: bool
    state: Literal["kept", "rolled_back", "lost"]
    value: str | None = None
    calls: list[CallRecord] = field(default_factory=list)
    call_count: int = 0
    images: list[Media] = field(default_factory=list)
    duration_ms: float = 0.0


@dataclass(slots=True)
class Reply:
    """The answer to one call by the model. `text` and `images` are for the model."""

    text: str
    is_error: bool
    images: list[Media]
    files: list[WorkspaceFile]
    script_id: str | None
    result: ExecResult | None


@dataclass(frozen=True, slots=True)
class Wake:
    """A background script wants attention. `text` is for the model. A failure has no `line`."""

    script_id: str
    text: str
    payload: Any
    line: int | None
    elapsed_ms: float


@dataclass(frozen=True, slots=True)
class Event:
    """A script, or one of its tool calls, has begun or ended."""

    kind: Literal["tool:started", "tool:completed", "tool:failed"]
    id: str
    script_id: str
    tool: str
    duration_ms: float | None


def _images(described: list[dict[str, str]], blobs: list[bytes]) -> list[Media]:
    """A reply's last images are its result's."""
    pairs = zip(described, blobs[len(blobs) - len(described) :], strict=True)
    return [Media(image["mime_type"], data) for image, data in pairs]


def _result(fields: dict[str, Any], blobs: list[bytes]) -> ExecResult:
    result = ExecResult(**fields)
    if result.calls or result.images:
        result.calls = [CallRecord(**call) for call in fields["calls"]]
        result.images = _images(fields["images"], blobs)
    return result


def read_result(text: str, blobs: list[bytes]) -> ExecResult:
    return _result(_decode(text)[0], blobs)


def read_reply(text: str, blobs: list[bytes]) -> Reply:
    fields = _decode(text)[0]
    fields["images"] = _images(fields["images"], blobs)
    fields["files"] = [WorkspaceFile(**file) for file in fields["files"]]
    fields["result"] = fields["result"] and _result(fields["result"], blobs)
    return Reply(**fields)
