"""Runs the host's tool handlers, on an event loop or on threads, and passes their answers on."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import logging
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, Protocol

from . import _threads, _tools
from ._values import Wake

log = logging.getLogger("toolcell")


class Mailbox(Protocol):
    def release(self, number: int, /) -> bool: ...
    def answer(self, number: int, /, *answer: Any) -> None: ...


class Handlers:
    """The handlers that run for one event loop. They answer to a mailbox from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop, mailbox: Any) -> None:
        self.loop = loop
        self.mailbox: Mailbox = mailbox
        self.tasks: dict[int, asyncio.Task[None]] = {}

    def call(
        self, context: Context, tools: _tools.Toolset, number: int, name: str, arguments: str
    ) -> None:
        handler, is_async = tools.handler(name)
        if is_async:
            return self.spawn(context, number, self.finish(number, handler, arguments))
        work = functools.partial(context.copy().run, self.work, context, number, handler, arguments)
        try:
            _threads.submit(tools.threads, (self, number), work)
        except RuntimeError as error:  # No thread could be started.
            self.fail(number, error)

    def cancel(self, number: int) -> None:
        if (task := self.tasks.get(number)) and not task.get_loop().is_closed():
            # A task that is cancelled before its first step would skip its `finally`.
            task.get_loop().call_soon_threadsafe(task.cancel)

    def spawn(self, context: Context, number: int, steps: Coroutine[Any, Any, None]) -> None:
        if asyncio._get_running_loop() is not self.loop:
            self.loop.call_soon_threadsafe(self.spawn, context, number, steps)
            return
        self.tasks[number] = context.run(self.loop.create_task, steps)

    async def finish(self, number: int, handler: Callable[[str], Any], arguments: str) -> None:
        try:
            if self.mailbox.release(number):
                self.mailbox.answer(number, *_tools.answer(await handler(arguments)))
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            self.fail(number, error)
        finally:
            self.tasks.pop(number, None)

    def work(self, context: Context, number: int, handler: Callable[[str], Any], text: str) -> None:
        try:
            if not self.mailbox.release(number):
                return
            value = handler(text)
            if inspect.isawaitable(value):  # Such as from a lambda, or through a decorator.
                self.spawn(context, number, self.finish(number, lambda _: value, text))
            else:
                self.mailbox.answer(number, *_tools.answer(value))
        except BaseException as error:
            self.fail(number, error)

    async def wake(self, number: int, hook: Callable[[Wake], Any], wake: str) -> None:
        try:
            refusal = hook(Wake(**json.loads(wake)))
            if inspect.isawaitable(refusal):
                refusal = await refusal
            status = "failed" if isinstance(refusal, str) else "ok"
            self.mailbox.answer(number, str(refusal), status)
        except Exception as error:
            self.fail(number, error)
        finally:
            self.tasks.pop(number, None)

    def fail(self, number: int, error: BaseException) -> None:
        log.debug("a handler failed", exc_info=error)
        self.mailbox.answer(number, *_tools.failure(error))
