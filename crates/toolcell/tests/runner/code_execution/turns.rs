use futures_util::FutureExt;
use toolcell::{CallStatus, Outcome, State, Turn};

use super::*;

type Stop = fn(&Turn);
const STOPS: [(Stop, &str); 2] =
    [(Turn::end, "its turn ended"), (Turn::reset, "its turn was reset")];

/// A turn that was reset runs again itself.
async fn next_turn_runs(agent: &Agent, turn: &Turn, reason: &str, code: &str) -> String {
    let (new, input) = (agent.tool.turn(), json!({"code": code}));
    bounded(if reason.ends_with("reset") { turn.call(input) } else { new.call(input) }).await.text
}

#[tokio::test]
async fn a_turn_that_stops_while_its_interpreter_starts_runs_nothing() {
    for (stop, reason) in STOPS {
        let agent = Agent::new();
        let turn = agent.tool.turn();
        let mut call = turn.call(json!({"code": "await mark()"}));
        assert!((&mut call).now_or_never().is_none() && agent.tool.busy());
        stop(&turn);
        let reply = bounded(call).await;
        assert_eq!(reply.text, format!("script aborted by host: {reason}\nIt never ran."));
        assert_eq!(next_turn_runs(&agent, &turn, reason, "print('next')").await, "next");
        assert!(reply.is_error && agent.is_quiet());
    }
}

#[tokio::test]
async fn a_turn_that_stops_during_a_call_cancels_it_and_dispatches_no_other() {
    for (stop, reason) in STOPS {
        let agent = Agent::new();
        agent.run("x = 1").await;
        let turn = agent.tool.turn();
        let mut call =
            turn.call(json!({"code": "x = 2\ntry: await hang(n=1)\nfinally: await mark()"}));
        let mut queued = turn.call(json!({"code": "await mark()"}));
        agent.reach(&mut call).await;
        assert!((&mut queued).now_or_never().is_none());
        stop(&turn);
        let (reply, queued, next) = tokio::join!(
            bounded(call),
            bounded(queued),
            next_turn_runs(&agent, &turn, reason, "x")
        );
        let result = reply.result.unwrap();
        assert_eq!((result.outcome, result.state), (Outcome::Aborted, State::RolledBack));
        assert_eq!(result.calls[0].status, CallStatus::Unknown);
        assert_contains(&reply.text, "may have taken effect: hang({\"n\":1})]");
        assert_contains(&queued.text, "the turn that made this call has ended");
        assert_eq!((&*next, agent.mark().await), ("1", json!("cancelled")));
        assert!(agent.is_quiet());
    }
}

#[tokio::test]
async fn a_call_made_with_a_dead_turn_is_refused() {
    let agent = Agent::new();
    let turn = agent.tool.turn();
    let unpolled = turn.call(json!({"code": "await mark()"}));
    turn.end();
    turn.reset();
    for call in [unpolled, turn.call(json!({"code": "await mark()", "background": true}))] {
        let reply = bounded(call).await;
        assert!(reply.is_error && reply.text.contains("has ended") && agent.events().is_empty());
    }
}

#[tokio::test]
async fn a_turn_aborts_only_the_foreground_script_that_it_waits_on() {
    let agent = Agent::new();
    let first = agent.tool.turn();
    bounded(first.call(json!({"code": "await hang()", "background": true}))).await;
    bounded(first.call(json!({"code": "await hang()", "wait_ms": 1}))).await;
    drop(first);
    let second = agent.tool.turn();
    let mut waits =
        ["bg-1", "py-2"].map(|id| second.call(json!({"action": "wait", "script_id": id})));
    assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
    second.end();
    let [background, foreground] = waits;
    assert_contains(&bounded(background).await.text, "does not stop bg-1");
    assert_contains(&bounded(foreground).await.text, "script aborted by host: its turn ended");
    assert!(agent.tool.busy());
}

#[tokio::test]
async fn a_dropped_call_aborts_its_script_and_that_ending_leads_the_next_reply() {
    let agent = Agent::new();
    let mut call = agent.tool.call(json!({"code": "await echo(paid=5)\nawait hang()"}));
    agent.reach(&mut call).await;
    drop(call);
    insta::assert_snapshot!(steady(&agent.run("print('next')").await.text));
    assert_eq!(agent.run("1").await.text, "1");
}

#[tokio::test]
async fn calls_made_at_once_run_in_order() {
    let agent = Agent::new();
    let (first, second, third) =
        tokio::join!(agent.run("x = 1"), agent.run("x += 1"), agent.run("x"));
    assert_eq!((first.is_error, second.is_error, &*third.text), (false, false, "2"));
}

#[tokio::test]
async fn disposing_stops_every_script_wakes_no_one_and_removes_the_workspace() {
    let agent = Agent::new();
    let folder = agent.tool.workspace().path().to_owned();
    agent.start("import os\nawait mark(pid=os.getpid())\nwhile True: pass").await;
    let pid = agent.mark().await["pid"].as_u64().unwrap() as u32;
    let mut call = agent.tool.call(json!({"code": SPIN}));
    agent.reach(&mut call).await;
    agent.tool.dispose();
    assert_contains(&bounded(call).await.text, "code_execution runner disposed");
    assert_contains(&agent.run("1").await.text, "was disposed");
    gone(&[pid]).await;
    eventually(|| !folder.exists()).await;
    assert!(agent.is_quiet());
}

#[tokio::test]
async fn the_next_turn_runs_though_the_last_ones_call_is_never_polled_again() {
    let agent = Agent::with(Settings { text_limit: 1 << 20, ..settings() }, true);
    let turn = agent.tool.turn();
    let mut forgotten = turn.call(json!({"code": SPIN}));
    agent.reach(&mut forgotten).await;
    turn.end();
    assert_eq!(agent.run("1").await.text, "1");
}
