"""The Ray actor that holds one node's runtime. It passes a script's messages on as they are."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Any

from . import _dispatcher, _native, _settings
from ._settings import AnyPath, Settings


class Node:
    def __init__(self, settings: Settings) -> None:
        self.engine = _native.Engine(_settings.encode(settings))
        self.toolset = functools.lru_cache(32)(lambda tools: _native.Toolset(tools, []))
        self.runners: dict[str, _native.Runner] = {}
        self.scripts: dict[str, tuple[_native.Mailbox, _native.Runner]] = {}
        #: Each runner's last script, and the message with its result.
        self.endings: dict[str, tuple[str, asyncio.Future[_dispatcher.Message]]] = {}

    async def open(self, key: str, label: str, workspace: AnyPath | None) -> None:
        if key not in self.runners:
            self.runners[key] = _native.Runner(self.engine, label, workspace)

    async def exec(
        self, key: str, script: str, code: str, tools: str, time_limit: float | None, streams: bool
    ) -> AsyncIterator[list[_dispatcher.Message]]:
        """The first batch is empty, and says that the script can be aborted."""
        runner, mailbox = self.runners[key], _native.Mailbox()
        loop, batches = asyncio.get_running_loop(), asyncio.Queue[list[_dispatcher.Message]]()
        runner.exec(code, self.toolset(tools), time_limit, streams, mailbox, 0)
        ending = loop.create_future()
        self.scripts[script], self.endings[key] = (mailbox, runner), (script, ending)

        def read() -> None:
            batches.put_nowait(messages := mailbox.read())
            for message in messages:
                if message[0] == "done":
                    loop.remove_reader(mailbox.fileno())
                    del self.scripts[script]
                    ending.set_result(message)

        loop.add_reader(mailbox.fileno(), read)
        yield []
        while not (ending.done() and batches.empty()):
            yield [m for m in await batches.get() if m[0] != "call" or mailbox.release(m[2])]

    async def recover(self, key: str, script: str, reason: str) -> _dispatcher.Message | None:
        """Aborts a script whose messages no longer arrive. Returns its last, if it was begun."""
        await self.abort(script, reason)
        last, ending = self.endings.get(key, ("", None))
        return await ending if ending and last == script else None

    async def answer(self, script: str, number: int, *answer: Any) -> None:
        if script in self.scripts:
            self.scripts[script][0].answer(number, *answer)

    async def abort(self, script: str, reason: str) -> None:
        if script in self.scripts:
            self.scripts[script][1].abort(reason)

    async def dispose(self, key: str) -> None:
        self.endings.pop(key, None)
        if runner := self.runners.pop(key, None):
            runner.dispose()

    async def use_workspace(self, key: str, method: str, *arguments: object) -> object:
        return await asyncio.to_thread(getattr(self.runners[key].workspace(), method), *arguments)

    async def close(self) -> None:
        _native.close_all()
