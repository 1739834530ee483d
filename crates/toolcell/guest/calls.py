"""Tool calls in flight, from any loop in any thread.

There is no reader thread, which would add a hop to every call and rule out a rollback copy. Each
loop with a call watches the channel, and whichever reads an answer hands it to its owner.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import weakref
from asyncio import AbstractEventLoop, Future, get_running_loop
from asyncio.selector_events import BaseSelectorEventLoop
from collections import OrderedDict
from collections.abc import Awaitable
from json import loads
from time import perf_counter
from typing import Any

from . import arguments, script, threads, wire
from .tools import Media, ToolError, ToolResult

_Answer = tuple[int, bytearray, list[bytearray] | None]
_REQUEST_LIMIT = 1 << 20
_SPIN_SECONDS = 400e-6 if len(os.sched_getaffinity(0)) > 1 else 0
_LEFT_BEHIND = (
    "the script that began this thread's work has ended, so it can no longer call tools. "
    "Start a new thread, or submit the work to its pool again."
)

_lock = _thread.RLock()
last_number = 0
# How many of the next calls sleep at once, and how many did after the last failure.
_sleeps = _penalty = 0
_waiting: dict[int, Future[_Answer]] = {}
# Calls past the limits wait here, so that the host holds a bounded amount.
_queued: OrderedDict[int, tuple[int, bytes]] = OrderedDict()
# The size of each call that the host has. It answers each once, even a cancelled one.
_sent: dict[int, int] = {}
_sent_bytes = 0
_parts: dict[int, list[bytearray]] = {}
_watching: weakref.WeakSet[AbstractEventLoop] = weakref.WeakSet()


def call(name: str, values: dict[str, Any]) -> Awaitable[ToolResult]:
    payload = b"%b\0%b" % (name.encode(), arguments.encode(values))
    if len(payload) > script.argument_limit:
        raise ValueError(
            f"the arguments for {name} are {len(payload)} bytes, over the limit of "
            f"{script.argument_limit} (--argument-limit)"
        )
    return _exchange(wire.CALL, payload)


def request(name: str, value: object) -> Awaitable[ToolResult]:
    """Asks something of the runtime itself."""
    payload = arguments.encode({name: value})
    if len(payload) > _REQUEST_LIMIT:
        raise ValueError(f"{len(payload)} bytes are over the limit of 1 MiB: put them in a file")
    return _exchange(wire.REQUEST, payload)


def tell(kind: int, payload: bytes) -> None:
    """Sends a frame that has no answer."""
    with _lock:
        if not script.running or threads.is_left_behind() or os.getpid() != wire.owner:
            raise RuntimeError("only a running script can do this, and not from a child process")
        wire.send(kind, 0, payload)


async def _exchange(kind: int, payload: bytes) -> ToolResult:
    global last_number
    if os.getpid() != wire.owner:
        raise ToolError("a child process cannot call tools: call them in the script itself")
    loop: Any = get_running_loop()
    future: Future[_Answer] = Future(loop=loop)
    number = -1
    try:
        with _lock:
            number = last_number = (last_number + 1) & 0xFFFFFFFF
            if not script.running or threads.is_left_behind():
                raise ToolError(_LEFT_BEHIND)
            _waiting[number] = future
            _queued[number] = kind, payload
            _send_queued()
        del payload
        if loop not in _watching:
            _watching.add(loop)
            with _lock:
                loop.add_reader(wire.CHANNEL, _read, loop)
                os.set_blocking(wire.CHANNEL, True)  # uvloop makes what it watches non-blocking.
        if isinstance(loop, BaseSelectorEventLoop):
            _wait_in_place(loop, future)
        kind, text, parts = await future
    except BaseException:
        _cancel(number)
        raise

    decoded = text.decode()
    text.clear()  # The copy below can then reuse its memory.
    result = ToolResult(decoded)
    for part in parts or ():
        mime_type, _, data = part.partition(b"\0")
        if mime_type:
            result._media += (Media(mime_type.decode(), bytes(data)),)
        else:
            result.structured = loads(data)
    if kind == wire.REPLY:
        return result
    if kind == wire.TIMEOUT:
        raise TimeoutError(str(result))
    error = ToolError(str(result))
    error.result, result.is_error = result, True
    raise error


def _wait_in_place(loop: Any, future: Future[_Answer]) -> None:
    """Saves two turns of a loop that has nothing else to do, and stops as soon as it has."""
    # Falling asleep and being woken takes longer than a tool in the host's own process does.
    # Where staying awake fails, as with a slow tool or a busy machine, it is tried ever less often.
    global _sleeps, _penalty
    began = perf_counter()
    while not (future.done() or loop._ready or loop._scheduled or loop._task_factory):
        if _sleeps or perf_counter() - began > _SPIN_SECONDS:
            events = loop._selector.select()
            if len(events) != 1 or events[0][0].fd != wire.CHANNEL:
                return
        else:
            os.sched_yield()  # The host's thread may be waiting for this very processor.
        _read(loop)
    if _sleeps:
        _sleeps -= 1
    else:
        has_failed = perf_counter() - began > _SPIN_SECONDS
        _sleeps = _penalty = min(2 * _penalty + 1, 255) if has_failed else 0


def _read(loop: AbstractEventLoop) -> None:
    global _sent_bytes
    with _lock:
        if not script.running or os.getpid() != wire.owner:  # What comes is not for this loop.
            _watching.discard(loop)
            loop.remove_reader(wire.CHANNEL)
            return
        wire.read_available()
        while received := wire.take():
            kind, number, payload = received
            if number not in _sent:
                continue
            if kind == wire.PART:
                _parts.setdefault(number, []).append(payload)
                continue
            _sent_bytes -= _sent.pop(number)
            answer = kind, payload, _parts.pop(number, None)
            if future := _waiting.pop(number, None):
                _resolve(future, answer, loop)
        _send_queued()


def _send_queued() -> None:
    global _sent_bytes
    frames = []
    while _queued and len(_sent) < script.call_limit:
        number, (kind, payload) = next(iter(_queued.items()))
        if _sent_bytes + len(payload) > script.argument_budget:
            break
        del _queued[number]
        _sent[number] = len(payload)
        _sent_bytes += len(payload)
        frames.append(wire.frame(kind, number, payload))
    if frames:
        wire.write(b"".join(frames))


def _resolve(future: Future[_Answer], answer: _Answer, current: AbstractEventLoop | None) -> None:
    owner = future.get_loop()
    if owner is not current:
        with contextlib.suppress(RuntimeError):  # Its loop has been closed.
            owner.call_soon_threadsafe(_resolve, future, answer, owner)
    elif not future.done():
        future.set_result(answer)


def _cancel(number: int) -> None:
    with _lock:
        if _waiting.pop(number, None) and not _queued.pop(number, None):
            wire.send(wire.CANCEL, number)


def abandon() -> None:
    """Fails the calls that other threads still wait for when their script ends."""
    global _sent_bytes
    with _lock:
        for future in _waiting.values():
            text = bytearray(b"the script ended before this call was answered")
            _resolve(future, (wire.TOOL_ERROR, text, None), None)
        _waiting.clear()
        _queued.clear()
        _sent.clear()
        _sent_bytes = 0
        _parts.clear()
