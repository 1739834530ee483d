"""What a tool's call returns or raises in a script."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Media:
    """A binary part of a tool's result."""

    def __init__(self, mime_type: str, data: bytes) -> None:
        self.mime_type = mime_type
        self.data = data

    def __repr__(self) -> str:
        return f"<{self.mime_type}, {len(self.data)} bytes>"


class ToolResult(str):
    """The text of a tool's result, with its other parts as attributes."""

    structured: Any = None
    #: True only in a `ToolError`'s `result`.
    is_error = False
    _media: tuple[Media, ...] = ()

    @property
    def images(self) -> list[Media]:
        return [part for part in self._media if part.mime_type.startswith("image/")]

    @property
    def blobs(self) -> list[Media]:
        """The binary parts that are not images, such as audio."""
        return [part for part in self._media if not part.mime_type.startswith("image/")]

    def json(self) -> Any:
        """The text, parsed."""
        import json

        try:
            return json.loads(self)
        except json.JSONDecodeError as error:
            if self.structured is not None:
                error.args = (f"{error}. This result has its data in .structured",)
            raise


class ToolError(Exception):
    """A tool failed, or could not be called. `result` has all that it answered."""

    __module__ = "__main__"
    result = ToolResult()
