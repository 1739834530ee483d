//! Interpreters that die, and scripts that attack the channel. It is descriptor 200.

use std::io::Write;
use std::sync::{Arc, Mutex};

use toolcell::{Functions, Outcome::*, Reply, RunnerOptions, Runtime, State::*, Tool};

use toolcell_protocol::{FromInterpreter, encode};

use crate::support::*;

fn call<'a>(call: u64, tool: &'a str, arguments: &'a str) -> FromInterpreter<'a> {
    FromInterpreter::Call { call, tool, arguments }
}

#[tokio::test]
async fn a_death_is_reported_with_its_true_cause() {
    let session = Session::new();
    session.ok("import asyncio, ctypes, os").await;
    for (code, return_code, cause) in [
        ("os._exit(3)", 3, "(code=3, signal=none)"),
        ("os._exit(0)", 1, "(code=0, signal=none)"),
        ("os.kill(os.getpid(), 9)", 137, "(code=null, signal=SIGKILL)"),
        ("ctypes.string_at(0)", 139, "(code=null, signal=SIGSEGV)"),
        // A child holds the channel and the pipes open.
        ("os.fork() or __import__('time').sleep(60)\nos._exit(4)", 4, "(code=4, signal=none)"),
    ] {
        let result = session.run(code).await;
        assert_ending(&result, Crashed, return_code, true, RolledBack);
        assert_contains(&result.stderr, &format!("python runtime exited unexpectedly {cause}\n"));
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_failed_write_is_logged_and_the_true_cause_is_still_reported() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
    // It blocks the host until the interpreter has died, so the answer's write is what fails first.
    let tools = Functions::new().with(Tool::new("outlive"), |call| async move {
        let pid = call.parse::<serde_json::Value>()?["pid"].as_u64().unwrap() as u32;
        kill(pid);
        while is_alive(pid) {}
        Ok(Reply::text("x".repeat(1 << 20)))
    });
    let options = RunnerOptions { label: "agent-seven".into(), ..RunnerOptions::default() };
    let runner = Runtime::new(settings()).runner_with(tools, options).unwrap();
    let result = bounded(runner.exec("import os\nawait outlive(pid=os.getpid())")).await;
    assert_contains(
        &result.stderr,
        "python runtime exited unexpectedly (code=null, signal=SIGKILL)",
    );
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(
        log.lines().any(|line| line.contains("a write") && line.contains("agent-seven")),
        "{log}"
    );
}

#[tokio::test]
async fn an_interpreter_that_closes_its_channel_is_killed_at_once() {
    let session = Session::new();
    session.ok("import os, socket, time").await;
    for code in [
        "os.closerange(3, 1000)\ntime.sleep(600)",
        "os.close(200)",
        "os.execv('/bin/sleep', ['sleep', '600'])",
        "channel = socket.socket(fileno=200)\nchannel.shutdown(socket.SHUT_RD)\nawait echo()",
    ] {
        let result = session.run(code).await;
        assert_ending(&result, Crashed, 137, true, RolledBack);
        assert_contains(&result.stderr, "python runtime stopped reading its input");
    }
}

#[tokio::test]
async fn an_interpreter_that_garbles_its_channel_is_killed_at_once() {
    let session = Session::new();
    session.ok("import os, time").await;
    let done = |script| {
        FromInterpreter::Done(Box::new(toolcell_protocol::Done { script, ..Default::default() }))
    };
    let long = "x".repeat(2 << 20);
    let long_query = encode(&FromInterpreter::Search { call: 0, query: &long });
    session.runner.workspace().write("long", long_query).unwrap();
    for (bytes, cause) in [
        ("b'x'".into(), "not a frame"),
        (r"b'\xf7tc\xff\xff\xff\xff'".into(), "over the limit"),
        ("open('long', 'rb').read()".into(), "over the limit"),
        (format!("bytes({:?})", encode(&99u8)), "malformed"),
        (forged([call(0, "echo", "[1]")]), "not a JSON object"),
        (forged([call(0, "é", "{}")]) + r".replace(b'\xc3', b'\xff')", "malformed"),
        (forged([FromInterpreter::Wake { call: 0, line: 0, payload: "{" }]), "malformed"),
        (forged([done(0)]), "out of turn"),
        (forged([FromInterpreter::Hello(1)]), "out of turn"),
        (forged([FromInterpreter::Image(b"")]) + " * 21", "more images than it may"),
        (forged((0..100).map(|n| call(n, "hang", "{}"))), "more tool calls at once"),
    ] {
        let result = session.run(&format!("os.write(200, {bytes})\ntime.sleep(600)")).await;
        assert_ending(&result, Crashed, 137, true, RolledBack);
        assert_contains(&result.stderr, cause);
    }
}

#[tokio::test]
async fn answers_that_a_script_never_reads_do_not_pile_up_in_the_host() {
    let session = Session::new();
    let arguments = format!(r#"{{"a":"{}"}}"#, "x".repeat(50_000));
    let flood = Vec::from_iter((0..400).flat_map(|n| encode(&call(n, "echo", &arguments))));
    session.runner.workspace().write("flood", flood).unwrap();
    let result = session
        .run("import os, time; os.write(200, open('flood', 'rb').read()); time.sleep(600)")
        .await;
    assert_contains(&result.stderr, "more tool calls at once");
    assert!(result.call_count < 200, "{}", result.call_count);
}

#[tokio::test]
async fn a_flood_of_frames_does_not_keep_an_abort_from_settling() {
    let session = Session::new();
    // The mark comes in the midst of the flood, so the host has taken such frames as valid.
    let (cancel, mark) = (forged([FromInterpreter::Cancel(0)]), forged([call(1, "mark", "{}")]));
    let flood = format!(
        "import os\nfor n in range(10**5): os.write(200, {cancel} * 10_000 + {mark} * (n == 3))"
    );
    let (exec, _) = session.begin(&flood).await;
    session.runner.abort("test");
    assert_eq!(bounded(exec).await.outcome, Aborted);
}

#[tokio::test]
async fn the_host_checks_the_name_of_a_forged_call() {
    let tools = Functions::new().with(Tool::new("code_execution"), |_| async { panic!("reached") });
    let session = Session::on(&Runtime::new(settings()), tools);
    let calls = forged([call(900, "code_execution", "{}"), call(901, "other", "{}")]);
    let check = "assert 'code_execution' not in [*tools, *globals()]";
    let result =
        session.run(&format!("import os; os.write(200, {calls}); await echo(); {check}")).await;
    assert_eq!(result.return_code, 0, "{}", result.stderr);
    let statuses = serde_json::json!(Vec::from_iter(result.calls.iter().map(|call| call.status)));
    assert_eq!(statuses, serde_json::json!(["unsent", "unsent", "ok"]));
}
