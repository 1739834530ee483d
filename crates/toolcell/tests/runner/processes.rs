use std::time::Duration;

use toolcell::{Outcome::*, Settings, State::*};

use crate::support::*;

/// Leaves a child, and a daemon that is twice removed and in a session of its own.
const DESCENDANTS: &str = "import os, subprocess
child = subprocess.Popen(['sleep', '120'])
daemon = subprocess.check_output('setsid sleep 120 >/dev/null 2>&1 & echo $!', shell=True)
pids = [os.getpid(), child.pid, int(daemon)]";

fn pids(mark: serde_json::Value) -> Vec<u32> {
    serde_json::from_value(mark["pids"].clone()).unwrap()
}

#[tokio::test]
async fn every_stop_ends_every_descendant() {
    for sandbox in [settings().sandbox, None] {
        let settings = Settings {
            sandbox,
            grace: Duration::ZERO,
            idle_reclaim: Duration::from_millis(300),
            ..settings()
        };
        let first = Session::with(settings);
        for stop in ["abort", "dispose", "kill", "crash", "reclaim"] {
            let session = first.sibling();
            let rest = match stop {
                "crash" => "os._exit(1)",
                "reclaim" => "",
                _ => {
                    "while True:\n    try:\n        while True: os.getpid()\n    except BaseException: pass"
                }
            };
            let limit = if stop == "kill" { 3000 } else { 60_000 };
            let exec =
                session.limited(&format!("{DESCENDANTS}\nawait mark(pids=pids)\n{rest}"), limit);
            let pids = pids(session.mark().await);
            match stop {
                "abort" => session.runner.abort("test"),
                "dispose" => session.runner.dispose(),
                _ => {}
            }
            bounded(exec).await;
            gone(&pids).await;
        }
    }
}

#[tokio::test]
async fn a_descendant_that_slips_away_from_its_interpreter_is_ended() {
    let session = Session::new();
    let code = "import ctypes, subprocess\nctypes.CDLL(None).prctl(36, 0, 0, 0, 0)
print(int(subprocess.check_output('setsid sleep 120 >/dev/null 2>&1 & echo $!', shell=True)))";
    gone(&[session.ok(code).await.trim().parse().unwrap()]).await;
}

#[tokio::test]
async fn stopping_one_runner_leaves_the_processes_of_another() {
    let first = Session::new();
    let second = first.sibling();
    second.ok(&format!("{DESCENDANTS}\nawait mark(pids=pids)")).await;
    let pids = pids(second.mark().await);
    first.ok("x = 1").await;
    first.abort_after(DESCENDANTS).await;
    first.ok("x").await;
    assert!(pids.iter().copied().all(is_alive));
    bounded(first.runtime.close()).await;
    assert!(!pids.iter().copied().any(is_alive));
}

#[tokio::test]
async fn a_template_that_dies_is_replaced() {
    let session = Session::with(Settings { spares: 2, ..settings() });
    session.runtime.start().await.unwrap();
    let template = session.number("os.getppid()").await;
    session.ok(&format!("{DESCENDANTS}\nawait mark(pids=pids)")).await;
    let pids = pids(session.mark().await);
    kill(template);
    gone(&pids).await;

    let result = session.run("print('pids' in globals())").await;
    assert_ending(&result, Finished, 0, false, Lost);
    assert_contains(&result.stderr, "the process it was forked from died");
    assert_ne!(session.sibling().number("os.getppid()").await, template);
}

#[tokio::test]
async fn a_death_between_scripts_is_told_by_the_next_result_alone() {
    let session = Session::with(Settings { rollback: false, ..settings() });
    let pid = session.number("os.getpid()").await;
    session.ok("x = 1").await;
    kill(pid);
    gone(&[pid]).await;
    let result = session.run("print('x' in globals())").await;
    assert_ending(&result, Finished, 0, false, Lost);
    assert_contains(
        &result.stderr,
        "lost before this one: python runtime exited unexpectedly (code=null, signal=SIGKILL)",
    );
    assert_ending(&session.run("pass").await, Finished, 0, false, Kept);
}

#[tokio::test]
async fn dropping_the_runtime_and_its_runners_ends_all_and_removes_their_folders() {
    let session = Session::with(Settings { spares: 2, ..settings() });
    session.runtime.start().await.unwrap();
    let template = session.number("os.getppid()").await;
    let root = session.runner.workspace().path().parent().unwrap().to_owned();
    let pids = [children(template), vec![template]].concat();
    drop(session);
    gone(&pids).await;
    eventually(|| !root.exists()).await;
}

#[tokio::test]
async fn a_death_while_the_template_warms_itself_is_reported() {
    // The warm-up begins some 3 ms into the first script, and takes some 50 ms.
    for milliseconds in [0, 10, 20, 40] {
        let session = Session::with(Settings { spares: 2, ..settings() });
        let code = format!("import os, time; time.sleep({milliseconds} / 1000); os._exit(3)");
        assert_ending(&session.run(&code).await, Crashed, 3, true, RolledBack);
    }
}

#[tokio::test]
async fn descendants_end_though_their_interpreter_and_the_template_die_together() {
    let session = Session::new();
    let (template, interpreter) =
        (session.number("os.getppid()").await, session.number("os.getpid()").await);
    session.ok(&format!("{DESCENDANTS}\nawait mark(pids=pids)")).await;
    let pids = pids(session.mark().await);
    // The host's one thread is busy here, so it learns of neither death before both.
    kill(interpreter);
    kill(template);
    while is_alive(interpreter) || is_alive(template) {}
    gone(&pids).await;
}
