"""Starts `toolcell serve`, for the official SDKs to talk to."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

ROOT = Path(__file__).parents[4]
COMMAND = str(ROOT / "target/debug/toolcell")
TOKEN = "a-decoy-token-for-tests"


class Desk:
    """A folder with a configuration. Its server `s` logs what it receives."""

    def __init__(self, path):
        self.path = path
        self.token = TOKEN
        self.root = ROOT
        (path / "tmp").mkdir()
        self.env = {**os.environ, "TMPDIR": str(path / "tmp"), "TOOLCELL_TOKEN": TOKEN}
        self.env["XDG_CACHE_HOME"] = str(path / "cache")
        server = str(ROOT / "crates/toolcell-mcp/tests/fixtures/server.py")
        log = {"LOG": str(path / "log")}
        self.servers = {"s": {"command": sys.executable, "args": [server, "old"], "env": log}}

    def add_published_servers(self):
        node, repo = ROOT / "target/env/node/node_modules/.bin", self.path / "repo"
        repo.mkdir()
        (repo / "notes.txt").write_text("alpha\nbeta\n")
        git = ["git", "-C", repo, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        for arguments in ["init", "-q"], ["add", "."], ["commit", "-qm", "Add the notes"]:
            subprocess.run(git + arguments, check=True)
        memory = {"MEMORY_FILE_PATH": str(self.path / "memory.jsonl")}
        self.servers = {
            "files": {"command": str(node / "mcp-server-filesystem"), "args": [str(repo)]},
            "git": {"command": str(ROOT / "target/env/venv/bin/mcp-server-git")},
            "memory": {"command": str(node / "mcp-server-memory"), "env": memory},
        }
        return repo

    def command(self, *options):
        config = self.path / "servers.json"
        config.write_text(json.dumps({"mcpServers": self.servers}))
        return [COMMAND, "serve", "--python", sys.executable, "--config", str(config), *options]

    def received(self):
        """The tools that `s` was asked to call."""
        messages = map(json.loads, (self.path / "log").read_text().splitlines())
        return [m["params"]["name"] for m in messages if m.get("method") == "tools/call"]

    @contextlib.contextmanager
    def listening(self, *options, wrapper=()):
        command = [*wrapper, *self.command("--http", "0", *options)]
        with subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, text=True) as process:
            try:
                self.process = process
                yield process.stderr.readline().split()[-1]
            finally:
                process.terminate()

    @contextlib.asynccontextmanager
    async def client(self, transport, era, *options, **settings):
        async with contextlib.AsyncExitStack() as stack:
            if transport == "stdio":
                command, *args = self.command(*options)
                server = StdioServerParameters(command=command, args=args, env=self.env)
            else:
                url = stack.enter_context(self.listening(*options))
                http = httpx2.AsyncClient(
                    headers={"Authorization": f"Bearer {TOKEN}"}, timeout=90, trust_env=False
                )
                await stack.enter_async_context(http)
                server = streamable_http_client(url, http_client=http)
            client = await stack.enter_async_context(Client(server, mode=era, **settings))
            yield Model(client)

    @staticmethod
    async def eventually(holds):
        while not holds():
            await asyncio.sleep(0.005)

    @staticmethod
    def is_alive(pid):
        with contextlib.suppress(OSError):
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        return False


class Model:
    """Calls code_execution, and passes on the session that it was given."""

    def __init__(self, client):
        self.client = client
        self.session = None

    async def call(self, progress_callback=None, **arguments):
        arguments = {"session": self.session, **arguments}
        self.result = await self.client.call_tool(
            "code_execution", arguments, progress_callback=progress_callback
        )
        assert self.result.structured_content is None
        text, _, handle = self.result.content[0].text.partition('\n[Your session is "')
        self.session = handle.partition('"')[0] or self.session
        return text


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(params=["legacy", "2026-07-28"])
def era(request):
    return request.param


@pytest.fixture(params=["stdio", "http"])
def connect(request, desk, era):
    return lambda *options, **settings: desk.client(request.param, era, *options, **settings)
