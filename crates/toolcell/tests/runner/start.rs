use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use toolcell::{Outcome::*, Settings, State::*};

use crate::support::*;

/// `fixtures/stand-in` in place of Python.
struct StandIn(TempDir);

impl StandIn {
    fn new(behaviour: &str) -> Self {
        let stand_in = Self(tempfile::tempdir().unwrap());
        stand_in.behave(behaviour);
        stand_in
    }

    fn behave(&self, behaviour: &str) {
        fs::write(self.0.path().join("next"), behaviour).unwrap();
        fs::rename(self.0.path().join("next"), self.0.path().join("mode")).unwrap();
    }

    /// A test that waited for this start timeout would fail its bound.
    fn settings(&self) -> Settings {
        let env = [("STAND_IN", self.0.path().join("mode")), ("REAL_PYTHON", settings().python)];
        Settings {
            python: concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stand-in").into(),
            env: env.map(|(name, path)| (name.into(), path.display().to_string())).into(),
            start_timeout: Duration::from_secs(3600),
            ..settings()
        }
    }

    async fn pid(&self) -> u32 {
        let file = self.0.path().join("mode.pid");
        eventually(|| file.exists()).await;
        fs::read_to_string(file).unwrap().trim().parse().unwrap()
    }
}

async fn assert_fails_to_start(session: &Session, cause: &str) {
    let result = session.run("print(1)").await;
    assert_ending(&result, NotRun, 1, true, Kept);
    let prefix = format!(
        "Failed to start python runtime ({}): ",
        session.runtime.settings().python.display()
    );
    assert!(result.stderr.starts_with(&prefix), "{}", result.stderr);
    assert_contains(&result.stderr, cause);
}

#[tokio::test]
async fn a_failed_start_names_its_cause_and_the_next_exec_tries_again() {
    for (behaviour, cause) in [
        (
            "exits-early",
            "python runtime exited before becoming ready (code=3, signal=none)\nno such environment",
        ),
        ("closes-descriptors", "python runtime stopped reading its input"),
        ("garbles", "bytes that are not a frame"),
        ("too-old", "Python 3.9.1 is too old"),
    ] {
        let stand_in = StandIn::new(behaviour);
        let session = Session::with(stand_in.settings());
        assert_fails_to_start(&session, cause).await;
        gone(&[stand_in.pid().await]).await;
        stand_in.behave("shim");
        assert_eq!(session.ok("print(1)").await, "1\n");
    }
}

#[tokio::test]
async fn a_start_that_never_ends_times_out() {
    let stand_in = StandIn::new("never-ready");
    let session =
        Session::with(Settings { start_timeout: Duration::from_secs(1), ..stand_in.settings() });
    assert_fails_to_start(&session, "python runtime did not become ready within 1s").await;
    gone(&[stand_in.pid().await]).await;
}

#[tokio::test]
async fn stopping_after_a_failed_spawn_signals_no_process() {
    // It is in the host's process group, where a signal to id 0 would land.
    let mut bystander = Command::new("sleep").arg("60").spawn().unwrap();
    let not_executable = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
    for (python, cause) in
        [("/no/such/python".into(), "it is missing"), (not_executable, "it is not executable")]
    {
        let session = Session::with(Settings { python, ..settings() });
        assert_fails_to_start(&session, cause).await;
        assert_contains(&session.runtime.start().await.err().unwrap().to_string(), cause);
        session.runner.abort("idle");
        let exec = session.runner.exec("1");
        tokio::task::yield_now().await;
        session.runner.abort("starting");
        session.runner.dispose();
        assert!(bounded(exec).await.aborted);
        bounded(session.runtime.close()).await;
    }
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}

#[tokio::test]
async fn a_stop_during_a_start_returns_at_once_and_kills_the_process() {
    for (aborts, disposes) in [(true, false), (false, true), (true, true)] {
        let stand_in = StandIn::new("never-ready");
        let session = Session::with(stand_in.settings());
        let exec = session.runner.exec("print(1)");
        let pid = stand_in.pid().await;
        if aborts {
            session.runner.abort("early");
        }
        if disposes {
            session.runner.dispose();
        }
        assert!(!session.runner.busy());
        assert_ending(&bounded(exec).await, Aborted, 1, true, if aborts { Kept } else { Lost });
        gone(&[pid]).await;
    }
}

