"""Runners on a Ray cluster, with one actor on each node that holds a runtime.

Scripts and workspaces are on the nodes. Tools run here, in the process that gave them.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import threading
import uuid
import weakref
from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from . import _native, _settings
from ._async import AsyncWith, Begun, Stoppable
from ._base import Workspace
from ._handlers import Handlers
from ._node import Event, Node
from ._requests import OnOutput, Script
from ._settings import AnyPath, Settings
from ._tools import Catalog, ToolLike, Toolset
from ._values import ExecResult, read_result

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Runner", "Runtime"]

_NODE_LOST = "python runtime exited unexpectedly (its node was lost)\nIts calls are not undone."
_LOST = "All variables and workspace files were lost with the node. Make them again.\n"


@ray.remote(num_cpus=0, scheduling_strategy="SPREAD")
def _pick_node() -> str:
    return ray.get_runtime_context().get_node_id()


class Runtime:
    """As `toolcell.Runtime`, on the cluster that `ray.init` has joined."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        _native.Engine(_settings.encode(settings))  # A wrong setting is found here, and at once.
        self._settings = settings
        self._catalogs = functools.lru_cache(32)(Catalog)
        self._nodes: dict[str, Any] = {}
        self._runners: weakref.WeakSet[Runner] = weakref.WeakSet()
        self._lock = threading.Lock()

    def runner(
        self, tools: Iterable[ToolLike] = (), *, label: str = "", workspace: AnyPath | None = None
    ) -> Runner:
        """Ray picks its node at its first use, and again if that node is lost."""
        toolset = Toolset(tools, self._catalogs)
        if toolset.catalog.servers:
            raise TypeError("a cluster's runners take functions and Tools, but not McpServers")
        runner = Runner(self, toolset, label, workspace)
        self._runners.add(runner)
        return runner

    async def close(self) -> None:
        for runner in list(self._runners):
            runner.dispose()
        nodes, self._nodes = self._nodes.values(), {}
        await asyncio.gather(*(node.close.remote() for node in nodes), return_exceptions=True)
        for node in nodes:
            ray.kill(node)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _place(self) -> Any:
        place = ray.get(_pick_node.remote())
        with self._lock:
            if place not in self._nodes:
                there = NodeAffinitySchedulingStrategy(place, soft=False)
                actor = ray.remote(Node).options(
                    num_cpus=0, max_concurrency=100_000, scheduling_strategy=there
                )
                self._nodes[place] = actor.remote(self._settings)
            return self._nodes[place]

    def _forget(self, lost: Any) -> None:
        with self._lock:
            self._nodes = {place: node for place, node in self._nodes.items() if node is not lost}


class _Script(Script):
    """One exec, and the mailbox that its handlers answer to."""

    def __init__(self, tools: Toolset, on_output: OnOutput | None) -> None:
        super().__init__(None, tools, on_output)
        self.key = uuid.uuid4().hex
        self.node: Any = None
        #: It is done once the script is stopped, and its result is the abort's reason.
        self.stop: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.outcome = self.result = asyncio.Future[ExecResult]()
        self.handlers = Handlers(self.stop.get_loop(), self)

    def receive(self, events: list[Event]) -> None:
        for method, arguments in events:
            getattr(self, method)(*arguments)

    def abort(self, reason: str) -> None:
        if not self.stop.done():
            self.stop.set_result(reason)
            for number in self.handlers.tasks:
                self.handlers.cancel(number)

    def cancel(self) -> None:
        self.abort("its result is no longer awaited")

    def release(self, number: int) -> bool:
        return not self.stop.done()

    def answer(self, number: int, *answer: Any) -> None:
        if not self.stop.done():
            self.node.answer.remote(self.key, number, *answer)


