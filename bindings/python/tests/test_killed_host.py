"""What a host that is killed leaves behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

HOST = """
import os, sys, time, toolcell.blocking
runtime = toolcell.blocking.Runtime(keep_workspaces=sys.argv[1] == 'keep', spares=0)
if sys.argv[2:]: runtime.mcp_servers(sys.argv[2])
unused, tool = runtime.runner(), runtime.code_execution()
print(tool.call({'code': '''import os, subprocess
for folder in 'closed', os.environ['TMPDIR'] + '/closed':
    os.makedirs(folder + '/inner'); open(folder + '/inner/file', 'w').close()
    os.chmod(folder + '/inner', 0o500); os.chmod(folder, 0)
os.chmod('closed', 0o500)
print(os.getppid(), os.getpid(), subprocess.Popen(['sleep', '100'], start_new_session=True).pid)'''
}).result.stdout, end='', flush=True)
tool.call({'code': 'while True: pass', 'wait_ms': 1})
if sys.argv[2:] and not os.fork():
    print('forked', flush=True)
    sys.stdin.read()
    os._exit(0)
time.sleep(100)"""

# It outlasts the end of its input, and has a child.
SERVER = 'sleep 100 & echo $$ $! >"$0"; "$@"; wait'


def eventually(holds):
    while not holds():
        time.sleep(0.005)


@pytest.fixture
def host(tmp_path):
    (tmp := tmp_path / "tmp").mkdir(exist_ok=True)
    started = []

    def start(*arguments):
        process = subprocess.Popen(
            [sys.executable, "-W", "ignore", "-c", HOST, *arguments],
            env={"PATH": os.environ["PATH"], "TMPDIR": str(tmp)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process, [int(pid) for pid in process.stdout.readline().split()]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_all_ends_with_the_host_though_a_fork_of_it_lives_on(host, is_alive, root, tmp_path):
    arguments = ["-c", SERVER, str(tmp_path / "pids"), sys.executable]
    arguments.append(str(root / "examples/shop_server.py"))
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {"s": {"command": "sh", "args": arguments}}}))
    process, pids = host("remove", config)
    assert process.stdout.readline() == "forked\n"
    pids += (tmp_path / "pids").read_text().split()
    assert len(pids) == 5 and all(map(is_alive, pids))
    process.kill()
    eventually(lambda: not any(map(is_alive, pids)))
    assert not list((tmp_path / "tmp").iterdir())


def test_the_next_runtime_sweeps_only_what_dead_hosts_left(host, is_alive, python, tmp_path):
    tmp = tmp_path / "tmp"
    for name in "toolcell-0123456789", "toolcell-workspace-0123456789":
        (tmp / name).mkdir(0o700)
    host("remove")
    others = set(tmp.iterdir())
    for mode in "remove", "keep":
        # As when a whole container is killed: the template has no chance to clean up.
        process, pids = host(mode)
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: ") T " in Path(f"/proc/{process.pid}/stat").read_text())  # noqa: B023
        children = Path(f"/proc/{pids[0]}/task/{pids[0]}/children").read_text().split()
        for pid in pids[0], pids[2], *map(int, children), process.pid:
            os.kill(pid, signal.SIGKILL)
        process.wait()
        assert set(tmp.iterdir()) > others
    python("-c", "import toolcell.blocking\nwith toolcell.blocking.Runtime(): pass")
    [kept] = set(tmp.iterdir()) - others
    assert (kept / "closed/inner/file").exists() and all(each.exists() for each in others)
