"""Gives each call in flight a future, on any event loop in any thread.

Each loop with a call watches the channel, and whichever reads an answer hands it to its owner.
"""

from __future__ import annotations

import _thread
import contextlib
import weakref
from asyncio import AbstractEventLoop, Future, get_running_loop
from asyncio.selector_events import BaseSelectorEventLoop
from collections.abc import Awaitable, Callable
from json import loads
from typing import Any

from . import arguments, native, threads
from .results import Media, ToolError, ToolResult

_CHANNEL = native.channel()
_LEFT_BEHIND = (
    "the script that began this thread's work has ended, so it can no longer call tools. "
    "Start a new thread, or submit the work to its pool again."
)

# It keeps another thread from reading an answer before its future is known.
_lock = _thread.RLock()
_waiting: dict[int, Future[native.Answer]] = {}
# A `WeakSet` would run Python code at each call's lookup.
_watching: set[weakref.ref[AbstractEventLoop]] = set()


def call(tool: str, values: dict[str, Any]) -> Awaitable[ToolResult]:
    return _exchange(native.call, tool, arguments.encode(values))


def search(query: str) -> Awaitable[ToolResult]:
    return _exchange(native.search, query)


def wake(line: int, payload: object) -> Awaitable[ToolResult]:
    return _exchange(native.wake, line, arguments.encode(payload))


async def _exchange(begin: Callable[..., int | None], *request: object) -> ToolResult:
    if native.is_forked_child():
        raise ToolError("a child process cannot call tools: call them in the script itself")
    loop: Any = get_running_loop()
    future: Future[native.Answer] = Future(loop=loop)
    call = None
    try:
        with _lock:
            if threads.is_left_behind() or (call := begin(*request)) is None:
                raise ToolError(_LEFT_BEHIND)
            _waiting[call] = future
        del request
        if weakref.ref(loop) not in _watching:
            _watching.add(weakref.ref(loop, _watching.discard))
            loop.add_reader(_CHANNEL, _read, loop)
        if isinstance(loop, BaseSelectorEventLoop) and not loop._ready:  # type: ignore[attr-defined]
            _wait_in_place(loop, future)
        _, exception, text, structured, media = await future
    except BaseException:
        if call is not None and _waiting.pop(call, None) is not None:
            native.cancel(call)
        raise

    if exception == "TimeoutError":
        raise TimeoutError(text)
    result = ToolResult(text)
    if structured is not None:
        result.structured = loads(structured)
    if media:
        result._media = tuple(Media(*part) for part in media)
    if exception is None:
        return result
    error = ToolError(text)
    error.result, result.is_error = result, True
    raise error


def _wait_in_place(loop: Any, future: Future[native.Answer]) -> None:
    """Saves two turns of a loop that has nothing else to do, and stops as soon as it has."""
    while not (future.done() or loop._ready or loop._scheduled or loop._task_factory):
        if not native.spin():
            events = loop._selector.select()
            if len(events) != 1 or events[0][0].fd != _CHANNEL:
                return
        _read(loop)


def _read(loop: AbstractEventLoop) -> None:
    with _lock:
        if (answers := native.answers()) is None:  # What comes now is for the main thread.
            _watching.discard(weakref.ref(loop))
            loop.remove_reader(_CHANNEL)
        for answer in answers or ():
            if future := _waiting.pop(answer[0], None):
                _resolve(future, answer, loop)


def _resolve(
    future: Future[native.Answer], answer: native.Answer, current: AbstractEventLoop | None
) -> None:
    owner = future.get_loop()
    if owner is not current:
        with contextlib.suppress(RuntimeError):  # Its loop has been closed.
            owner.call_soon_threadsafe(_resolve, future, answer, owner)
    elif not future.done():
        future.set_result(answer)


def abandon() -> None:
    """Fails the calls that other threads still wait for when their script has ended."""
    with _lock:
        while _waiting:
            call, future = _waiting.popitem()
            text = "the script ended before this call was answered"
            _resolve(future, (call, "ToolError", text, None, ()), None)
