"""Gives each event loop its mailbox and handlers, and serves the scripts that outlast their loop.

A host may have one `asyncio.run` for each call. A script that goes on past `wait_ms`, or in the
background, still calls tools after that loop has ended. Its mailbox then moves to the package's
own loop, which runs in a thread.
"""

from __future__ import annotations

import asyncio
import functools
import os
import threading
import weakref

from . import _native, _tools
from ._handlers import Handlers

#: How long a loop that is told to stop waits for a handler that such a script has called.
_GRACE_SECONDS = 10
_CLEAN_UP_SECONDS = 0.05

_by_loop: dict[asyncio.AbstractEventLoop, LoopHandlers] = {}
_own: list[asyncio.AbstractEventLoop] = []
_lock = threading.RLock()


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _own.clear()


os.register_at_fork(after_in_child=_forget_after_fork)


def own_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if not _own:
            loop = asyncio.new_event_loop()
            handlers_of(loop)
            threading.Thread(target=loop.run_forever, name="toolcell-loop", daemon=True).start()
            _own.append(loop)
        return _own[0]


def handlers_of(loop: asyncio.AbstractEventLoop) -> LoopHandlers:
    return _by_loop.get(loop) or _by_loop.setdefault(loop, LoopHandlers(loop))


class LoopHandlers(Handlers):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.native = _native.Mailbox()
        super().__init__(loop, self.native)
        self.first_loop, self.process = loop, os.getpid()
        #: The requests that have their reply, and whose scripts go on.
        self.outlasting: set[object] = set()
        #: While the loop is stopping, events stay in the mailbox, as they could start work on it.
        self.is_paused = False
        self.resuming: asyncio.TimerHandle | None = None
        self.waited_for: weakref.WeakSet[asyncio.Task[None]] = weakref.WeakSet()
        reader = functools.partial(self.read)
        loop.add_reader(self.native.fileno(), reader)
        # A loop lets go of its readers when it is closed, and gives no other sign of that.
        self.on_close = weakref.finalize(reader, self.move)
        self.on_close.atexit = False

    def read(self) -> None:
        if self.is_paused:
            return self.native.ignore()
        for request, (method, arguments) in self.native.take():
            getattr(request, method)(*arguments)
        if self.loop is not self.first_loop and not self.native.has_listeners():
            self.loop.remove_reader(self.native.fileno())

    def resume(self) -> None:
        if self.is_paused:
            self.is_paused = False
            self.read()

    def begin_outlasting(self, request: object) -> None:
        if self.loop is self.first_loop:
            self.outlasting.add(request)
            # asyncio has no hook for the end of a run, so the loop's `stop` is wrapped meanwhile.
            vars(self.loop)["stop"] = self.stop_loop

    def end_outlasting(self, request: object) -> None:
        if self.outlasting == {request} and self.loop is self.first_loop:
            vars(self.first_loop).pop("stop", None)
        self.outlasting.discard(request)

    def stop_loop(self) -> None:
        """Lets the handlers that are under way finish first, as no call can be made twice."""
        loop, begun = self.first_loop, set(self.tasks.values()) - set(self.waited_for)
        self.waited_for.update(begun)
        self.is_paused = True
        if self.resuming:
            self.resuming.cancel()

        def stop(_: object = None) -> None:
            # The loop may run again, but `asyncio.run` also runs it for a moment to clean up.
            self.resuming = loop.call_later(_CLEAN_UP_SECONDS, self.resume)
            type(loop).stop(loop)

        if begun and loop.is_running():
            finished = asyncio.wait(begun, timeout=_GRACE_SECONDS)
            loop.create_task(finished).add_done_callback(stop)
        else:
            stop()

    def move(self) -> None:
        """Leaves a loop that will not run again, and fails the calls that are still on it."""
        loop = self.first_loop
        if self.process != os.getpid() or _by_loop.get(loop) is not self:
            return
        del _by_loop[loop]
        self.on_close.detach()
        vars(loop).pop("stop", None)
        if not loop.is_closed():
            loop.remove_reader(self.native.fileno())
        if self.resuming:
            self.resuming.cancel()
        for number in list(self.tasks):
            self.cancel(number)
            del self.tasks[number]
            self.native.answer(number, *_tools.unanswered("the host's event loop ended"))
        if self.native.has_listeners():
            self.loop = own = own_loop()
            own.call_soon_threadsafe(own.add_reader, self.native.fileno(), self.read)
            own.call_soon_threadsafe(self.resume)
