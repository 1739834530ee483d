"""What scripts end with, and what hosts hear of them."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from typing import Any, Literal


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
    missing: list[str] = field(default_factory=list)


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


def read_result(fields: tuple[Any, ...]) -> ExecResult:
    """Takes the fields in their order, as `src/values.rs` gives them."""
    result = ExecResult(*fields)
    if result.calls or result.images:
        result.calls = _each(CallRecord, result.calls)
        result.images = _each(Media, result.images)
    return result


def read_reply(fields: tuple[Any, ...]) -> Reply:
    text, is_error, images, files, script_id, result = fields
    images, files = _each(Media, images), _each(WorkspaceFile, files)
    return Reply(text, is_error, images, files, script_id, result and read_result(result))


def _each(cls: type, rows: list[Any]) -> list[Any]:
    return [cls(*row) for row in rows]