#[tokio::test]
async fn an_abort_spares_the_start_that_another_runner_waits_for() {
    let stand_in = StandIn::new("held");
    let first = Session::with(stand_in.settings());
    let second = first.sibling();
    let (aborted, waiting) =
        (first.runner.exec("print(1)"), second.runner.exec("import os; print(os.getppid())"));
    let pid = stand_in.pid().await;
    first.runner.abort("test");
    assert_eq!(bounded(aborted).await.outcome, Aborted);
    stand_in.behave("released");
    assert_eq!(bounded(waiting).await.stdout, format!("{pid}\n"));
}

#[tokio::test]
async fn an_exec_on_the_tick_of_an_aborted_start_runs_whole() {
    let stand_in = StandIn::new("never-ready");
    let session = Session::with(stand_in.settings());
    let first = session.runner.exec("print(1)");
    let pid = stand_in.pid().await;
    stand_in.behave("shim");
    session.runner.abort("test");
    let second = session.runner.exec("print(2)");
    assert_eq!(bounded(first).await.outcome, Aborted);
    assert_eq!(bounded(second).await.stdout, "2\n");
    gone(&[pid]).await;
}

#[tokio::test]
async fn a_preload_that_cannot_be_forked_is_refused_by_name() {
    let modules = tempfile::tempdir().unwrap();
    for (name, source, cause) in [
        (
            "threaded",
            "import threading, time\nthreading.Thread(target=time.sleep, args=[60]).start()",
            "another thread",
        ),
        ("connected", "import socket\npair = socket.socketpair()", "a socket"),
        ("reading", "file = open(__file__)", "a file, a pipe or a socket was open"),
        ("broken", "1 / 0", "ZeroDivisionError"),
    ] {
        fs::write(modules.path().join(format!("{name}.py")), source).unwrap();
        let env = [("PYTHONPATH".into(), modules.path().display().to_string())].into();
        let session = Session::with(Settings {
            env,
            preload: vec!["json".into(), name.into()],
            ..settings()
        });
        assert_fails_to_start(&session, &format!("cannot preload {name}: ")).await;
        assert_fails_to_start(&session, cause).await;
    }
}

#[test]
fn a_system_that_refuses_what_ending_processes_needs_is_named_without_a_traceback() {
    let subreaper = Some((0, libc::PR_SET_CHILD_SUBREAPER as u64));
    for (call, argument, cause) in
        [(libc::SYS_prctl, subreaper, "subreaper"), (libc::SYS_pidfd_open, None, "pidfd_open")]
    {
        with_refused_call((call, libc::EPERM), argument, async move || {
            let session = Session::new();
            assert_fails_to_start(&session, cause).await;
            assert_eq!(session.run("1").await.stderr.lines().count(), 1);
        });
    }
}

#[tokio::test]
async fn a_thread_that_pythons_own_start_leaves_is_refused_without_any_preload() {
    let modules = tempfile::tempdir().unwrap();
    let with = |source: &str| {
        fs::write(modules.path().join("sitecustomize.py"), source).unwrap();
        let env = [("PYTHONPATH".into(), modules.path().display().to_string())].into();
        Session::with(Settings { env, ..settings() })
    };
    let session =
        with("import threading, time; threading.Thread(target=time.sleep, args=[60]).start()");
    assert_fails_to_start(&session, "another thread was running").await;
    assert_fails_to_start(&session, ".pth file or sitecustomize").await;
    with("import numpy").ok("pass").await; // Its idle threads end before a fork.
    // musl has no `gnu_get_libc_version`.
    let musl = "import ctypes
find = ctypes.PyDLL.__getattr__
ctypes.PyDLL.__getattr__ = lambda self, name: find(self, name.replace('gnu_get', 'missing'))";
    assert_fails_to_start(&with(musl), "not tested with musl").await;
}
