"""What the asyncio API and the blocking one share. They differ only in how they wait."""

from __future__ import annotations

import atexit
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from . import _native as lib
from . import _settings
from ._handlers import log
from ._loops import LoopHandlers
from ._requests import Hooks, ModelCall, OnEvent, OnOutput, OnWake, Request, Script
from ._settings import AnyPath, Settings
from ._tools import Catalog, McpServers, ToolLike, Toolset
from ._values import WorkspaceFile

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

ModelInput = Mapping[str, object] | str


class Workspace:
    """The scripts' working directory. These methods never follow a link that a script made."""

    def __init__(self, native: Any) -> None:
        self._native: lib.Workspace = native

    @property
    def path(self) -> Path:
        return self._native.path()

    def __fspath__(self) -> str:
        return str(self.path)

    def write(self, path: AnyPath, data: bytes | str) -> None:
        """Makes any missing folders above the file. Text is written as UTF-8."""
        self._native.write(path, data.encode() if isinstance(data, str) else data)

    def read(self, path: AnyPath) -> bytes:
        return self._native.read(path)

    def list(self) -> list[WorkspaceFile]:
        """The regular files at any depth."""
        return [WorkspaceFile(*file) for file in self._native.list()]


class Waiter:
    """Submits a request, and returns its result or something to await."""

    def handlers(self) -> LoopHandlers:
        raise NotImplementedError

    def wait(self, request: Request, submit: Callable[..., lib.Work], *arguments: object) -> Any:
        raise NotImplementedError


class BaseSession:
    """A runner or a `code_execution` tool. Leaving its `with`, or collecting it, disposes of it."""

    _native: lib.Runner | lib.Agent

    @property
    def busy(self) -> bool:
        """Whether a script is running."""
        return self._native.busy()

    @property
    def workspace(self) -> Workspace:
        """The scripts' working directory. A temporary one is removed at `dispose`."""
        return Workspace(self._native.workspace())

    def dispose(self) -> None:
        """Stops its scripts, ends its interpreters, and refuses all later work."""
        self._native.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dispose()


class BaseRunner(BaseSession):
    _native: lib.Runner

    def __init__(self, native: lib.Runner, tools: Toolset, runtime: BaseRuntime[Any, Any]):
        self._native = native
        self._tools = tools
        self._runtime = runtime

    def abort(self, reason: str = "no reason was given") -> None:
        """Settles the running script at once. None of its calls is dispatched afterwards."""
        self._native.abort(reason)

    def _exec(self, code: str, time_limit: float | None, on_output: OnOutput | None) -> Any:
        runtime, tools = self._runtime, self._tools
        arguments = self._native, tools.catalog.native, code, time_limit, on_output is not None
        request = Script(self, tools, on_output)
        return runtime._waiter.wait(request, runtime._engine.exec, *arguments)


class BaseCodeExecution(BaseSession):
    _native: lib.Agent

    def __init__(
        self, native: lib.Agent, tools: Toolset, runtime: BaseRuntime[Any, Any], hooks: Hooks
    ):
        self._native = native
        self._tools = tools
        self._runtime = runtime
        self._hooks = hooks
        self._handlers: LoopHandlers | None = None

    @property
    def definition(self) -> dict[str, Any]:
        """The `name`, `description` and `input_schema` to give the model."""
        definition: dict[str, Any] = json.loads(self._native.definition())
        return definition

    def _call(self, model_input: ModelInput, turn: lib.Turn | None) -> Any:
        waiter = self._runtime._waiter
        last, self._handlers = self._handlers, waiter.handlers()
        is_elsewhere = last is not self._handlers
        if last and is_elsewhere and last.outlasting and not last.first_loop.is_running():
            last.move()  # The host has left that loop without closing it.
        if not isinstance(model_input, str):
            model_input = json.dumps(model_input, default=dict)
        request = ModelCall(self, self._tools, self._hooks, self._native.busy)
        return waiter.wait(request, self._runtime._engine.call, self._native, turn, model_input)


class BaseTurn:
    def __init__(self, tool: BaseCodeExecution) -> None:
        self._tool = tool
        self._native = tool._native.turn()

    def end(self) -> None:
        """Aborts the script that it waits on, and refuses later calls."""
        self._native.end()

    def reset(self) -> None:
        """Aborts the script that it waits on, and lets the turn run again."""
        self._native.reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


R = TypeVar("R", bound=BaseRunner)
C = TypeVar("C", bound=BaseCodeExecution)
atexit.register(lib.close_all)


class BaseRuntime(Generic[R, C]):
    _waiter: ClassVar[Waiter]
    _runner: type[R]
    _code_execution: type[C]

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._engine = lib.Engine(_settings.encode(settings))
        self._catalogs = functools.lru_cache(32)(Catalog)

    def runner(
        self, tools: Iterable[ToolLike] = (), *, label: str = "", workspace: AnyPath | None = None
    ) -> R:
        """One agent's interpreter, with a new temporary workspace unless one is named."""
        toolset = Toolset(tools, self._catalogs)
        return self._runner(self._engine.runner(label, workspace), toolset, self)

    def code_execution(
        self,
        tools: Iterable[ToolLike] = (),
        *,
        on_wake: OnWake | None = None,
        on_event: OnEvent | None = None,
        default_wait: float | None = None,
        label: str = "",
        workspace: AnyPath | None = None,
    ) -> C:
        """One agent's `code_execution` tool. `on_wake` refuses a wake by returning a text."""
        toolset, wants = Toolset(tools, self._catalogs), (on_wake is not None, on_event is not None)
        native = self._engine.agent(toolset.catalog.native, label, workspace, default_wait, *wants)
        return self._code_execution(native, toolset, self, Hooks(on_wake, on_event))

    def _do(self, submit: Callable[..., lib.Work], *arguments: object) -> Any:
        return self._waiter.wait(Request(), submit, *arguments)


def started_servers(native: lib.Servers, failures: Sequence[tuple[str, str]]) -> McpServers:
    for name, cause in failures:
        log.warning("MCP server %r failed: %s", name, cause)
    return McpServers(native, dict(failures))
