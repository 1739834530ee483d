"""Reads the library's messages on an event loop, and calls the host's handlers."""

from __future__ import annotations

import asyncio
import codecs
import contextvars
import functools
import inspect
import itertools
import json
import logging
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, Protocol

from . import _threads, _tools
from ._values import Event, Wake

Kind = Literal["done", "failed", "released", "call", "cancel", "wake", "event", "output"]
#: Its kind, ticket, number, name, text and blobs. The bridge's `mailbox.rs` describes them.
Message = tuple[Kind, int, int, str, str, list[bytes]]

OnWake = Callable[[Wake], Awaitable[str | None] | str | None]
OnEvent = Callable[[Event], object]
OnOutput = Callable[[str, str], object]

_log = logging.getLogger("toolcell")
_decoder = codecs.getincrementaldecoder("utf-8")


class Outcome(Protocol):
    """An asyncio future, or one of `concurrent.futures`."""

    def done(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...
    def set_exception(self, exception: BaseException, /) -> None: ...


class Ticket:
    """One request: where its result goes, and whom its script may call, in which context."""

    outcome: Outcome
    read: Callable[[str, list[bytes]], object]
    tools: _tools.Toolset
    on_wake: OnWake
    on_event: OnEvent
    on_output: OnOutput
    #: Whether a script is still running, for a request that can be answered before that ends.
    goes_on: Callable[[], bool] = bool
    #: The runner or the tool. Collecting it would abort the script, so the request holds it.
    owner: object

    def __init__(self, **fields: object) -> None:
        self.context = contextvars.copy_context()
        self.decoders: dict[str, codecs.IncrementalDecoder] = {}
        vars(self).update(fields)


class Mailbox(Protocol):
    def release(self, number: int, /) -> bool: ...
    def answer(self, number: int, /, *answer: Any) -> None: ...


class Handlers:
    """Runs handlers for one event loop, and answers to a mailbox from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop, mailbox: Mailbox) -> None:
        self.loop = loop
        self.mailbox = mailbox
        self.tasks: dict[int, asyncio.Task[None]] = {}

    def call(self, ticket: Ticket, number: int, name: str, arguments: str) -> None:
        handler, is_async = ticket.tools.handler(name)
        if is_async:
            return self.spawn(ticket, number, self.finish(number, handler, arguments))
        work = functools.partial(
            ticket.context.copy().run, self.work, ticket, number, handler, arguments
        )
        try:
            _threads.submit(ticket.tools.threads, (self, number), work)
        except RuntimeError as error:  # No thread could be started.
            self.fail(number, error)

    def cancel(self, number: int) -> None:
        if (task := self.tasks.get(number)) and not task.get_loop().is_closed():
            # A task that is cancelled before its first step would skip its `finally`.
            task.get_loop().call_soon_threadsafe(task.cancel)

    def spawn(self, ticket: Ticket, number: int, steps: Coroutine[Any, Any, None]) -> None:
        if asyncio._get_running_loop() is not self.loop:
            self.loop.call_soon_threadsafe(self.spawn, ticket, number, steps)
            return
        self.tasks[number] = ticket.context.run(self.loop.create_task, steps)

    async def finish(self, number: int, handler: Callable[[str], Any], arguments: str) -> None:
        try:
            if self.mailbox.release(number):
                self.mailbox.answer(number, *_tools.answer(await handler(arguments)))
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            self.fail(number, error)
        finally:
            self.tasks.pop(number, None)

    def work(self, ticket: Ticket, number: int, handler: Callable[[str], Any], text: str) -> None:
        try:
            if not self.mailbox.release(number):
                return
            value = handler(text)
            if inspect.isawaitable(value):  # Such as from a lambda, or through a decorator.
                self.spawn(ticket, number, self.finish(number, lambda _: value, text))
            else:
                self.mailbox.answer(number, *_tools.answer(value))
        except BaseException as error:
            self.fail(number, error)

    def fail(self, number: int, error: BaseException) -> None:
        _log.debug("a handler failed", exc_info=error)
        self.mailbox.answer(number, *_tools.failure(error))


class Dispatcher:
    """One mailbox's requests, on one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, mailbox: Any) -> None:
        self.mailbox: Mailbox = mailbox
        self.handlers = Handlers(loop, mailbox)
        self.tickets: dict[int, Callable[[], Ticket | None]] = {}
        self.numbers = itertools.count()

    def request(self, ticket: Ticket, send: Callable[..., Any], *arguments: object) -> Any:
        return self._enter(lambda: ticket, send, *arguments)

    def listen(self, hooks: Ticket, send: Callable[..., Any]) -> None:
        """Hooks often refer to their agent, which would never be collected if this held them."""
        self._enter(weakref.ref(hooks), send)

    def _enter(
        self, ticket: Callable[[], Ticket | None], send: Callable[..., Any], *arguments: object
    ) -> Any:
        number = next(self.numbers) & 0xFFFFFFFF
        self.tickets[number] = ticket
        try:
            return send(*arguments, self.mailbox, number)
        except Exception:
            self.tickets.pop(number, None)
            raise

    def receive(self, messages: list[Message]) -> None:
        for kind, ticket_number, number, name, text, blobs in messages:
            if kind == "released":
                self.tickets.pop(ticket_number, None)
            elif not (ticket := self.tickets[ticket_number]()):
                pass
            elif kind == "call":
                self.handlers.call(ticket, number, name, text)
            elif kind == "cancel":
                self.handlers.cancel(number)
                if tools := getattr(ticket, "tools", None):
                    _threads.withdraw(tools.threads, (self.handlers, number))
            else:
                try:
                    self.deliver(ticket, kind, number, name, text, blobs)
                except Exception:
                    _log.exception("a listener failed")

    def deliver(
        self, ticket: Ticket, kind: Kind, number: int, name: str, text: str, blobs: list[bytes]
    ) -> None:
        if kind == "wake":
            self.handlers.spawn(ticket, number, self.wake(ticket, number, text))
        elif kind == "event":
            ticket.context.run(ticket.on_event, Event(**json.loads(text)))
        elif kind == "output":
            self.mailbox.answer(number, "")
            if text := ticket.decoders.setdefault(name, _decoder("replace")).decode(blobs[0]):
                ticket.context.run(ticket.on_output, name, text)
        elif ticket.outcome.done():  # It was cancelled.
            pass
        elif kind == "done":
            ticket.outcome.set_result(ticket.read(text, blobs))
        else:
            ticket.outcome.set_exception(RuntimeError(text))

    async def wake(self, ticket: Ticket, number: int, text: str) -> None:
        try:
            refusal = ticket.on_wake(Wake(**json.loads(text)))
            if inspect.isawaitable(refusal):
                refusal = await refusal
            self.mailbox.answer(
                number, str(refusal), "failed" if isinstance(refusal, str) else "ok"
            )
        except Exception as error:
            self.handlers.fail(number, error)
        finally:
            self.handlers.tasks.pop(number, None)
