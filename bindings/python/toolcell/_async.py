"""The API for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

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

T = TypeVar("T")


class Stoppable(asyncio.Future[T]):
    """A future whose `cancel` stops its work at once, and not a turn of the loop later."""

    work: Any = None

    def cancel(self, msg: object = None) -> bool:
        if self.work and not self.done():
            self.work.cancel()
        return super().cancel(msg)


class Begun(Coroutine[Any, Any, T]):
    """A coroutine whose work has begun already. A task can take it, and cancel it unstarted."""

    def __init__(self, future: asyncio.Future[T]) -> None:
        self._future = future
        self._steps = future.__await__()

    def __await__(self) -> Generator[Any, None, T]:
        return self._future.__await__()

    def send(self, value: None) -> Any:
        return self._steps.send(value)

    def throw(self, *error: Any) -> Any:
        self.close()
        return self._steps.throw(*error)

    def close(self) -> None:
        self._future.cancel()


class _OnLoop(Waiter):
    def handlers(self) -> _loops.LoopHandlers:
        try:
            return _loops.handlers_of(asyncio.get_running_loop())
        except RuntimeError:
            raise RuntimeError(
                "no event loop is running: call this in an async function, or use toolcell.blocking"
            ) from None

    def wait(self, request: Request, submit: Callable[..., Any], *arguments: object) -> Any:
        request.handlers = handlers = self.handlers()
        handlers.resume()
        future: Stoppable[Any] = Stoppable(loop=handlers.loop)
        request.outcome = future
        future.work = submit((handlers.native, request), *arguments)
        return Begun(future)


class AsyncWith:
    """Lets `async with` do what `with` does."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self: Any, *_: object) -> None:
        self.__exit__()


class Runner(BaseRunner, AsyncWith):
    """One agent's interpreter and workspace. It runs one script at a time, and variables last."""

    def exec(
        self, code: str, *, time_limit: float | None = None, on_output: OnOutput | None = None
    ) -> Coroutine[Any, Any, ExecResult]:
        """Starts a script at once. Every ending is a result, and cancelling the await aborts it.

        `on_output` gets "stdout" or "stderr", and the text, as it comes.
        """
        return self._exec(code, time_limit, on_output)  # type: ignore[no-any-return]


class Turn(BaseTurn, AsyncWith):
    """One turn of the model. Leaving it aborts the script that it waits on."""

    async def call(self, model_input: ModelInput) -> Reply:
        """As `CodeExecution.call`. Once the turn has ended, it is refused."""
        reply: Reply = await self._tool._call(model_input, self._native)
        return reply


class CodeExecution(BaseCodeExecution, AsyncWith):
    """One agent's tool. Give the model its `definition`, and pass the model's input to `call`."""

    async def call(self, model_input: ModelInput) -> Reply:
        """Takes an object or its JSON text. Cancelling the await aborts the script."""
        reply: Reply = await self._call(model_input, None)
        return reply

    def turn(self) -> Turn:
        return Turn(self)


class Runtime(BaseRuntime[Runner, CodeExecution]):
    """Settings, one warm Python process and a few spare interpreters. It serves many runners."""

    _waiter = _OnLoop()
    _runner = Runner
    _code_execution = CodeExecution

    async def start(self) -> None:
        """Starts Python now and not at the first script. Raises RuntimeError if that fails."""
        await self._do(self._engine.start)

    async def close(self) -> None:
        """Ends every script and server, and removes the temporary workspaces."""
        await self._do(self._engine.close)

    async def mcp_servers(self, config: AnyPath, *, deny: Sequence[str] = ()) -> McpServers:
        """Starts the servers of an MCP configuration, outside the sandbox, and waits for them."""
        return started_servers(*await self._do(self._engine.servers, config, deny))

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
