"""The Ray actor that holds one node's runtime. It passes a script's events on as they are."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Any

from . import _native, _settings
from ._settings import AnyPath, Settings

#: The name of a method of `Request`, and its arguments.
Event = tuple[str, tuple[Any, ...]]


class Node:
    def __init__(self, settings: Settings) -> None:
        self.engine = _native.Engine(_settings.encode(settings))
        self.toolset = functools.lru_cache(32)(lambda tools: _native.Toolset(tools, []))
        self.runners: dict[str, _native.Runner] = {}
        self.scripts: dict[str, tuple[_native.Mailbox, _native.Runner]] = {}
        #: Each runner's last script, and the event with its result.
        self.endings: dict[str, tuple[str, asyncio.Future[Event]]] = {}

    async def open(self, key: str, label: str, workspace: AnyPath | None) -> None:
        if key not in self.runners:
            self.runners[key] = self.engine.runner(label, workspace)

    async def exec(
        self, key: str, script: str, code: str, tools: str, time_limit: float | None, streams: bool
    ) -> AsyncIterator[list[Event]]:
        """The first batch is empty, and says that the script can be aborted."""
        runner, mailbox = self.runners[key], _native.Mailbox()
        loop, batches = asyncio.get_running_loop(), asyncio.Queue[list[Event]]()
        toolset = self.toolset(tools)
        self.engine.exec((mailbox, None), runner, toolset, code, time_limit, streams)
        ending = loop.create_future()
        self.scripts[script], self.endings[key] = (mailbox, runner), (script, ending)

        def read() -> None:
            events = [event for _, event in mailbox.take()]
            batches.put_nowait(events)
            for event in events:
                if event[0] in ("on_result", "on_failed"):
                    del self.scripts[script]
                    ending.set_result(event)
            if not mailbox.has_listeners():
                loop.remove_reader(mailbox.fileno())

        loop.add_reader(mailbox.fileno(), read)
        yield []
        while not (ending.done() and batches.empty()):
            yield [
                (method, arguments)
                for method, arguments in await batches.get()
                if method != "on_call" or mailbox.release(arguments[0])
            ]

    async def recover(self, key: str, script: str, reason: str) -> Event | None:
        """Aborts a script whose events no longer arrive. Returns its last, if it was begun."""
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