class Runner(AsyncWith):
    """As `toolcell.Runner`. Its workspace's methods wait for the node."""

    def __init__(self, runtime: Runtime, tools: Toolset, label: str, workspace: AnyPath | None):
        self._runtime = runtime
        self._tools = tools
        self._key = uuid.uuid4().hex
        self._place = label, workspace
        self._node: Any = None
        self._lock = threading.Lock()
        self._has_moved = self._is_disposed = False
        self._script: _Script | None = None
        self._last: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._script is not None and not self._script.stop.done()

    @property
    def workspace(self) -> Workspace:
        return Workspace(_Files(self))

    def exec(
        self, code: str, *, time_limit: float | None = None, on_output: OnOutput | None = None
    ) -> Coroutine[Any, Any, ExecResult]:
        outcome: Stoppable[ExecResult] = Stoppable(loop=asyncio.get_running_loop())
        if self._is_disposed:
            outcome.set_result(read_result(_native.disposed_result()))
        elif self.busy:
            outcome.set_result(read_result(_native.busy_result()))
        else:
            self._script = outcome.work = script = _Script(self._tools, on_output)
            request = code, self._tools.catalog.described, time_limit, on_output is not None
            run = self._settle(outcome, self._last, self._run(script, request), script)
            self._last = asyncio.ensure_future(run)
        return Begun(outcome)

    def abort(self, reason: str = "no reason was given") -> None:
        """No call is dispatched afterwards. The result comes when the node has answered."""
        if self._script:
            self._script.abort(reason)

    def dispose(self) -> None:
        self._is_disposed = True
        self.abort("disposed")
        if self._node and ray.is_initialized():
            self._node.dispose.remote(self._key)

    def __exit__(self, *_: object) -> None:
        self.dispose()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # Ray may be shutting down.
            self.dispose()

    def _connect(self) -> Any:
        """Blocks until a live node has this runner."""
        with self._lock:
            for is_last in False, False, True:
                if self._is_disposed:
                    raise RuntimeError(
                        read_result(_native.disposed_result()).stderr.splitlines()[0]
                    )
                node = self._node or self._runtime._place()
                try:
                    ray.get(node.open.remote(self._key, *self._place))
                except (RayActorError, ActorUnschedulableError):
                    self._leave(node)
                    if is_last:
                        raise
                else:
                    self._node = node
                    return node

    def _leave(self, node: Any) -> None:
        self._runtime._forget(node)
        self._has_moved |= self._node is not None
        self._node = None

    async def _settle(
        self,
        outcome: asyncio.Future[ExecResult],
        earlier: asyncio.Task[None] | None,
        run: Coroutine[Any, Any, ExecResult],
        script: _Script,
    ) -> None:
        if earlier and not earlier.done():  # Ray does not keep an async actor's calls in order.
            await earlier
        result = await run
        script.abort("it has ended")
        if self._is_disposed:
            disposed = read_result(_native.disposed_result())
            result = dataclasses.replace(disposed, stdout=result.stdout, calls=result.calls)
        elif self._has_moved:
            self._has_moved, result.state = False, "lost"
            result.stderr = "\n".join(filter(None, [result.stderr.rstrip("\n"), _LOST]))
        if not outcome.done():
            outcome.set_result(result)

    async def _run(self, script: _Script, request: tuple[object, ...]) -> ExecResult:
        connected = asyncio.ensure_future(asyncio.to_thread(self._connect))
        await asyncio.wait([connected, script.stop], return_when=asyncio.FIRST_COMPLETED)
        if script.stop.done():
            connected.cancel()
            return read_result(_native.aborted_result(script.stop.result()))
        if error := connected.exception():
            return _not_run(f"no node could take its runner: {_describe(error)}")
        node = script.node = connected.result()
        try:
            await self._follow(script, request)
        except Exception as error:
            # Only the node knows whether it is lost, and what has become of the script.
            script.abort(f"its messages could not be passed on ({_describe(error)})")
            try:
                ending = await node.recover.remote(self._key, script.key, script.stop.result())
            except RayError:
                self._leave(node)
                return ExecResult("", _NODE_LOST, 1, "crashed", True, "lost")
            if not ending:
                return _not_run(_describe(error))
            script.receive([ending])
        return script.result.result()

    async def _follow(self, script: _Script, request: tuple[object, ...]) -> None:
        node, result, is_sent = script.node, script.result, False
        async for batch in node.exec.remote(self._key, script.key, *request):
            script.receive(await batch)
            if not is_sent:
                is_sent = True
                script.stop.add_done_callback(
                    lambda stop: result.done() or node.abort.remote(script.key, stop.result())
                )
        result.result()  # It raises if the events have ended early.


def _not_run(cause: str) -> ExecResult:
    """For the failures that only a cluster has. The library words all other endings."""
    return ExecResult("", f"script not run: {cause}\n", 1, "not_run", True, "kept")


def _describe(error: BaseException) -> str:
    """Ray wraps what an actor raised, and adds its traceback."""
    cause = getattr(error, "cause", None)
    cause = cause if isinstance(cause, BaseException) else error
    return f"{type(cause).__name__}: {cause}"


class _Files:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def __getattr__(self, method: str) -> Callable[..., object]:
        node, key = self.runner._connect(), self.runner._key
        return lambda *arguments: ray.get(node.use_workspace.remote(key, method, *arguments))
