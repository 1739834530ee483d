import asyncio
import base64
import contextlib
import itertools
import json
import signal
import socket
import subprocess
from pathlib import Path

import httpx2
import pytest

GATE = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.005)\n"
SURVEY = """
text = await files__read_text_file(repo + '/notes.txt')
await memory__create_entities([{'name': 'n', 'entityType': 'file', 'observations': text.split()}])
print((await memory__read_graph()).json()['entities'][0]['observations'])
print('Add the notes' in await git__git_log(repo))
"""


async def test_the_python_sdk_uses_the_published_servers_through_two_tools(desk, connect):
    repo = desk.add_published_servers()
    async with connect("--allow", "memory--*") as model:
        found = await model.client.call_tool("search_tools", {"query": "commit history"})
        assert "git__git_log(repo_path: str" in found.content[0].text
        text = await model.call(code=f"repo = {str(repo)!r}{SURVEY}")
        assert text == "['alpha', 'beta']\nTrue"
        assert "--allow" in await model.call(code="await files__write_file(repo + '/a', '')")
        run, search = (await model.client.list_tools()).tools
    assert (run.name, search.name) == ("code_execution", "search_tools")
    assert "files, git, memory" in run.description and "git__git_log" in run.description
    assert len(run.description) <= 2048 and not (repo / "a").exists()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_typescript_sdk_does_too_and_is_asked(desk, transport):
    repo = desk.add_published_servers()
    client = (desk.root / "crates/toolcell-cli/tests/gateway/client.mjs").read_text()

    def run(*target):
        command = ["node", "--input-type=module", "-e", client, f"repo = {str(repo)!r}{SURVEY}"]
        packages = desk.root / "target/env/node"
        return subprocess.check_output([*command, *target], cwd=packages, env=desk.env, text=True)

    if transport == "stdio":
        output = run(*desk.command())
    else:
        with desk.listening() as url:
            output = run(url)
    assert output.startswith(
        "code_execution,search_tools\nA script wants to call memory--create_entities with:\n"
        "['alpha', 'beta']\nTrue"
    )


async def test_tools_are_listed_without_waiting_for_a_silent_or_missing_server(desk):
    desk.servers |= {"mute": {"command": "sleep", "args": ["60"]}, "lost": {"command": "/none"}}
    async with desk.client("stdio", "legacy", "--allow", "*") as model:
        assert "s, mute, lost" in (await model.client.list_tools()).tools[0].description
        assert await model.call(code="await s__prose()") == "'one'"
        assert "server lost is not available" in await model.call(code="await lost__tool()")
        assert "not available" not in await model.call(code="exit('NameError: in a log')")


async def test_images_are_image_content_never_in_an_error_and_files_are_kept(desk, connect):
    gif = "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="
    async with connect() as model:
        code = f"display({base64.b64decode(gif)}); open('a.csv', 'w').close(); 1 / 0"
        text = await model.call(code=code)
        image = model.result.content[1]
        assert (image.mime_type, image.data, model.result.is_error) == ("image/gif", gif, False)
        assert "Exit code 1" in text and await model.call(code="1 / 0") and model.result.is_error
    [kept] = (desk.path / "tmp").glob("toolcell-*/a.csv")
    assert f"finds them in {kept.parent}]" in text


async def test_a_change_of_a_servers_tools_reaches_the_client_and_the_next_script(desk, era):
    changed = asyncio.Event()

    async def on_message(message):
        if "ToolListChanged" in type(message).__name__:
            changed.set()

    async with desk.client("stdio", era, "--allow", "*", message_handler=on_message) as model:
        await model.call(code="await s__echo()")
        if era == "legacy":
            changed.clear()
            await model.call(code="await s__grow()")
            await changed.wait()
        else:
            async with model.client.listen(tools_list_changed=True) as changes:
                await model.call(code="await s__grow()")
                await anext(aiter(changes))
        assert await model.call(code="(await s__grown()).json()['name']") == "'grown'"


async def test_a_cancelled_request_aborts_its_script_and_the_next_reply_says_so(desk, connect):
    async with connect("--allow", "*") as model:
        await model.call(code="x = 1; await s__echo()")
        call = asyncio.ensure_future(model.call(code="x = 2; await s__slow()"))
        await desk.eventually(lambda: "slow" in desk.received())
        call.cancel()
        await desk.eventually(lambda: "notifications/cancelled" in (desk.path / "log").read_text())
        text = await model.call(code="x")
    assert text.startswith("[py-2 was aborted") and text.endswith("]\n1")
    assert "may have taken effect: s__slow" in text


async def test_a_long_script_sends_progress_returns_after_45_s_and_goes_on(desk):
    notes = []

    async def on_progress(progress, total, message):
        notes.append(progress)

    async with desk.client("stdio", "legacy", "--workspace", str(desk.path / "w")) as model:
        text = await model.call(on_progress, code=f"print('begun')\n{GATE}print('ended')")
        assert text.startswith("begun\n[py-1 is still running after 4")
        assert len(notes) > 1 and notes == sorted(set(notes))
        (desk.path / "w/go").touch()
        assert "]\nended" in await model.call(action="wait", script_id="py-1")


async def test_a_wake_that_no_wait_collected_leads_the_next_reply(desk):
    async with desk.client("stdio", "legacy", "--allow", "*") as model:
        await model.call(code="await s__echo()")
        await model.call(code="await wake_agent('news'); await s__slow()", background=True)
        await desk.eventually(lambda: "slow" in desk.received())
        assert (await model.call(code="1")).startswith("[bg-2 woke you from line 1")


