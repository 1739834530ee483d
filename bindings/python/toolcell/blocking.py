"""The API for programs without asyncio. Ctrl-C aborts the script that is being waited for.

Async handlers and listeners run on an event loop in a thread of this package's own.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from . import _loops
from ._base import (
    BaseCodeExecution,
    BaseRunner,
    BaseRuntime,
    BaseTurn,
    ModelInput,
    Waiter,
    started_servers,
)
from ._requests import OnOutput, Request
from ._settings import AnyPath
from ._tools import McpServers
from ._values import ExecResult, Reply

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["CodeExecution", "Runner", "Runtime", "Turn"]


class _OnThread(Waiter):
    def handlers(self) -> _loops.LoopHandlers:
        loop = _loops.own_loop()
        if loop is asyncio._get_running_loop():
            raise RuntimeError("a listener cannot wait: hand its news to a queue or a thread")
        return _loops.handlers_of(loop)

    def wait(self, request: Request, submit: Callable[..., Any], *arguments: object) -> Any:
        request.handlers = handlers = self.handlers()
        future: Future[Any] = Future()
        request.outcome, work = future, None
        try:
            work = submit((handlers.native, request), *arguments)
            return future.result()
        except BaseException:
            if work:
                work.cancel()
            raise


class Runner(BaseRunner):
    """As `toolcell.Runner`. Another thread may call `abort`."""

    def exec(
        self, code: str, *, time_limit: float | None = None, on_output: OnOutput | None = None
    ) -> ExecResult:
        result: ExecResult = self._exec(code, time_limit, on_output)
        return result


class Turn(BaseTurn):
    """As `toolcell.Turn`."""

    def call(self, model_input: ModelInput) -> Reply:
        reply: Reply = self._tool._call(model_input, self._native)
        return reply


class CodeExecution(BaseCodeExecution):
    """As `toolcell.CodeExecution`."""

    def call(self, model_input: ModelInput) -> Reply:
        reply: Reply = self._call(model_input, None)
        return reply

    def turn(self) -> Turn:
        return Turn(self)


class Runtime(BaseRuntime[Runner, CodeExecution]):
    """As `toolcell.Runtime`."""

    _waiter = _OnThread()
    _runner = Runner
    _code_execution = CodeExecution

    def start(self) -> None:
        self._do(self._engine.start)

    def close(self) -> None:
        self._do(self._engine.close)

    def mcp_servers(self, config: AnyPath, *, deny: Sequence[str] = ()) -> McpServers:
        return started_servers(*self._do(self._engine.servers, config, deny))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
