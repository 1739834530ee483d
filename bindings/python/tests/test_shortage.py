"""Hosts that run short of descriptors or of disk."""

import subprocess
import sys


def test_near_the_limit_on_open_files_new_sessions_are_refused_and_old_ones_go_on(python):
    program = """
import resource
from toolcell.blocking import Runtime
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
runtime = Runtime()
runners = [runtime.runner() for _ in range(40)]
results = [runner.exec('x = 1') for runner in runners]
print(runners[0].exec('import os; os.abort()').state, runners[0].exec('x').value)
print(results[-1].stderr)"""
    output = python("-c", program)
    assert output.startswith("rolled_back 1\n") and "limit of 256 open files" in output


def test_a_burst_of_new_sessions_leaves_the_reserve_and_each_refusal_names_the_limit(python):
    program = """
import asyncio, os, resource, toolcell
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
async def main():
    async with toolcell.Runtime() as runtime:
        runners = [runtime.runner() for _ in range(250)]
        results = await asyncio.gather(*(each.exec('x = 1') for each in runners))
        begun = [each for each, result in zip(runners, results) if not result.stderr]
        assert all('limit of 1024 open files' in each.stderr for each in results if each.stderr)
        states = {(await each.exec('import os; os._exit(1)')).state for each in begun}
        print(100 < len(begun) < 250, len(os.listdir('/proc/self/fd')) < 1000, states)
asyncio.run(main())"""
    assert python("-c", program) == "True True {'rolled_back'}\n"


def test_limits_hold_while_the_host_has_no_descriptor_left(python):
    program = """
import contextlib, os, resource
from toolcell.blocking import Runtime
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
def exhaust():
    with contextlib.suppress(OSError):
        while True: held.append(os.dup(0))
with Runtime(memory_limit='100MiB', time_limit=30, spares=0) as runtime:
    runner, held = runtime.runner([exhaust]), []
    runner.exec('import os, time; x = 1')
    print(runner.exec('await exhaust(); time.sleep(0.1)').return_code)
    for grow in 'big = b"x" * (300 << 20)', 'big = os.fork() or b"x" * (300 << 20)':
        while held: os.close(held.pop())
        runner.exec('pass')
        result = runner.exec(f'await exhaust(); {grow}; time.sleep(60)')
        print('memory limit' in result.stderr, result.state, runner.exec('x').value)
    while held: os.close(held.pop())"""
    assert python("-c", program) == "0\n" + "True rolled_back 1\n" * 2


def test_a_full_disk_is_reported_also_where_python_swallows_the_error(tmp_path):
    program = """
from toolcell.blocking import Runtime
runner = Runtime(spares=0).runner()
for file, size in ("open('a', 'w')", 65536), ("open('b', 'w')", 1), ("(c := open('c', 'w'))", 1):
    result = runner.exec(f"{file}.write('x' * {size})")
    print(result.return_code, 'disk is full' in result.stderr, 'No space left' in result.stderr)"""
    mount = 'mount -t tmpfs -o size=64k small "$0" && TMPDIR="$0" exec "$@"'
    command = "unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path, sys.executable
    output = subprocess.run([*command, "-c", program], capture_output=True, text=True, check=True)
    assert output.stdout.splitlines() == ["0 True False", "0 True False", "1 True True"]
