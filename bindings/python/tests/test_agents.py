"""Agents in a long-lived service: collected, served on any loop, and kept apart."""

import asyncio
import functools
import gc
import threading
import time
import weakref

import pytest
import toolcell
import uvloop
from toolcell import _loops, blocking


class Agent:
    def look(self, n: int) -> int:
        return n + self.offset

    async def fetch(self, n: int) -> int:
        return n + self.offset

    def hear(self, news):
        pass


def tools_of(agent, kind):
    def closure(n: int):
        return agent.look(n)

    def default(n: int, agent=agent):
        return agent.look(n)

    return {
        "default": default,
        "method": agent.look,
        "async method": agent.fetch,
        "closure": closure,
        "partial": functools.partial(Agent.look, agent),
        "from_function": toolcell.Tool.from_function(agent.look),
        "schema": toolcell.Tool("look", "", {"properties": {"n": {}}}, agent.look),
    }[kind]


@pytest.mark.filterwarnings("ignore:Default value")
@pytest.mark.parametrize(
    "kind", ["method", "async method", "closure", "default", "partial", "from_function", "schema"]
)
async def test_an_agent_whose_tools_and_hooks_refer_to_it_is_collected(runtime, is_alive, kind):
    for offset in 1, 2:
        agent = Agent()
        agent.offset, tools = offset, [tools_of(agent, kind)]
        agent.tool = runtime.code_execution(tools, on_event=agent.hear, on_wake=agent.hear)
        code = "import os; print(os.getpid(), await [*tools.values()][0](10))"
        pid, answer = (await agent.tool.call({"code": code})).text.split()
        assert answer == str(10 + offset)
        agent, tools = weakref.ref(agent), None
        while agent() or is_alive(pid):
            await asyncio.sleep(0.005)
            gc.collect()


async def test_an_agent_that_nothing_holds_lasts_while_its_background_script_does(runtime):
    woken, go = asyncio.Queue(), asyncio.Event()
    tool = runtime.code_execution([go.wait], on_wake=woken.put_nowait)
    await tool.call({"code": "await wait(); await wake_agent(7); 1 / 0", "background": True})
    del tool
    gc.collect()
    go.set()
    assert (await woken.get()).payload == 7 and "ZeroDivisionError" in (await woken.get()).text


def run_and_close(coroutine):
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()


def run_and_leave(coroutine):
    return asyncio.new_event_loop().run_until_complete(coroutine)


@pytest.mark.parametrize("run", [asyncio.run, run_and_close, run_and_leave])
def test_a_script_that_outlasts_its_event_loop_still_reaches_its_tools(run):
    async def double(n: int):
        return n * 2

    def triple(n: int):
        return n * 3

    tool = toolcell.Runtime().code_execution([double, triple])
    code = """import os, time
while not os.path.exists('.go'): time.sleep(0.002)
print(await double(2), await triple(2))"""
    assert run(tool.call({"code": code, "wait_ms": 1})).result is None
    tool.workspace.write(".go", "")
    assert run(tool.call({"script_id": "py-1", "wait_ms": 60_000})).text.endswith("]\n4 6")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run, run_and_close])
def test_calls_wakes_and_events_go_on_between_runs_and_one_under_way_is_not_cut_off(run):
    begun, woken, events = threading.Event(), threading.Event(), []

    async def slow(n: int):
        begun.set()
        return (await asyncio.gather(asyncio.sleep(0.05, n)))[0]

    async def start():
        code = "await wake_agent([int(await slow(n)) for n in range(4)])"
        await tool.call({"code": code, "background": True})
        await asyncio.to_thread(begun.wait)

    def on_wake(wake):
        events.append(wake.payload)
        woken.set()

    tool = toolcell.Runtime().code_execution([slow], on_wake=on_wake, on_event=events.append)
    run(start())
    assert woken.wait(60) and [0, 1, 2, 3] in events and len(events) >= 10


def test_a_loop_that_runs_again_keeps_its_scripts_and_gets_no_task_of_the_package():
    async def where():
        return asyncio.get_running_loop() is loop

    async def start():
        code = "while not __import__('os').path.exists('.go'): pass\nprint(await where())"
        await tool.call({"code": code, "wait_ms": 1})
        return len(asyncio.all_tasks())

    tool, loop = toolcell.Runtime().code_execution([where]), asyncio.new_event_loop()
    assert loop.run_until_complete(start()) == 1
    tool.workspace.write(".go", "")
    assert loop.run_until_complete(tool.call({"script_id": "py-1"})).text.endswith("]\ntrue")
    loop.close()


def test_a_handler_that_outlasts_its_loops_grace_fails_its_call(monkeypatch, hanging):
    async def start():
        await tool.call({"code": "await hang()", "wait_ms": 1})
        await hanging.called.wait()

    monkeypatch.setattr(_loops, "_GRACE_SECONDS", 0.01)
    tool = toolcell.Runtime().code_execution([hanging.hang])
    asyncio.run(start())
    assert "ToolError" in asyncio.run(tool.call({"script_id": "py-1"})).text
    assert hanging.cancelled.is_set()


def test_one_agents_stuck_handlers_leave_threads_for_another():
    release, stuck, together = threading.Event(), [], threading.Barrier(20, timeout=60)

    def stick():
        stuck.append(1)
        release.wait()

    def meet():
        together.wait()

    with blocking.Runtime(call_limit=400) as runtime:
        greedy = runtime.code_execution([stick])
        gather = "import asyncio; len(await asyncio.gather(*({}() for _ in range({}))))"
        greedy.call({"code": gather.format("stick", 400), "wait_ms": 1})
        try:
            while len(stuck) < 256:
                time.sleep(0.005)
            assert runtime.runner([meet]).exec(gather.format("meet", 20)).value == "20"
            assert len(stuck) == 256
        finally:
            release.set()
        assert greedy.call({"script_id": "py-1"}).result.value == "400"
