//! Scripts against real server processes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use toolcell::{CallStatus, ExecResult, Program, Runner, Runtime, Settings, State, Tools};
use toolcell_mcp::{Config, Servers, Status};

const ERAS: [(&str, &str); 2] = [("old", "2025-03-26"), ("new", "2026-07-28")];

fn here(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn python() -> PathBuf {
    here("../../target/env/venv/bin/python")
}

async fn bounded<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(50), future).await.expect("it ends within the bound")
}

async fn eventually(holds: impl Fn() -> bool) {
    bounded(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.6000}");
}

struct Setup {
    folder: TempDir,
    servers: Servers,
    runner: Runner,
    _http: Option<Program>,
}

fn stdio_entry(folder: &TempDir, era: &str) -> Value {
    json!({"command": python(), "args": [here("tests/fixtures/server.py"), era], "env": {"LOG": folder.path().join("log")}})
}

impl Setup {
    fn new(folder: TempDir, entries: Value, http: Option<Program>) -> Self {
        let file = folder.path().join("mcp.json");
        fs::write(&file, json!({"mcpServers": entries}).to_string()).unwrap();
        let runtime = Runtime::new(Settings {
            python: python(),
            spares: 0,
            reply_limit: 20 << 20,
            ..Settings::default()
        });
        let servers = Servers::start(Config::load(file).unwrap(), runtime.settings());
        Self { folder, runner: runtime.runner(servers.clone()).unwrap(), servers, _http: http }
    }

    fn stdio(era: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let entry = stdio_entry(&folder, era);
        Self::new(folder, json!({"s": entry}), None)
    }

    fn http(script: &str, era: &str, token: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ((reader, writer), mut command) = (std::io::pipe().unwrap(), Command::new(python()));
        command
            .arg(here("tests/fixtures").join(script))
            .args([era, "http"])
            .env("LOG", folder.path().join("log"))
            .stdout(writer);
        let server = Program::spawn(command).unwrap();
        let port = BufReader::new(reader).lines().next().unwrap().unwrap();
        let entry = json!({"url": format!("http://127.0.0.1:{port}/mcp?key=hush"), "headers": {"Authorization": format!("Bearer {token}")}});
        Self::new(folder, json!({"s": entry}), Some(server))
    }

    /// Each era over each transport.
    fn all() -> impl Iterator<Item = (Self, &'static str)> {
        ERAS.into_iter().flat_map(|(era, version)| {
            [(Self::stdio(era), version), (Self::http("server.py", era, "decoy"), version)]
        })
    }

    async fn run(&self, script: &str) -> ExecResult {
        bounded(self.runner.exec(script)).await
    }

    async fn ok(&self, script: &str) -> String {
        let result = self.run(script).await;
        assert_eq!(
            result.return_code,
            0,
            "{}\n{:?}",
            result.stderr,
            Vec::from_iter(self.servers.statuses())
        );
        result.stdout
    }

