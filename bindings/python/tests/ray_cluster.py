"""The body of test_ray.py. It must run in a network namespace of its own."""

import asyncio
import contextvars
import fcntl
import os
import socket
import struct
import tempfile
import unittest.mock

assert os.getpid() == 1, "run it through test_ray.py"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0"}
user = contextvars.ContextVar("user")


async def check(cluster, worker):
    import toolcell.ray

    called, cancelled = asyncio.Queue(), asyncio.Queue()

    def who(suffix: str) -> str:
        return user.get() + suffix

    async def hang() -> None:
        called.put_nowait(None)
        try:
            await asyncio.Future()
        finally:
            cancelled.put_nowait(None)

    user.set("a")
    async with toolcell.ray.Runtime(spares=0) as runtime:
        by_node = {}
        for _ in range(8):
            runner = runtime.runner([who, hang])
            result = await runner.exec("import os; x = await who('b'); os.getppid()")
            by_node.setdefault(result.value, []).append(runner)
        assert len(by_node) == 2, "each node has one runtime, and Ray uses both"

        runner.workspace.write("a", "text")
        output = []
        result = await runner.exec(
            "print(x, open('a').read())", on_output=lambda *o: output.append(o)
        )
        assert result.stdout == "ab text\n" and output == [("stdout", "ab text\n")]
        assert [file.path for file in runner.workspace.list()] == ["a"]

        first = runner.exec("x = None; await hang()")
        assert runner.busy and (await runner.exec("1")).outcome == "not_run"
        await called.get()
        runner.abort("turn ended")
        unsent = runner.exec("x = None")
        runner.abort("again")
        assert (await runner.exec("x")).value == "'ab'"
        assert (await first).state == "rolled_back" and (await unsent).state == "kept"
        await cancelled.get()

        unplaced = runtime.runner(workspace="/dev/null/folder")
        for _ in range(2):
            result = await unplaced.exec("1")
            assert (result.outcome, result.state) == ("not_run", "kept"), result
            assert "cannot use the workspace" in result.stderr and "Traceback" not in result.stderr
        result = await runner.exec("x = None", time_limit=-1)
        assert (result.outcome, result.state) == ("not_run", "kept"), result

        with unittest.mock.patch("toolcell._handlers.Handlers.call", side_effect=MemoryError):
            result = await runner.exec("x = None; await hang()")
        assert (result.outcome, result.state) == ("aborted", "rolled_back"), result
        assert "MemoryError" in result.stderr and (await runner.exec("x")).value == "'ab'"

        busy = {node: runners[0].exec("await hang()") for node, runners in by_node.items()}
        for _ in busy:
            await called.get()
        await asyncio.to_thread(cluster.remove_node, worker, allow_graceful=False)
        tasks = {asyncio.ensure_future(pending): node for node, pending in busy.items()}
        [lost], [kept] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        assert (lost.result().outcome, lost.result().state) == ("crashed", "lost")
        await cancelled.get()

        was_busy, was_idle, *_ = by_node[tasks[lost]]
        for runner, state in (was_busy, "kept"), (was_idle, "lost"):
            result = await runner.exec("import os; assert 'x' not in dir(); os.getppid()")
            assert (result.value, result.state) == (tasks[kept], state), result
        by_node[tasks[kept]][0].dispose()
        assert (await kept).stderr.startswith("code_execution runner disposed")

    async with toolcell.ray.Runtime() as runtime:
        runtime._settings = {"refused_on_the_node": True}
        result = await runtime.runner().exec("1")
        assert (result.outcome, result.state) == ("not_run", "kept"), result
        assert "no node could take" in result.stderr and "no such setting" in result.stderr
    print("all held")


def main():
    import ray
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 80 << 20, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=small)
    try:
        worker = cluster.add_node(**small)
        ray.init(address=cluster.address)
        asyncio.run(asyncio.wait_for(check(cluster, worker), 200))
    finally:
        ray.shutdown()
        cluster.shutdown()


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.environ |= {"HOME": folder, "TMPDIR": folder}
    main()
