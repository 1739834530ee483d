"""The listeners for requests. `src/mailbox.rs` says which `on_` method each event calls."""

from __future__ import annotations

import asyncio
import contextvars
import json
from collections.abc import Awaitable, Callable
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

from . import _threads
from ._handlers import Handlers, log
from ._loops import LoopHandlers
from ._tools import Toolset
from ._values import Event, Wake, read_reply, read_result

OnWake = Callable[[Wake], Awaitable[str | None] | str | None]
OnEvent = Callable[[Event], object]
OnOutput = Callable[[str, str], object]


def _tell(context: contextvars.Context, hook: Any, *news: object) -> None:
    try:
        context.run(hook, *news)
    except Exception:
        log.exception("a listener failed")


class Request:
    """Passes a result to a future. Whoever submits the request sets these two attributes."""

    outcome: asyncio.Future[Any] | futures.Future[Any]
    handlers: Handlers

    def on_done(self, result: object) -> None:
        if not self.outcome.done():  # It may have been cancelled.
            self.outcome.set_result(result)

    def on_failed(self, error: Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)

    def on_released(self) -> None:
        pass


class Script(Request):
    """A request whose script calls the host's tools, in the context of whoever made the request."""

    def __init__(self, owner: object, tools: Toolset, output_hook: OnOutput | None = None) -> None:
        self.owner = owner  # Collecting the runner or the agent would abort the script.
        self.tools = tools
        self.output_hook = output_hook
        self.context = contextvars.copy_context()

    def on_result(self, fields: tuple[Any, ...]) -> None:
        self.on_done(read_result(fields))

    def on_call(self, number: int, name: str, arguments: str) -> None:
        self.handlers.call(self.context, self.tools, number, name, arguments)

    def on_cancel(self, number: int) -> None:
        self.handlers.cancel(number)
        _threads.withdraw(self.tools.threads, (self.handlers, number))

    def on_output(self, number: int, stream: str, text: str) -> None:
        self.handlers.mailbox.answer(number, "")
        _tell(self.context, self.output_hook, stream, text)


@dataclass
class Hooks:
    """An agent's callbacks, which run in the context that the agent was made in."""

    on_wake: OnWake | None
    on_event: OnEvent | None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)


class ModelCall(Script):
    """A call of `code_execution`. Its script, and the agent's others, can outlast its reply."""

    handlers: LoopHandlers

    def __init__(self, owner: object, tools: Toolset, hooks: Hooks, is_busy: Callable[[], bool]):
        super().__init__(owner, tools)
        self.hooks = hooks
        self.is_busy = is_busy

    def on_reply(self, fields: tuple[Any, ...]) -> None:
        if self.is_busy():
            self.handlers.begin_outlasting(self)
        self.on_done(read_reply(fields))

    def on_released(self) -> None:
        self.handlers.end_outlasting(self)

    def on_progress(self, event: str) -> None:
        _tell(self.hooks.context, self.hooks.on_event, Event(**json.loads(event)))

    def on_wake(self, number: int, wake: str) -> None:
        assert self.hooks.on_wake
        steps = self.handlers.wake(number, self.hooks.on_wake, wake)
        self.handlers.spawn(self.hooks.context, number, steps)
