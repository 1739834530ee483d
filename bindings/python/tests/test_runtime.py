import asyncio
import gc
import json
import math
import sys
import weakref

import pytest
import toolcell


async def test_scripts_run_on_the_hosts_interpreter_with_a_workspace_and_streamed_output(runtime):
    streamed = []
    async with runtime.runner() as runner:
        runner.workspace.write("in/a.txt", "né")
        script = """import os, sys, pydantic
for byte in open('in/a.txt', 'rb').read(): os.write(1, bytes([byte])); await search_tools()
open('out', 'w').write(sys.executable)"""
        await runner.exec(script, on_output=lambda *piece: streamed.append(piece))
        assert runner.workspace.read("out").decode() == sys.executable
        assert runner.workspace.list()[0] == toolcell.WorkspaceFile("in/a.txt", 3)
        with pytest.raises(FileNotFoundError):
            runner.workspace.read("none")
    assert "".join(text for stream, text in streamed if stream == "stdout") == "né"
    assert (await runner.exec("1")).stderr.startswith("code_execution runner disposed")


async def test_a_result_lists_what_a_rollback_has_closed(runtime):
    runner = runtime.runner()
    assert (await runner.exec("import os; out = open('rows', 'wb', 0)")).missing == []
    result = await runner.exec("out.write(b'x'); os._exit(1)")
    assert (result.state, result.missing) == ("rolled_back", ["rows"])


async def test_exec_claims_at_once_and_an_abort_cancels_async_handlers(runtime, hanging):
    runner = runtime.runner([hanging.hang])
    await runner.exec("x = 1")
    first = runner.exec("x = 2; await hang()")
    assert runner.busy and (await runner.exec("1")).outcome == "not_run"
    await hanging.called.wait()
    runner.abort("turn ended")
    second = runner.exec("x", time_limit=math.inf)
    result = await first
    assert (result.outcome, result.state, result.calls[0].status) == (
        "aborted",
        "rolled_back",
        "unknown",
    )
    assert (await second).value == "1"
    await hanging.cancelled.wait()


@pytest.mark.parametrize("has_begun", [False, True])
async def test_cancelling_the_await_aborts_the_script(runtime, hanging, has_begun):
    runner = runtime.runner([hanging.hang])
    task = asyncio.create_task(runner.exec("x = 1; await hang()"))
    if has_begun:
        await hanging.called.wait()
    task.cancel()
    assert not (has_begun and runner.busy)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await runner.exec("'x' in dir()")).value == "False"


async def test_calls_that_are_queued_for_the_loop_at_an_abort_are_not_dispatched(runtime):
    reached = []

    async def stop() -> None:
        reached.append(1)
        while not runner.workspace.list():
            pass
        runner.abort("stop")

    runner = runtime.runner([stop])
    script = """import asyncio
calls = asyncio.gather(*[stop() for n in range(20)])
await search_tools(); await search_tools()  # The second is sent after the calls.
open('sent', 'w').close(); await calls"""
    result = await runner.exec(script)
    assert reached == [1] and [call.status for call in result.calls[1:]] == ["unsent"] * 19


async def test_wrong_settings_and_failed_starts_name_their_cause():
    for settings, cause in [
        ({"time_limit": "30s"}, "time_limit: invalid type"),
        ({"memory_limit": -1}, "memory_limit: -1 is not a size"),
        ({"preload": "pandas"}, "preload: .*expected a sequence"),
        ({"process_limit": 0}, "process_limit: it must be at least 1"),
        ({"timeout": 1}, "timeout: there is no such setting"),
    ]:
        with pytest.raises(ValueError, match=cause):
            toolcell.Runtime(**settings)
    with pytest.raises(RuntimeError, match="it is missing"):
        await toolcell.Runtime(python="/missing").start()


def test_every_documented_setting_is_taken():
    examples = {bool: True, int: 5000, float: math.inf}
    for name, kind in toolcell.Settings.__annotations__.items():
        given = {"python": "python3", "env": {}}.get(
            name, [] if "Sequence" in str(kind) else "1MiB"
        )
        assert toolcell.Runtime(**{name: examples.get(kind, given)})


async def test_code_execution_has_turns_wakes_and_events(runtime, hanging, gif):
    wakes, events = asyncio.Queue(), []

    async def on_wake(wake):
        wakes.put_nowait(wake)
        return "not now" if wake.payload == 2 else None

    tool = runtime.code_execution([hanging.hang], on_wake=on_wake, on_event=events.append)
    assert tool.definition["description"].endswith("\nhang()")
    async with tool.turn() as turn:
        pending = asyncio.create_task(turn.call({"code": "await hang()"}))
        await hanging.called.wait()
    assert "its turn ended" in (await pending).text and (await turn.call({"code": "1"})).is_error
    assert [(event.kind, event.id) for event in events[1:3]] == [
        ("tool:started", "py-1.1"),
        ("tool:failed", "py-1.1"),
    ]

    reply = await tool.call(json.dumps({"code": f"display({gif}); open('a', 'w').close()"}))
    assert reply.images == reply.result.images and reply.images[0].base64.startswith("R0lGOD")
    assert reply.files == [toolcell.WorkspaceFile("a", 0)]
    await tool.call({"code": "await wake_agent(2)", "background": True})
    assert (await wakes.get()).line == 1 and "RuntimeError: not now" in (await wakes.get()).text


async def test_a_cancelled_call_is_reported_in_the_next_reply(runtime, hanging):
    tool = runtime.code_execution([hanging.hang])
    pending = asyncio.create_task(tool.call({"code": "await hang()"}))
    await hanging.called.wait()
    pending.cancel()
    assert "may have taken effect: hang({})" in (await tool.call({"code": "1"})).text


def test_a_runtime_serves_one_loop_after_another():
    async def double(n: int):
        return n * 2

    tool = toolcell.Runtime().code_execution([double])
    asyncio.run(tool.call({"code": "x = await double(2)"}))
    assert asyncio.run(tool.call({"code": "await double(int(x))"})).text == "'8'"


async def test_a_disposed_tool_lets_go_of_its_listeners_after_the_last_event(runtime, hanging):
    class Owner:
        def hear(self, event):
            kinds.append(event.kind)

    kinds, owner = [], Owner()
    owner.tool = runtime.code_execution([hanging.hang], on_event=owner.hear)
    await owner.tool.call({"code": "await hang()", "background": True})
    await hanging.called.wait()
    owner.tool.dispose()
    owner = weakref.ref(owner)
    while owner():
        await asyncio.sleep(0.005)
        gc.collect()
    assert kinds[-1] == "tool:completed"


async def test_a_library_that_one_session_imports_is_soon_warm_for_the_next(runtime):
    script = """import sys
executed = []
sys.addaudithook(lambda event, _: event == 'exec' and executed.append(event))
import numpy
len(executed) < 10"""
    assert (await runtime.runner().exec(script)).value == "False"
    while (await runtime.runner().exec(script)).value != "True":
        await asyncio.sleep(0.2)
