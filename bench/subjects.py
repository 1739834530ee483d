"""The Python package, the gateway and the peers, behind one interface."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import toolcell
from rows import Row

BENCH = Path(__file__).parent
COMMAND = BENCH.parent / "target/release/toolcell"
INVOICES = [{"id": n, "customer": n % 200, "amount": n % 97} for n in range(5000)]
PAGES = [json.dumps(INVOICES[first : first + 100]) for first in range(0, 5000, 100)]
Abort = Callable[[], Awaitable[object]]


async def echo(i: int) -> str:
    return str(i)


async def large() -> str:
    return "x" * (8 << 20)


async def page(number: int) -> str:
    return PAGES[number]


class Subject:
    def __init__(self, row: Row) -> None:
        self.row = row
        self.stack = contextlib.AsyncExitStack()

    async def open(self) -> None:
        """The least that a host does before it asks for a session."""

    async def warm(self) -> None:
        """What else it would do ahead of time."""

    async def session(self) -> Any:
        """It lasts until `end` or `close`."""

    async def end(self, session: Any) -> None:
        pass

    async def run(self, session: Any, code: str) -> str:
        """Returns the output, and raises if the script fails."""
        raise NotImplementedError

    async def spin(self, session: Any, code: str) -> Abort:
        """Returns once the script spins."""
        raise NotImplementedError

    async def close(self) -> None:
        await self.stack.aclose()


class Package(Subject):
    spinning = asyncio.Event()
    tools: list[toolcell.Tool]

    async def open(self) -> None:
        self.runtime = toolcell.Runtime(
            python=self.row.python, rollback=self.row.rollback, preload=self.row.preload
        )
        self.stack.push_async_callback(self.runtime.close)

    async def warm(self) -> None:
        async def spinning() -> None:
            self.spinning.set()

        functions: dict[str, Any] = {f"echo{n}": echo for n in range(self.row.tools)}
        functions |= {"large": large, "page": page, "spinning": spinning}
        Package.tools = [
            toolcell.Tool.from_function(f, name=f"b--{n}") for n, f in functions.items()
        ]
        await self.runtime.start()

    async def session(self) -> Any:
        runner = self.runtime.runner(self.tools)
        return self.stack.enter_context(runner) if self.row.kind == "held" else runner

    async def end(self, session: Any) -> None:
        session.dispose()

    async def run(self, session: toolcell.Runner, code: str) -> str:
        result = await session.exec(code)
        assert result.return_code == 0, result
        return result.stdout

    async def spin(self, session: toolcell.Runner, code: str) -> Abort:
        self.spinning.clear()
        result = session.exec(code)
        await self.spinning.wait()

        async def abort() -> None:
            session.abort()
            await result

        return abort


class Gateway(Subject):
    """`toolcell serve` on stdio, in front of `server.py`. This client adds next to nothing."""

    async def open(self) -> None:
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.mark, self.numbers = folder / "spinning", itertools.count()
        arguments = ["-S", str(BENCH / "server.py"), str(self.row.tools), str(self.mark)]
        servers = {"b": {"command": sys.executable, "args": arguments}}
        (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        options = [f"--preload={module}" for module in self.row.preload]
        options += [f"--python={self.row.python}", f"--config={folder}/mcp.json", "--allow=*"]
        options += [] if self.row.rollback else ["--no-rollback"]
        options += [f"--workspace={folder}/workspace"] if "line" in self.row.code else []
        process = subprocess.Popen(
            [COMMAND, "serve", *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.process: Any = self.stack.enter_context(process)
        client = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.receive(self.send("initialize", protocolVersion="2025-11-25", **client))
        self.send("notifications/initialized")

    def send(self, method: str, **params: object) -> int:
        number = next(self.numbers)
        message: dict[str, object] = {"jsonrpc": "2.0", "method": method, "params": params}
        message |= {} if method.startswith("notifications/") else {"id": number}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return number

    def receive(self, number: int) -> Any:
        while (message := json.loads(self.process.stdout.readline())).get("id") != number:
            pass
        return message["result"]

    def call(self, session: str, code: str) -> int:
        return self.send(
            "tools/call", name="code_execution", arguments={"code": code, "session": session}
        )

    async def warm(self) -> None:
        await self.run("default", "await b__echo0(i=0)")

    async def session(self) -> Any:
        return str(next(self.numbers))

    async def run(self, session: str, code: str) -> str:
        result = self.receive(self.call(session, code))
        assert not result.get("isError"), result
        return str(result["content"][0]["text"])

    async def spin(self, session: str, code: str) -> Abort:
        self.mark.unlink(missing_ok=True)
        number = self.call(session, code)
        while not self.mark.exists():
            time.sleep(0.001)

        async def abort() -> None:
            self.send("notifications/cancelled", requestId=number)

        return abort


class Monty(Subject):
    async def open(self) -> None:
        from pydantic_monty import AsyncMonty, CollectString

        self.collector = CollectString
        self.pool = await self.stack.enter_async_context(AsyncMonty(max_processes=102))

    async def session(self) -> Any:
        stack = contextlib.AsyncExitStack()
        self.stack.push_async_callback(stack.aclose)
        return stack, await stack.enter_async_context(
            self.pool.checkout(limits={"max_suspensions": 10**9})
        )

    async def end(self, session: Any) -> None:
        await session[0].aclose()

    async def run(self, session: Any, code: str) -> str:
        printed, tools = self.collector(), {"b__echo0": echo, "b__large": large, "b__page": page}
        await session[1].feed_run(code, external_lookup=tools, print_callback=printed)
        return printed.output


class Ipykernel(Subject):
    async def session(self) -> Any:
        from jupyter_client.manager import KernelManager

        folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        manager = KernelManager(transport="ipc", ip=f"{folder}/kernel")
        manager.start_kernel(stderr=subprocess.DEVNULL)
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(60)
        self.stack.push_async_callback(self.end, (manager, client))
        return manager, client

    async def end(self, session: Any) -> None:
        if session[0].has_kernel:
            session[1].stop_channels()
            session[0].shutdown_kernel(now=True)

    async def run(self, session: Any, code: str) -> str:
        printed: list[str] = []
        reply = session[1].execute_interactive(
            code, output_hook=lambda message: printed.append(message["content"].get("text", ""))
        )
        assert reply["content"]["status"] == "ok", reply
        return "".join(printed)

    async def spin(self, session: Any, code: str) -> Abort:
        manager, client = session
        client.execute(
            code.replace("await b__spinning()", "print(flush=True)"), stop_on_error=False
        )
        while client.get_iopub_msg()["msg_type"] != "stream":
            pass

        async def abort() -> None:
            manager.interrupt_kernel()
            client.get_shell_msg()

        return abort


class ForkAlone(Subject):
    """The host of `forks.py`."""

    async def session(self) -> Any:
        command = [
            sys.executable,
            str(BENCH / "forks.py"),
            str(self.row.rollback),
            *self.row.preload,
        ]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        await self.run(self.stack.enter_context(process), "pass")
        return process

    async def run(self, session: Any, code: str) -> str:
        print(json.dumps(code), file=session.stdin, flush=True)
        printed = "".join(itertools.takewhile(".\n".__ne__, session.stdout))
        assert session.poll() is None
        return printed


class Fresh(Subject):
    """A new `python3` for each script. The cold start's peer imports what any runner needs."""

    async def run(self, session: None, code: str) -> str:
        code = f"import asyncio, json\n{code}" if self.row.kind == "cold" else code
        return subprocess.check_output([sys.executable, "-c", code], text=True)