    fn status(&self, name: &str) -> Status {
        self.servers.statuses().find(|(server, _)| *server == name).unwrap().1
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

#[tokio::test]
async fn both_eras_work_over_both_transports_and_every_tool_loads_once() {
    for (setup, version) in Setup::all() {
        let script = "import asyncio
for n, got in enumerate(await asyncio.gather(*[s__echo(n=7**40 + n, x=0.1) for n in range(100)])):
    assert got.json()['arguments'] == {'n': 7**40 + n, 'x': 0.1}";
        setup.ok(script).await;
        assert_eq!(setup.status("s"), Status::Ready { tools: 27, protocol: version.into() });
        // Stray output got no reply.
        assert!(!setup.log().contains("error"));
    }
}

#[tokio::test]
async fn the_official_sdks_http_server_works_and_its_death_raises_at_once() {
    let setup = Setup::http("sdk_server.py", "", "");
    assert_eq!(setup.ok("print((await s__add(2, 3)).structured)").await, "{'result': 5}\n");
    for call in ["s__crash()", "s__add(2, 3)"] {
        let stderr = setup.run(&format!("await {call}")).await.stderr;
        assert_contains(&stderr, "ToolError: MCP server \"s\"");
        assert!(!stderr.contains("hush"), "{stderr}");
    }
}

#[tokio::test]
async fn a_refused_token_is_named_as_the_cause() {
    let setup = Setup::http("server.py", "old", "wrong");
    bounded(setup.servers.wait()).await;
    assert_contains(&format!("{:?}", setup.status("s")), "it refused access");
}

#[tokio::test]
async fn every_part_of_a_result_is_reachable() {
    let script =
        "for tool in s__structured, s__two_texts, s__prose, s__image, s__nothing, s__mixed:
    got = await tool()
    print(repr(got), got.structured, [part.data for part in got.images], got.blobs)
for tool in s__empty_error, s__rich_error, s__rejects:
    try: await tool()
    except ToolError as error: print(error, error.result.structured)";
    let expected = r#"'{"big":6366805760909027985741435139224001}' {'big': 6366805760909027985741435139224001} [] []
'one\ntwo' None [] []
'one' {'a': 1.5} [] []
'[image/png, 2 bytes]' None [b'\x00\x01'] []
'' None [] []
'embedded\n{"type":"resource_link","uri":"a:d","name":"link"}' None [] [<audio/wav, 2 bytes>, <application/octet-stream, 3 bytes>]
s--empty_error failed, and gave no message None
one {'code': 7}
MCP server "s" failed the call: no such room (code -32602) None
"#;
    for (setup, _) in Setup::all() {
        assert_eq!(setup.ok(script).await, expected);
    }
}

#[tokio::test]
async fn awkward_names_parameters_and_schemas_can_be_called() {
    let script = "for tool in s__list_rooms, s__list_rooms_, s__3d_view, s__import, s__print:
    print((await tool()).json()['name'], end=' ')
print((await s__keys(1, 2, self=3)).json()['arguments'])
for tool in s__recursive, s__echo, s__nullable:
    print(tool.__doc__, (await tool(name=None)).json()['arguments'])";
    let expected = "list_rooms list-rooms 3d_view import print {'from': 1, 'max-age': 2, 'self': 3}
s__recursive(tree: list[list[list[list[list[...]]]]] = ...) {'name': None}
s__echo(**arguments) {'name': None}
s__nullable(name: str | None) {'name': None}
";
    assert_eq!(Setup::stdio("old").ok(script).await, expected);
}

#[tokio::test]
async fn large_noisy_and_unreadable_answers_settle() {
    let setup = Setup::stdio("old");
    setup.ok("await s__shout()\nassert len(await s__large(size=18 << 20)) == (18 << 20) + 2").await;
    assert_contains(&setup.run("await s__large(size=21 << 20)").await.stderr, "reply_limit");
    assert_contains(&setup.run("await s__large(size=61 << 20)").await.stderr, "limit on a reply");
    assert_contains(
        &setup.run("await s__surrogate()").await.stderr,
        "its answer could not be read",
    );
}

#[tokio::test]
async fn a_server_that_fails_during_a_call_is_ended_and_restarted_and_the_call_is_not_repeated() {
    let setup = Setup::stdio("old");
    for (calls, cause) in [
        ("await s__crash()", "exit status: 3"),
        ("await s__close_output()", "its connection closed"),
        ("await s__close_input(); await s__echo()", "its connection closed"),
    ] {
        let pid = setup.ok("print((await s__environment()).json()['pid'], end='')").await;
        let result = setup.run(calls).await;
        assert_contains(&result.stderr, "ToolError: MCP server \"s\" did not answer this call");
        assert_contains(&result.stderr, cause);
        assert_eq!(result.stderr.contains("out of cheese"), calls.contains("crash"));
        assert!(
            result.stderr.len() < 5000
                && result.calls.last().unwrap().status == CallStatus::Unknown
        );
        eventually(|| !Path::new("/proc").join(&pid).exists()).await;
    }
    setup.ok("await s__echo()").await;
    assert_eq!(setup.log().matches("\"crash\"").count(), 1);
}

#[tokio::test]
async fn servers_that_are_missing_or_silent_hold_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let entries = json!({
        "missing": {"command": "no-such-mcp-server"},
        "silent": {"command": "sleep", "args": ["120"], "startup_timeout_sec": 120},
        "late": {"command": "sleep", "args": ["120"], "startup_timeout_sec": 0.1},
        "exits": {"command": "sh", "args": ["-c", "echo no token >&2; exit 2"]},
        "a": stdio_entry(&folder, "old"),
        "b-2": stdio_entry(&folder, "new"),
    });
    let setup = Setup::new(folder, entries, None);
    setup.ok("await a__echo(); await tools['b-2--echo']()  # Two tools are used.").await;
    setup
        .ok("# silent__tool() is in tools)\nprint('for tool in tools:', dir(int), vars(int))")
        .await;
    assert_eq!(setup.status("silent"), Status::Starting);
    // The wait is not yet part of the script, so an abort during it costs nothing.
    let waiting = setup.runner.exec("print('ran'); await silent__tool()");
    tokio::task::yield_now().await;
    setup.runner.abort("test");
    assert_eq!(bounded(waiting).await.state, State::Kept);
    setup.ok("await a__echo()").await;
    for (name, cause) in [
        ("missing", "was not found"),
        ("late", "did not answer within 0.1s"),
        ("exits", "exit status: 2. Its standard error ends:\nno token"),
    ] {
        assert_contains(&setup.run(&format!("{name}__tool")).await.stderr, "NameError");
        let Status::Failed(text) = setup.status(name) else { panic!("{name} has not failed") };
        assert_contains(&text, cause);
    }
    bounded(setup.servers.close()).await;
}

#[tokio::test]
async fn a_script_that_looks_through_the_tools_waits_for_every_server() {
    for script in [
        "print(len(tools))",
        "table = tools\nprint(len(table))",
        "tools['s' + '--echo']\nprint(27)",
        "print(27 if (found := eval('s__' + 'echo')) else 0)",
        "print(len([name for name in tools]))",
        "print(sum('__' in name[1:3] for name in globals()))",
    ] {
        assert_eq!(Setup::stdio("old").ok(script).await, "27\n");
    }
}

#[tokio::test]
async fn an_abort_sends_a_cancellation_and_the_late_reply_is_dropped() {
    for setup in
        [Setup::stdio("old"), Setup::stdio("new"), Setup::http("server.py", "old", "decoy")]
    {
        bounded(setup.servers.wait()).await;
        let exec = setup.runner.exec("await s__slow()");
        eventually(|| setup.log().contains("\"slow\"")).await;
        setup.runner.abort("test");
        assert_eq!(bounded(exec).await.calls[0].status, CallStatus::Unknown);
        eventually(|| setup.log().contains("notifications/cancelled")).await;
        assert_eq!(setup.ok("print((await s__echo()).json()['name'])").await, "echo\n");
    }
}

#[tokio::test]
async fn a_changed_tool_list_reaches_the_next_script() {
    let setup = Setup::stdio("old");
    setup.ok("await s__grow()").await;
    eventually(|| setup.servers.catalog().get("s--grown").is_some()).await;
    setup.ok("await s__grown()").await;
}

#[tokio::test]
async fn a_server_gets_only_its_own_variables_and_its_enabled_tools() {
    let folder = tempfile::tempdir().unwrap();
    let mut entry = stdio_entry(&folder, "old");
    entry["env"]["NAMED"] = "${CARGO_PKG_NAME}".into();
    entry["env"]["HOME"] = Value::Null;
    (entry["cwd"], entry["includeTools"], entry["excludeTools"]) =
        ("/".into(), json!(["environment", "echo"]), json!(["echo"]));
    let script = "got = (await s__environment()).json()\nprint(list(tools), got['cwd'], got['NAMED'], {'PATH', 'HOME', 'CARGO_PKG_NAME'} & set(got))";
    assert_eq!(
        Setup::new(folder, json!({"s": entry}), None).ok(script).await,
        "['s--environment'] / toolcell-mcp {'PATH'}\n"
    );
}

#[tokio::test]
async fn a_call_with_too_many_values_is_refused_and_a_long_text_is_not() {
    let setup = Setup::stdio("old");
    setup.ok("await s__prose(rows=[1] * 10_000, text=',' * 2_000_001)").await;
    let refused = setup.run("await s__echo(rows=[1] * 2_000_001)").await;
    assert_contains(&refused.stderr, "over the limit of 2000000 for an MCP call");
    assert_eq!(refused.calls[0].status, CallStatus::Unsent);
}

#[tokio::test]
async fn a_server_that_outlives_its_input_can_clean_up_at_sigterm() {
    let folder = tempfile::tempdir().unwrap();
    let (mut entry, mark) = (stdio_entry(&folder, "old"), folder.path().join("cleaned"));
    let shell = r#"trap ': >"$0"; exit' TERM; exec 3<&0; "$@" <&3 & sleep 100 & wait"#;
    entry["args"] = json!(["-c", shell, mark, entry["command"], entry["args"][0], "old"]);
    entry["command"] = "sh".into();
    let setup = Setup::new(folder, json!({"s": entry}), None);
    setup.ok("await s__echo()").await;
    bounded(setup.servers.close()).await;
    assert!(mark.exists());
}
