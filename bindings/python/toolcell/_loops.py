"""Gives each event loop its port, and serves the scripts that outlast their loop.

A host may have one `asyncio.run` for each call. A script that goes on past `wait_ms`, or in the
background, still calls tools after that loop has ended. Its port then moves to the package's own
loop, which runs in a thread.
"""

from __future__ import annotations

import asyncio
import functools
import os
import threading
import weakref
from typing import Any

from . import _native, _tools
from ._port import DONE, Message, Port

#: How long the end of `asyncio.run` waits for a handler that such a script has called.
_GRACE_SECONDS = 10

_ports: dict[asyncio.AbstractEventLoop, LoopPort] = {}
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
            port_of(loop)
            threading.Thread(target=loop.run_forever, name="toolcell-loop", daemon=True).start()
            _own.append(loop)
        return _own[0]


def port_of(loop: asyncio.AbstractEventLoop) -> LoopPort:
    return _ports.get(loop) or _ports.setdefault(loop, LoopPort(loop))


class LoopPort(Port):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.native = _native.Mailbox()
        super().__init__(loop, self.native)
        self.first_loop, self.process = loop, os.getpid()
        #: The requests that have their reply, and whose scripts go on.
        self.outlasting: set[int] = set()
        self.watch: asyncio.Task[Any] | None = None
        reader = functools.partial(self.read)
        loop.add_reader(self.native.fileno(), reader)
        # A loop lets go of its readers when it is closed, and gives no other sign of that.
        self.on_close = weakref.finalize(reader, self.abandon)
        self.on_close.atexit = False

    def read(self) -> None:
        messages = self.native.read()
        self.receive(messages)
        if not self.has_moved():
            self.note_outlasting(messages)
        elif not self.tickets:
            self.handlers.loop.remove_reader(self.native.fileno())

    def has_moved(self) -> bool:
        return self.handlers.loop is not self.first_loop

    def note_outlasting(self, messages: list[Message]) -> None:
        for kind, number, *_ in messages:
            ticket = self.tickets[number]() if number in self.tickets else None
            if ticket is None:
                self.outlasting.discard(number)
            elif kind == DONE and ticket.goes_on():
                self.outlasting.add(number)
        if self.outlasting and not self.watch and self.first_loop not in _own:
            # The first sign that `asyncio.run` is ending is that it cancels every task.
            self.watch = self.first_loop.create_task(asyncio.Event().wait(), name="toolcell")
            self.watch._log_destroy_pending = False  # type: ignore[attr-defined]
            self.handlers.on_task = self.spare
            for task in self.watch, *self.handlers.tasks.values():
                self.spare(task)
        elif self.watch and not self.outlasting:
            self.watch.cancel()
            self.watch = self.handlers.on_task = None

    def spare(self, task: asyncio.Task[Any]) -> None:
        """Lets a handler finish when `asyncio.run` ends, as its call cannot be made again."""
        held = weakref.ref(task)

        def cancel(*reason: Any, **named: Any) -> bool:
            task: Any = held()
            cancel_now = functools.partial(type(task).cancel, task, *reason, **named)
            # All others who cancel a task do so while its loop runs.
            if not self.first_loop.is_running():
                is_handler = task is not self.watch
                self.move()
                if is_handler:
                    self.first_loop.call_later(_GRACE_SECONDS, cancel_now)
                    return True
            return bool(cancel_now())

        task.cancel = cancel  # type: ignore[method-assign]

    def abandon(self) -> None:
        """Leaves a loop that will not run again, and fails the calls that were under way on it."""
        if self.process == os.getpid() and not self.has_moved():
            for number in list(self.handlers.tasks):
                self.handlers.cancel(number)
                self.handlers.tasks.pop(number, None)
                self.native.answer(number, *_tools.unanswered("the host's event loop ended"))
            self.move()

    def move(self) -> None:
        if self.process != os.getpid() or _ports.get(self.first_loop) is not self:
            return
        del _ports[self.first_loop]
        self.on_close.detach()
        if not self.first_loop.is_closed():
            self.first_loop.remove_reader(self.native.fileno())
        if self.tickets:
            self.handlers.loop, self.handlers.on_task = (own := own_loop()), None
            own.call_soon_threadsafe(own.add_reader, self.native.fileno(), self.read)
