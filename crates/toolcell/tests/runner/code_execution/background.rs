use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;

use super::*;

#[tokio::test]
async fn a_script_that_outlasts_wait_ms_goes_on_and_its_ending_is_reported_once() {
    let agent = Agent::new();
    let code = format!("print('one')\n{GATE}print('two'); x = 5");
    let started = agent.call(json!({"code": code, "wait_ms": 1})).await;
    assert_eq!((started.script_id.as_deref(), started.is_error), (Some("py-1"), false));
    agent.mark().await;
    let mut seen = started.text;
    while !seen.contains("one\n") {
        seen = bounded(agent.tool.call(json!({"script_id": "py-1", "wait_ms": 5}))).await.text;
    }
    let mut texts = vec![agent.run("1").await.text];
    agent.open_gate();
    for _ in 0..2 {
        texts.push(agent.act("wait", "py-1").await.text);
    }
    texts.push(agent.run("x").await.text);
    texts.push(agent.act("list", "").await.text);
    insta::assert_snapshot!(steady(&texts.join("\n---\n")));
}

#[tokio::test]
async fn a_background_script_has_its_own_interpreter_the_workspace_and_a_log() {
    let agent = Agent::new();
    agent.run("x = 1; open('a', 'w').write('shared')").await;
    let started = agent.start(&format!("{GATE}print(open('a').read(), 'x' in dir())")).await;
    insta::assert_snapshot!(started.text, @r#"[bg-2 is running in the background, and logs to .toolcell/bg-2.log. Use action "wait" or "cancel" with script_id "bg-2".]"#);
    agent.mark().await;
    assert_eq!(agent.run("x").await.text, "1");
    agent.open_gate();
    agent.idle().await;
    assert_eq!(agent.tool.workspace().read(".toolcell/bg-2.log").unwrap(), b"shared False\n");
    assert_eq!(
        steady(&agent.run("x").await.text),
        "[bg-2 finished after _s]\nshared False\n\n[py-4 finished after _s]\n1"
    );
    assert!(agent.is_quiet(), "a clean end wakes no one");
}

#[tokio::test]
async fn a_wake_gives_the_host_its_payload_script_line_and_time_and_a_refusal_raises() {
    let agent =
        Agent::with(Settings { wake_interval: Duration::ZERO, wake_limit: 2, ..settings() }, true);
    let script = "
await wake_agent({'price': 7**30})
for payload in 'refuse', 'third':
    try: await wake_agent(payload)
    except RuntimeError as error: await mark(error=str(error))";
    agent.start(script).await;
    let wake = agent.wake().await;
    assert_eq!((&*wake.script_id, wake.line), ("bg-1", Some(2)));
    assert_eq!(wake.payload.unwrap().get(), r#"{"price":22539340290692258087863249}"#);
    assert!(wake.elapsed_ms > 0.0 && wake.text.starts_with("[bg-1 woke you from line 2, after "));
    assert_eq!(agent.mark().await["error"], "not now");
    assert_contains(agent.mark().await["error"].as_str().unwrap(), "all 2 of its wakes");
    assert_contains(
        &agent.run("await wake_agent(1)").await.text,
        "RuntimeError: only a background",
    );
}

#[tokio::test]
async fn a_wait_returns_at_a_wake_which_then_goes_to_no_one_else() {
    let agent = Agent::new();
    agent.start(&format!("{GATE}await wake_agent('it is here')\nawait hang()")).await;
    let mut wait = agent.tool.call(json!({"action": "wait"}));
    agent.reach(&mut wait).await;
    agent.open_gate();
    let text = steady(&bounded(wait).await.text);
    assert!(
        text.starts_with("[bg-1 woke you from line 4, after _s]\nit is here\n\n[bg-1 is still"),
        "{text}"
    );
    agent.mark().await;
    assert!(agent.is_quiet() && agent.run("1").await.text == "1");
}

#[tokio::test]
async fn wakes_that_no_host_takes_lead_the_next_replies_within_the_cap() {
    let settings = Settings { wake_interval: Duration::ZERO, text_limit: 4000, ..settings() };
    let agent = Agent::with(settings, false);
    agent.start("for n in range(5): await wake_agent(f'<{n}>' + 'x' * 5000)\n1 / 0").await;
    agent.idle().await;
    let mut texts = String::new();
    while !texts.contains("ZeroDivisionError") {
        let text = agent.run("print('y' * 9000)").await.text;
        assert!(text.chars().count() <= 4000 && text.ends_with("yyy"), "{text}");
        texts += &text;
    }
    assert!((0..5).all(|n| texts.matches(&format!("<{n}>")).count() == 1));
}

#[tokio::test]
async fn a_failure_or_the_end_of_its_lifetime_wakes_the_agent_with_the_tail() {
    let agent = Agent::with(Settings { tail_limit: 300, ..settings() }, true);
    agent.start("print('x' * 9000)\nawait echo(a=1)\nraise KeyError('gone')").await;
    let failed = agent.wake().await;
    assert!(failed.payload.is_none() && failed.text.len() < 500, "{}", failed.text);
    for part in ["[bg-1 failed", "KeyError: 'gone'", ".toolcell/bg-1.log", "took effect: echo("] {
        assert_contains(&failed.text, part);
    }
    let code = "import time\ntry: time.sleep(60)\nfinally: print('no newline', end='')";
    agent.call(json!({"code": code, "background": true, "time_limit_ms": 1000})).await;
    let (late, note) =
        (agent.wake().await.text, "\nscript stopped: it reached its 1s time limit\n");
    assert_contains(&late, note);
    assert!(late.contains("no newline\n") && !late.contains("variables"), "{late}");
    assert_contains(
        &String::from_utf8(agent.tool.workspace().read(".toolcell/bg-2.log").unwrap()).unwrap(),
        note,
    );
    assert_eq!(agent.run("1").await.text, "1", "each was reported once");
}

#[tokio::test]
async fn an_ending_that_the_host_refuses_leads_the_next_reply() {
    let agent = Agent::new();
    agent.start("raise SystemExit('refuse')").await;
    agent.wake().await;
    assert_contains(&agent.run("1").await.text, "[bg-1 failed");
}

#[tokio::test]
async fn a_background_script_cancelled_as_it_starts_settles_as_completed() {
    let agent = Agent::new();
    let started = agent.tool.call(json!({"code": "await mark()", "background": true}));
    assert_eq!(started.now_or_never().unwrap().script_id.unwrap(), "bg-1");
    let reply = agent.act("cancel", "bg-1").await;
    insta::assert_snapshot!(steady(&reply.text), @r"
    [bg-1 was cancelled after _s]
    script aborted by host: you cancelled it
    It never ran.
    ");
    assert_eq!(
        agent.events(),
        ["tool:started bg-1 code_execution", "tool:completed bg-1 code_execution"]
    );
    assert!(!reply.is_error && agent.run("1").await.text == "1" && agent.is_quiet());
}

#[tokio::test]
async fn background_scripts_and_their_logs_are_capped() {
    let agent = Agent::with(Settings { background_limit: 1, log_limit: 1000, ..settings() }, true);
    agent.start("print('x' * 100_000)\nawait hang()").await;
    assert_contains(&agent.start("1").await.text, "(background_limit). Running: bg-1.");
    agent.mark().await;
    agent.act("cancel", "bg-1").await;
    let log =
        String::from_utf8(agent.tool.workspace().read(".toolcell/bg-1.log").unwrap()).unwrap();
    assert!(
        log.len() < 1200 && log.contains("x\n[The log ends at 1000 B (log_limit).]\n"),
        "{log}"
    );
    assert!(!agent.start("1").await.is_error);
}

#[tokio::test]
async fn a_log_is_never_written_through_a_scripts_link() {
    let (agent, outside) = (Agent::new(), tempfile::tempdir().unwrap());
    agent.run(&format!("import os; os.symlink({:?}, '.toolcell')", outside.path())).await;
    assert_contains(&agent.run("print('x' * 50_000)").await.text, "could not be saved");
    assert!(!agent.start("print(1)").await.is_error);
    agent.idle().await;
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn news_goes_to_the_host_if_the_wait_for_it_is_dropped() {
    for news in ["await wake_agent('news')", "raise SystemExit('news')"] {
        let agent = Agent::new();
        agent.start(&format!("{GATE}{news}")).await;
        let mut wait = agent.tool.call(json!({"action": "wait"}));
        agent.reach(&mut wait).await;
        agent.open_gate();
        let log = || agent.tool.workspace().read(".toolcell/bg-1.log").unwrap();
        eventually(|| !log().is_empty()).await;
        assert!(agent.is_quiet());
        drop(wait);
        assert_contains(&agent.wake().await.text, "news");
    }
}

#[tokio::test]
async fn one_over_the_source_limit_is_refused_and_not_said_to_run() {
    let reply =
        Agent::with(Settings { source_limit: 5, ..settings() }, true).start("print(1)").await;
    assert!(reply.is_error && !reply.text.contains("is running"), "{}", reply.text);
    assert_contains(&reply.text, "source_limit");
}

#[tokio::test]
async fn old_logs_are_removed_and_reset_removes_all_but_those_of_running_scripts() {
    let agent = Agent::with(Settings { log_limit: 1000, ..settings() }, true);
    let workspace = agent.tool.workspace();
    let files = || Vec::from_iter(workspace.list().unwrap().into_iter().map(|file| file.path));
    let in_folder =
        |names: &[&str]| Vec::from_iter(names.iter().map(|name| Path::new(".toolcell").join(name)));
    workspace.write(".toolcell/notes.txt", "").unwrap();
    agent.start("print('x' * 5000); await hang()").await;
    agent.mark().await;
    for _ in 0..6 {
        agent
            .call(json!({"code": "print('x' * 5000)", "background": true, "wait_ms": 60_000}))
            .await;
    }
    assert_eq!(files(), in_folder(&["bg-1.log", "bg-5.log", "bg-6.log", "bg-7.log", "notes.txt"]));
    agent.act("reset", "").await;
    assert_eq!(files(), in_folder(&["bg-1.log", "notes.txt"]));
}
