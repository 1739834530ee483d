"""Reports calls that lack their `await`, and so were never made."""

from __future__ import annotations

import gc
import os
import sys
from types import CoroutineType

from . import native, streams, tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_reported: set[str] = set()
_pending_before = 0


def begin() -> None:
    global _pending_before
    _reported.clear()
    _pending_before = tools.count_pending()


def patch_warnings(warnings: Any) -> None:
    """Replaces what Python calls for a coroutine that is dropped unstarted, as filters mute it."""
    original = warnings._warn_unawaited_coroutine

    def warn(coroutine: Any) -> None:
        frame = sys._getframe().f_back
        file, line = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
        if not (file.startswith("<script-") or _is_of_script_or_tool(coroutine)):
            return original(coroutine)  # type: ignore[no-any-return]
        message = RuntimeWarning(f"coroutine {coroutine.__qualname__!r} was never awaited")
        text = warnings.formatwarning(message, RuntimeWarning, file, line)
        if text not in _reported:
            _reported.add(text)
            os.write(
                native.own_stderr(), text.encode(errors="replace")
            )  # `sys.stderr` may be redirected.

    warnings._warn_unawaited_coroutine = warn


def report_stored(parts: list[CodeType], namespace: dict[str, Any]) -> None:
    """Python would warn of these at its exit, which does not come."""
    for part in parts:
        for name in part.co_names:
            value = namespace.get(name)
            if _is_unstarted(value[0] if type(value) is list and value else value):
                streams.report(f"`{name}` holds a call without `await`, so that was not made.")
                return
    # Searching the heap is slow, so it is done only if more calls are pending than before.
    if tools.count_pending() > _pending_before and (
        count := sum(map(_is_unstarted, gc.get_objects()))
    ):
        streams.report(f"{count} call(s) are stored without `await`, so they were not made.")


def _is_unstarted(value: Any) -> bool:
    return (
        type(value) is CoroutineType
        and value.cr_frame is not None
        and value.cr_await is None
        and not value.cr_running
        and _is_of_script_or_tool(value)
    )


def _is_of_script_or_tool(coroutine: Any) -> bool:
    files = "<script-", tools.update.__code__.co_filename
    return bool(coroutine.cr_code.co_filename.startswith(files))
