//! What a script can rely on, whatever earlier scripts did.

use toolcell::{Settings, State};

use crate::support::*;

#[tokio::test]
async fn get_event_loop_works_whatever_became_of_the_last_loop() {
    for spares in [0, 2] {
        let first = Session::with(Settings { spares, ..settings() });
        for earlier in [
            "asyncio.run(echo())",
            "await echo(); asyncio.set_event_loop(None)",
            "asyncio.set_event_loop(loop := asyncio.new_event_loop()); loop.close()",
            "asyncio.get_event_loop().close()",
            "asyncio.get_event_loop().stop()",
            "threading.Thread(target=asyncio.get_event_loop().run_forever).start(); time.sleep(0.1)",
            "import uvloop; uvloop.run(echo())",
        ] {
            let session = first.sibling();
            session.ok("import asyncio, threading, time").await;
            session.ok(earlier).await;
            let code =
                "print(asyncio.get_event_loop().run_until_complete(asyncio.sleep(0.001, 1)))";
            assert_eq!(session.ok(code).await, "1\n", "{earlier}");
            session.ok("await echo()").await;
        }
    }
    let session = Session::new();
    session.ok("import asyncio; asyncio.run(echo())").await;
    session.ok("asyncio.get_event_loop().run_until_complete(echo())").await;
    assert_eq!(session.abort_after("").await.state, State::RolledBack);
    session.ok("asyncio.set_event_loop(own := asyncio.new_event_loop())").await;
    session.ok("assert asyncio.get_event_loop() is own").await;
}

#[tokio::test]
async fn uvloop_calls_tools_and_leaves_the_session_alive() {
    let session = Session::new();
    let code = "import uvloop; print(len(uvloop.run(echo(text='x' * 5_000_000))))";
    assert_eq!(session.ok(code).await, "5000011\n");
    let pid = session.number("os.getpid()").await;
    // Only an interpreter that has waited for its next script shows the fault.
    let stat = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    eventually(|| stat().contains(") S ")).await;
    assert_eq!(session.number("os.getpid()").await, pid);
}

#[tokio::test]
async fn each_scripts_first_basic_config_takes_effect_and_lasts_until_the_next() {
    let session = Session::new();
    let library =
        "open('loud.py', 'w').write('import logging; logging.basicConfig()'); import loud";
    for (code, stderr) in [
        ("import logging; logging.warning('a')", "WARNING:root:a\n"),
        ("logging.basicConfig(level='INFO', format='1 %(message)s'); logging.info('b')", "1 b\n"),
        (library, ""),
        ("logging.info('c'); logging.disable(); logging.root.setLevel('CRITICAL')", "1 c\n"),
        (
            "for n in 2, 3: logging.basicConfig(format=f'{n} %(message)s'); logging.error('d')",
            "2 d\n2 d\n",
        ),
    ] {
        assert_eq!(session.run(code).await.stderr, stderr, "{code}");
    }
}

#[tokio::test]
async fn the_working_directory_lasts_unless_it_is_deleted() {
    let session = Session::new();
    session.ok("import os; home = os.getcwd(); os.mkdir('d'); os.chdir('d')").await;
    session.ok("assert os.getcwd() == home + '/d'; os.rmdir('../d')").await;
    session.ok("assert os.getcwd() == home").await;
}

#[tokio::test]
async fn the_tools_and_the_main_guard_outlast_a_clearing_of_the_globals() {
    let session = Session::new();
    for clear in [
        "globals().clear()",
        "for name in dir(): del globals()[name]",
        "del echo, display; __name__ = 'other'",
        "import sys; del sys.modules['__main__']",
    ] {
        session.ok(clear).await;
        session.abort_after("").await;
        let code = "import pickle
def f(): pass
if __name__ == '__main__': display(await echo(), len(tools), ToolError, pickle.loads(pickle.dumps(f)) is f)";
        assert_eq!(
            session.ok(code).await,
            "{}\n4\n<class '__main__.ToolError'>\nTrue\n",
            "{clear}"
        );
    }
    session.ok("echo = 5").await;
    assert_eq!(session.number("echo").await, 5);
}

#[tokio::test]
async fn a_call_that_is_never_awaited_is_reported_whatever_the_warning_filters_say() {
    let session = Session::new();
    session.ok("import contextlib, io, logging, warnings\nasync def notify(): await echo()").await;
    for mute in [
        "warnings.simplefilter('ignore')",
        "logging.captureWarnings(True)",
        "warnings.simplefilter('error')",
    ] {
        session.ok(mute).await;
        for (code, name) in [
            ("for n in range(3): echo(n=n)", "echo"),
            ("notify(); pass", "notify"),
            ("with contextlib.redirect_stderr(io.StringIO()): list(map(echo, [{}]))", "echo"),
        ] {
            let stderr = session.run(code).await.stderr;
            let warning = format!(">:1: RuntimeWarning: coroutine '{name}' was never awaited");
            assert_eq!(stderr.matches(&warning).count(), 1, "{mute}; {code}: {stderr}");
        }
    }
}

#[tokio::test]
async fn a_call_that_is_stored_without_await_is_pointed_out() {
    let first = Session::new();
    for (code, note) in [
        ("r = echo()", "`r` holds a call without `await`"),
        ("r = [echo() for _ in 'ab']", "`r` holds a call without `await`"),
        ("async def main(): pass\nr = main()", "`r` holds a call without `await`"),
        ("r = {n: {'sent': echo()} for n in 'ab'}", "2 call(s) are stored without `await`"),
    ] {
        let session = first.sibling();
        assert_contains(&session.run(code).await.stderr, note);
        assert_eq!(session.run("pass").await.stderr, "");
    }
    first.ok("r = [echo(), echo()]").await;
    assert_eq!(first.run("import asyncio; await asyncio.gather(*r)").await.stderr, "");
}
