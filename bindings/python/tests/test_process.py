import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from toolcell import blocking


def test_the_blocking_api_releases_the_gil_and_takes_both_kinds_of_handler():
    called = threading.Event()

    async def tell() -> None:
        called.set()

    with blocking.Runtime() as runtime, ThreadPoolExecutor() as pool:
        runner = runtime.runner([tell])
        result = pool.submit(runner.exec, "await tell()\nwhile True: pass")
        called.wait()
        runner.abort("from another thread")
        assert result.result().outcome == "aborted"
        with runtime.code_execution([called.is_set]).turn() as turn:
            assert turn.call({"code": "await is_set()"}).text == "'true'"


def test_ctrl_c_aborts_the_script_and_keeps_the_session(python):
    program = """
import os, signal
from toolcell.blocking import Runtime
signal.signal(signal.SIGINT, signal.default_int_handler)
def press(): os.kill(os.getpid(), signal.SIGINT)
runner = Runtime().runner([press])
runner.exec('x = 1')
try: runner.exec('x = 2; await press()\\nwhile True: pass')
except KeyboardInterrupt: print(runner.busy, runner.exec('x').value)"""
    assert python("-c", program) == "False 1\n"


def test_a_fork_of_the_host_needs_its_own_runtime_and_leaves_the_parents_alone(python):
    program = """
import os, sys
from toolcell.blocking import Runtime
runner = Runtime().runner()
runner.exec('x = 1')
if not os.fork():
    try: runner.exec('x')
    except RuntimeError as error: print(error, Runtime().runner().exec('2').value)
    sys.exit()
os.wait()
print(runner.exec('x').value)"""
    assert python("-W", "ignore", "-c", program).endswith("make a new one after a fork 2\n1\n")


EXITS = """
import asyncio, sys, threading, toolcell, toolcell.blocking
begun, way = threading.Event(), int(sys.argv[1])
def stuck(pids):
    print(*pids); begun.set(); threading.Event().wait()
async def quick(): return ''
schema = {'properties': {'pids': {}}}
tools = [toolcell.Tool(tool.__name__, '', schema, tool) for tool in (stuck, quick)]
script = '''import asyncio, os
child = os.posix_spawnp('sleep', ['sleep', '100'], os.environ, setsid=True)
asyncio.ensure_future(stuck([os.getpid(), os.getppid(), child]))
while True: print(await quick())'''
async def main():
    global held
    held = asyncio.ensure_future(toolcell.Runtime().runner(tools).exec(script)) if way < 2 else \\
        await toolcell.Runtime().code_execution(tools).call({'code': script, 'background': True})
    await asyncio.to_thread(begun.wait)
    if way == 1: sys.exit()
if way < 3: asyncio.run(main())
else:
    runner = toolcell.blocking.Runtime().runner(tools)
    run = lambda: runner.exec(script, on_output=lambda *_: 0)
    threading.Thread(target=run, daemon=True).start()
    begun.wait()
"""


def test_exiting_with_scripts_running_neither_crashes_nor_hangs_nor_leaves_anything(
    python, is_alive, tmp_path
):
    def attempt(run):
        pids = python("-c", EXITS, str(run % 4)).split()
        assert len(pids) == 3 and not any(map(is_alive, pids))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(attempt, range(200)))
    assert not list((tmp_path / "tmp").iterdir())


def test_the_package_installs_the_command(python, root):
    command = Path(sys.executable).with_name("toolcell")
    arguments = "run", "--config", root / "examples/mcp.json", root / "examples/overdue.py"
    assert python(*arguments, executable=command).startswith("5,000 invoices")


def test_the_host_exits_cleanly_while_a_listener_is_at_work(python):
    program = """
import threading, time
from toolcell.blocking import Runtime
def listen(event):
    begun.set()
    while True: time.sleep(0)
begun = threading.Event()
tool = Runtime().code_execution(on_event=listen)
threading.Thread(target=tool.call, args=[{'code': '1'}], daemon=True).start()
begun.wait()
print('done')"""
    assert python("-c", program) == "done\n"