async def test_on_stdio_any_name_is_a_session_and_none_is_the_default(desk):
    async with desk.client("stdio", "legacy", "--session-limit", "2") as model:
        await model.call(code="x = 1")
        assert await model.call(code="'x' in dir()", session="other") == "False"
        assert await model.call(code="x") == "1" and model.session is None
        assert "--session-limit" in await model.call(code="1", session="third")
        assert "must be a string" in await model.call(code="1", session=3)


async def test_a_session_that_gave_way_says_so_before_it_begins_anew(desk):
    options = "--session-limit", "1", "--agent-idle-reclaim", "0"
    async with desk.client("stdio", "legacy", *options) as model:
        await model.call(action="list")
        await model.call(action="list", session="other")
        assert "Its variables are gone" in await model.call(action="list")
        assert await model.call(action="list") == "No script is running."


async def test_on_http_a_session_needs_its_handle_and_sessions_are_capped(desk, era):
    async with desk.client("http", era, "--session-limit", "2") as model:
        await model.call(code="x = 1; open('mine', 'w').close()")
        first = model.session
        seen = await model.call(code="import os; 'x' in dir(), os.listdir()", session=None)
        assert seen == "(False, [])" and len(first) == 32 and model.session != first
        assert await model.call(code="x", session=first) == "1"
        assert "no such session" in await model.call(code="1", session="default")
        assert "--session-limit" in await model.call(code="1", session=None)


INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


def test_http_is_on_loopback_needs_the_token_checks_origin_and_caps_connections(desk):
    with desk.listening("--allow-origin", "http://app.test:80", "--session-limit", "2") as url:

        def status(**headers):
            headers["Accept"] = "application/json, text/event-stream"
            return httpx2.post(url, json=INITIALIZE, headers=headers, trust_env=False).status_code

        bearer = f"Bearer {desk.token}"
        assert url.startswith("http://127.0.0.1:")
        assert [status(), status(Authorization=bearer + "x")] == [401, 401]
        assert status(Authorization=bearer, Origin="http://other.test") == 403
        assert status(Authorization=bearer, Host="other.test") == 403
        assert status(Authorization=bearer, Origin="http://app.test") == 200
        assert [status(Authorization=bearer), status(Authorization=bearer)] == [200, 503]
    command = desk.command("--http", "0")
    refused = subprocess.run(command, env={"TOOLCELL_TOKEN": "short"}, capture_output=True)
    assert refused.returncode == 2 and b"TOOLCELL_TOKEN" in refused.stderr


def test_connections_that_never_bear_the_token_keep_no_client_out(desk):
    headers = {"Accept": "application/json, text/event-stream"}
    headers["Authorization"] = f"Bearer {desk.token}"
    few_files = "sh", "-c", 'ulimit -n 300 && exec "$@"', "sh"
    with (
        desk.listening(wrapper=few_files) as url,
        httpx2.Client(headers=headers, trust_env=False, timeout=20) as early,
        contextlib.ExitStack() as idle,
    ):
        kept = early.post(url, json=INITIALIZE).extensions["network_stream"]
        for number in range(600):
            address = "127.0.0.1", httpx2.URL(url).port
            connection = idle.enter_context(socket.create_connection(address))
            connection.sendall([b"", b"POST /mcp", b"GET /mcp HTTP/1.1\r\n\r\n"][number % 3])
        late = httpx2.post(url, json=INITIALIZE, headers=headers, trust_env=False, timeout=20)
        assert late.status_code == 200 and kept.get_extra_info("is_readable") is False


@pytest.mark.parametrize(
    "ending", [None, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL]
)
async def test_it_ends_all_that_it_started_and_keeps_its_streams_clean(desk, ending):
    desk.servers["s"]["env"]["KEY"] = "decoy-secret"
    script = """
import os, subprocess
server = (await s__environment(key='decoy-secret')).json()['pid']
child = subprocess.Popen(['sleep', '100'], start_new_session=True).pid
print('noise'); await s__echo(pids=[os.getpid(), server, child]); await s__slow()"""
    call = {"name": "code_execution", "arguments": {"code": script}}
    messages = [
        INITIALIZE,
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call},
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env, log = {**desk.env, "TOOLCELL_LOG": "trace"}, desk.path / "log"
    with subprocess.Popen(desk.command("--allow", "*"), env=env, text=True, **pipes) as gateway:
        print(*map(json.dumps, messages), sep="\n", file=gateway.stdin, flush=True)
        await desk.eventually(lambda: log.exists() and "slow" in desk.received())
        pids = json.loads(log.read_text().splitlines()[-2])["params"]["arguments"]["pids"]
        if ending:
            gateway.send_signal(ending)
            gateway.wait()
        stdout, stderr = gateway.communicate()
    await desk.eventually(lambda: not any(map(desk.is_alive, pids)))
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in stdout.splitlines())
    assert "decoy-secret" not in stderr
    await desk.eventually(lambda: not list((desk.path / "tmp").iterdir()))


async def test_a_new_gateway_warms_what_an_earlier_ones_scripts_imported(desk):
    def has_loaded_numpy(pid):
        with contextlib.suppress(OSError):
            return "_multiarray_umath" in Path(f"/proc/{pid}/maps").read_text()

    async with desk.client("stdio", "legacy") as model:
        await model.call(code="import numpy")
        await desk.eventually(lambda: list(desk.path.glob("cache/toolcell/*.imports")))
    async with desk.client("stdio", "legacy") as model:
        for session in itertools.count():
            pid = await model.call(code="import os; os.getpid()", session=str(session))
            if has_loaded_numpy(pid):
                break
            await asyncio.sleep(0.2)
        assert await model.call(code="import numpy; numpy.ones(2).sum().item()") == "2.0"
