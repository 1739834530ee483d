use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::mpsc;
use toolcell::{
    CallStatus, ExecOptions, Functions, Outcome::*, Reply, Runner, Runtime, Settings, State::*,
    Stream, Tool,
};

use crate::support::*;

#[tokio::test]
async fn exec_claims_the_runner_at_once_and_a_second_is_refused() {
    let session = Session::new();
    let first = session.runner.exec("print(await echo())");
    assert!(session.runner.busy());
    let second = session.run("print('never')").await;
    assert_ending(&second, NotRun, 1, true, Kept);
    assert_contains(&second.stderr, "already running");
    assert_eq!(bounded(first).await.stdout, "{}\n");
    assert!(!session.runner.busy());
}

#[tokio::test]
async fn abort_settles_a_script_whatever_it_is_doing() {
    let session = Session::new();
    let in_grace = "import time\ntry:\n    time.sleep(60)\nexcept KeyboardInterrupt:\n    await mark()\n    while True: pass";
    for (code, limit) in [
        (SPIN, 60_000),
        ("await hang()", 60_000),
        ("await mark()\nimport time; time.sleep(60)", 60_000),
        (in_grace, 200),
    ] {
        session.ok("import asyncio").await;
        let exec = session.limited(code, limit);
        while session.mark().await == "cancelled" {}
        session.runner.abort("turn ended");
        assert!(!session.runner.busy());
        let result = bounded(exec).await;
        assert_ending(&result, Aborted, 1, true, RolledBack);
        assert!(
            result.stderr.starts_with("script aborted by host: turn ended\n"),
            "{}",
            result.stderr
        );
    }
}

#[tokio::test]
async fn abort_does_nothing_when_idle() {
    let session = Session::new();
    session.runner.abort("early");
    let pid = session.number("os.getpid()").await;
    session.runner.abort("late");
    assert_eq!(session.number("os.getpid()").await, pid);
}

#[tokio::test]
async fn a_script_aborted_before_it_is_sent_never_runs() {
    let session = Session::with(Settings { rollback: false, ..settings() });
    for setup in [None, Some("x = 1")] {
        if let Some(setup) = setup {
            session.ok(setup).await;
        }
        let exec = session.runner.exec("x = 2; open('ran', 'w')");
        session.runner.abort("same tick");
        assert_ending(&bounded(exec).await, Aborted, 1, true, Kept);
    }
    assert_eq!(session.ok("import os; print(x, os.listdir())").await, "1 []\n");
}

#[tokio::test]
async fn abort_cancels_calls_in_flight_at_their_handler() {
    let session = Session::new();
    let (exec, _) = session.begin("await echo()\nawait hang()").await;
    session.runner.abort("test");
    assert_eq!(session.mark().await, "cancelled");
    let statuses: Vec<_> = bounded(exec).await.calls.iter().map(|call| call.status).collect();
    assert_eq!(statuses, [CallStatus::Ok, CallStatus::Unknown]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_call_is_dispatched_after_abort_returns() {
    let (aborted, late) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)));
    let (is_aborted, count) = (aborted.clone(), late.clone());
    let tools = Functions::new().with(Tool::new("tick"), move |_| {
        let (is_aborted, count) = (is_aborted.clone(), count.clone());
        async move {
            count.fetch_add(is_aborted.load(SeqCst).into(), SeqCst);
            Ok(Reply::default())
        }
    });
    let session = Session::on(&Runtime::new(settings()), tools);
    session.ok("import asyncio").await;
    for _ in 0..30 {
        let (exec, _) = session.begin("await asyncio.gather(*[tick() for _ in range(200)], mark(), *[tick() for _ in range(5000)])\nwhile True: pass").await;
        session.runner.abort("test");
        aborted.store(true, SeqCst);
        bounded(exec).await;
        session.ok("pass").await;
        aborted.store(false, SeqCst);
    }
    assert_eq!(late.load(SeqCst), 0);
}

#[tokio::test]
async fn a_handler_may_abort_its_own_runner() {
    let slot: Arc<OnceLock<Arc<Runner>>> = Arc::default();
    let runner = slot.clone();
    let tools = Functions::new().with(Tool::new("quit_now"), move |_| {
        runner.get().unwrap().abort("from a tool");
        async { Ok(Reply::default()) }
    });
    let session = Session::on(&Runtime::new(settings()), tools);
    slot.set(session.runner.clone()).ok();
    // In one write, so that the host has both calls before it dispatches the first.
    let call =
        |call, tool| toolcell_protocol::FromInterpreter::Call { call, tool, arguments: "{}" };
    let calls = forged([call(1, "quit_now"), call(2, "mark")]);
    let result =
        session.run(&format!("import os, time; os.write(200, {calls}); time.sleep(600)")).await;
    assert_ending(&result, Aborted, 1, true, RolledBack);
    assert!(!session.has_mark());
    assert_eq!(result.calls[1].status, CallStatus::Unsent);
    session.runtime.close().await;
}

#[tokio::test]
async fn dispose_settles_the_script_and_every_later_exec() {
    let session = Session::new();
    let (exec, _) = session.begin(SPIN).await;
    session.runner.dispose();
    session.runner.dispose();
    assert!(!session.runner.busy());
    for result in [bounded(exec).await, session.run("1").await, session.run("2").await] {
        assert_ending(&result, Aborted, 1, true, Lost);
        assert!(result.stderr.starts_with("code_execution runner disposed\n"));
    }
}

#[tokio::test]
async fn dropping_a_runner_disposes_of_it() {
    let session = Session::new();
    let pid = session.number("os.getpid()").await;
    let (exec, _) = session.begin(SPIN).await;
    drop(session.runner);
    assert_contains(&bounded(exec).await.stderr, "code_execution runner disposed");
    gone(&[pid]).await;
}

#[tokio::test]
async fn dropping_an_exec_aborts_it_but_no_later_one() {
    let session = Session::new();
    session.ok("x = 1").await;
    drop(session.begin(&format!("x = 2\n{SPIN}")).await);
    assert!(!session.runner.busy());

    let (settled, _) = session.begin(SPIN).await;
    session.runner.abort("test");
    let next = session.runner.exec("print(x)");
    drop(settled);
    assert_eq!(bounded(next).await.stdout, "1\n");
}

#[test]
fn an_exec_settles_when_its_async_runtime_shuts_down() {
    let executor = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (session, exec, pid) = executor().block_on(async {
        let session = Session::new();
        let pid = session.number("os.getpid()").await;
        let (exec, _) = session.begin(SPIN).await;
        (session, exec, pid)
    });
    executor().block_on(async {
        assert_ending(&bounded(exec).await, Aborted, 1, true, Lost);
        assert_ending(&session.run("1").await, Aborted, 1, true, Lost);
        gone(&[pid]).await;
    });
}

#[tokio::test]
async fn nothing_of_an_aborted_script_reaches_the_next() {
    let session = Session::new();
    session.ok("import asyncio, subprocess, time").await;
    for _ in 0..10 {
        let noisy = "subprocess.Popen(['yes', 'stale'])\nasyncio.create_task(hang())\nwhile True:\n    print('stale')\n    await echo()";
        let (first, _) = session.begin(noisy).await;
        session.runner.abort("test");
        let second = session.runner.exec("print(await echo(n=2))");
        assert_eq!(bounded(first).await.outcome, Aborted);
        let second = bounded(second).await;
        assert_ending(&second, Finished, 0, false, Kept);
        assert_eq!((&*second.stdout, &*second.stderr, second.call_count), ("{\"n\":2}\n", "", 1));
        assert_eq!(session.mark().await, "cancelled");
    }
}

#[tokio::test]
async fn an_interrupt_that_comes_as_its_script_ends_spares_the_next() {
    let session = Session::new();
    session.ok("import time").await;
    for tenths in 0..40 {
        let racing = bounded(session.limited(&format!("time.sleep({tenths} / 10_000)"), 1)).await;
        assert!(matches!(racing.outcome, Finished | TimedOut), "{racing:?}");
        assert_ending(&session.run("time.sleep(0.003)").await, Finished, 0, false, Kept);
    }
}

#[tokio::test]
async fn the_time_limit_interrupts_once_and_cleanup_runs() {
    let session = Session::new();
    session.ok("import asyncio, os, queue, subprocess, time, traceback, uvloop\nawait echo()\nasync def spin():\n    while True: pass").await;
    let ways = [
        "await asyncio.sleep(60)",
        "await hang()",
        "time.sleep(60)",
        "queue.Queue().get()",
        "os.read(os.pipe()[0], 1)",
        "subprocess.run(['sleep', '60'])",
        "subprocess.run(['sleep', '60'], capture_output=True)",
        "await echo(); subprocess.run(['sleep', '60'], capture_output=True)",
        "os.system('exec sleep 60')",
        "while True: pass",
        "while True:\n        pass",
        "while True:pass",
        "while(1):pass",
        "while 'busy':\tcontinue",
        "while n:\n        continue",
        "while True:\n        if n: continue",
        "for _ in iter(int, 1): pass",
        "uvloop.run(hang())",
        "while True:\n        await echo()",
        "while True:\n        await asyncio.sleep(0)",
        "await asyncio.gather(spin(), asyncio.sleep(60))",
        "asyncio.run(asyncio.sleep(60))",
        "asyncio.run(hang())",
        "await asyncio.to_thread(time.sleep, 3)",
    ];
    for (n, way) in ways.iter().enumerate() {
        // The cleanup outlasts several repeats of the signal.
        let code = format!(
            "n = {n}\ntry:\n    {way}\nexcept Exception:\n    pass\nfinally:\n    time.sleep(0.07)\n    print('cleaned')"
        );
        let result = bounded(session.limited(&code, 300)).await;
        assert_eq!(result.stdout, "cleaned\n", "{way}");
        assert_ending(&result, TimedOut, 1, false, Kept);
        assert_contains(&result.stderr, "\nscript stopped: it reached its 0.3s time limit\n");
        assert_eq!(session.number("n").await as usize, n);
    }
}

#[tokio::test]
async fn an_interrupt_inside_print_leaves_the_stream_usable() {
    let session = Session::new();
    for width in [1, 100, 100_000].repeat(5) {
        let flood = format!("while True:\n    print('x' * {width})");
        assert_ending(&bounded(session.limited(&flood, 10)).await, TimedOut, 1, false, Kept);
        assert_eq!(session.ok("print('next')").await, "next\n");
    }
}

#[tokio::test]
async fn a_script_that_catches_its_interrupt_or_raises_something_else_has_timed_out() {
    let session = Session::new();
    session.ok("import asyncio, sys, time\nawait echo()").await;
    for way in ["time.sleep(60)", "await asyncio.sleep(60)"] {
        for (then, is_hidden) in [("pass", true), ("sys.exit(0)", true), ("1 / 0", false)] {
            let code =
                format!("try: {way}\nexcept BaseException: pass\nprint(await echo()); {then}");
            let result = bounded(session.limited(&code, 100)).await;
            assert_ending(&result, TimedOut, 1, false, Kept);
            assert_eq!(result.stdout, "{}\n");
            assert_contains(&result.stderr, "script stopped: it reached its 0.1s time limit\n");
            assert_eq!(result.stderr.contains("caught the interrupt"), is_hidden);
        }
    }
}

#[tokio::test]
async fn a_library_that_catches_the_interrupt_does_not_hide_the_time_limit() {
    let session = Session::new();
    // With a second thread, duckdb sometimes goes on after an interrupt, and must then be killed.
    session.ok("import duckdb, numpy; duckdb.sql('set threads = 1')").await;
    session.ok("from sklearn.neural_network import MLPRegressor").await;
    for code in [
        "MLPRegressor(max_iter=10**9, n_iter_no_change=10**9).fit(numpy.eye(50), range(50))",
        "duckdb.sql('select count(*) from range(100000000000) where random() > .5').fetchall()",
    ] {
        let result = bounded(session.limited(code, 500)).await;
        assert_ending(&result, TimedOut, 1, false, Kept);
        assert_contains(&result.stderr, "\nscript stopped: it reached its 0.5s time limit\n");
    }
}

#[tokio::test]
async fn an_interpreter_that_exits_in_its_grace_has_both_notes() {
    let session = Session::new();
    session.ok("import os, time").await;
    let code = "try: time.sleep(60)\nfinally: os.write(2, b'no newline'); os._exit(3)";
    let result = bounded(session.limited(code, 300)).await;
    assert_ending(&result, TimedOut, 3, true, RolledBack);
    assert_contains(
        &result.stderr,
        "no newline\npython runtime exited unexpectedly (code=3, signal=none)\n\
         script stopped: it reached its 0.3s time limit\n",
    );
}

#[tokio::test]
async fn a_script_that_outlasts_the_grace_is_killed_with_a_note_on_its_own_line() {
    let session = Session::with(Settings { grace: Duration::from_millis(100), ..settings() });
    session.ok("x = 1").await;
    let code = "x = 2\nimport os\nos.write(2, b'no newline')\nwhile True:\n    try:\n        while True: os.getpid()\n    except BaseException: pass";
    let result = bounded(session.limited(code, 300)).await;
    assert_ending(&result, TimedOut, 137, true, RolledBack);
    assert_contains(
        &result.stderr,
        "no newline\nscript stopped: it reached its 0.3s time limit, did not respond",
    );
    assert_eq!(session.number("x").await, 1);
}

#[tokio::test]
async fn lines_printed_before_an_abort_or_a_crash_are_in_the_result() {
    let session = Session::new();
    let prints = "import os, sys\nfor n in range(3000): print(n)\nprint('warned', file=sys.stderr)";
    for result in
        [session.abort_after(prints).await, session.run(&format!("{prints}\nos.abort()")).await]
    {
        assert_eq!(result.stdout.lines().count(), 3000);
        assert!(result.stderr.starts_with("warned\n"));
    }
}

#[tokio::test]
async fn output_streams_while_the_script_runs_and_a_stalled_listener_delays_no_abort() {
    let session = Session::new();
    let (output, mut outputs) = mpsc::channel(1);
    let options = ExecOptions { output: Some(output), ..ExecOptions::default() };
    let exec = session
        .runner
        .exec_with("print('first')\nawait mark()\nwhile True: print('more' * 100)", options);
    let first = bounded(outputs.recv()).await.unwrap();
    assert_eq!((first.stream, &first.bytes[..6]), (Stream::Stdout, &b"first\n"[..]));
    session.mark().await;
    eventually(|| !outputs.is_empty()).await;
    session.runner.abort("test");
    let result = bounded(exec).await;

    let mut streamed = [first.bytes, Vec::new()];
    while let Some(output) = bounded(outputs.recv()).await {
        streamed[output.stream as usize].extend(output.bytes);
    }
    assert_eq!(streamed, [result.stdout.into_bytes(), result.stderr.into_bytes()]);
}

#[tokio::test]
async fn an_idle_interpreter_is_reclaimed_and_the_next_result_says_so() {
    let session = Session::with(Settings { idle_reclaim: Duration::from_millis(50), ..settings() });
    let pid = session.number("__import__('time').sleep(0.3) or (x := os.getpid())").await;
    gone(&[pid]).await;
    let result = session.run("print('x' in globals())").await;
    assert_ending(&result, Finished, 0, false, Lost);
    assert_eq!(result.stdout, "False\n");
    assert_contains(&result.stderr, "reclaimed after 0.05s");
}

#[tokio::test]
async fn a_script_over_the_source_limit_is_refused() {
    let session = Session::new();
    let script = |length: usize| "#".repeat(length - 2) + "\n7";
    assert_eq!(session.run(&script(8 << 20)).await.value.as_deref(), Some("7"));
    let result = session.run(&script((8 << 20) + 1)).await;
    assert_ending(&result, NotRun, 1, true, Kept);
    assert_contains(&result.stderr, "source_limit");
}

#[tokio::test]
async fn a_deferred_exec_holds_the_runner_and_begins_only_when_it_is_told_to() {
    let session = Session::new();
    let defer = |code| {
        session.runner.exec_with(code, ExecOptions { deferred: true, ..ExecOptions::default() })
    };
    let (first, sibling) = (defer("x = 1"), session.sibling());
    sibling.ok("pass").await;
    let stale = first.abort_handle();
    session.runner.abort("first");
    let second = defer("'x' in dir()");
    stale.begin();
    sibling.ok("pass").await;
    assert!(session.runner.busy());
    second.abort_handle().begin();
    assert_contains(&bounded(first).await.stderr, "It never ran.");
    assert_eq!(bounded(second).await.value.as_deref(), Some("False"));
}

#[tokio::test]
async fn an_interrupt_while_a_cold_interpreter_is_still_importing_spares_the_session() {
    for milliseconds in [0, 10, 25] {
        let session = Session::new();
        let result = bounded(session.limited("await hang()", milliseconds)).await;
        assert_ending(&result, TimedOut, 1, false, Kept);
        assert_eq!(session.ok("print(await echo())").await, "{}\n");
    }
}

#[tokio::test]
async fn an_abort_that_overtakes_a_scripts_end_leaves_working_streams() {
    let session = Session::new();
    session.ok("import os, subprocess, time\nx = 1").await;
    let code = "subprocess.Popen(['sleep', '60'])
await mark(pid=os.getpid())
open('answered', 'w')
while not os.path.exists('go'): pass";
    let (exec, mark) = session.begin(code).await;
    let workspace = session.runner.workspace();
    eventually(|| workspace.read("answered").is_ok()).await;
    workspace.write("go", "").unwrap();
    // This blocks the driver until the script has ended and its interpreter waits.
    let (stat, began) = (format!("/proc/{}/stat", mark["pid"]), std::time::Instant::now());
    while !std::fs::read_to_string(&stat).unwrap().contains(") S ") {
        assert!(began.elapsed() < Duration::from_secs(60));
    }
    tokio::task::yield_now().await; // The driver is woken by the script's end, and has yet to run.
    session.runner.abort("test");
    bounded(exec).await;
    assert_eq!(session.ok("print(x)").await, "1\n");
}

#[tokio::test]
async fn the_time_limit_lets_a_librarys_import_finish_but_not_a_workspace_modules() {
    let session = Session::new();
    let module = "import time\\ntime.sleep({})\\nwhole = True";
    let setup = format!(
        "import os, sys; sys.path.append(os.environ['TMPDIR'])
open(sys.path[-1] + '/library.py', 'w').write('{module}'.format(0.5))
open('own.py', 'w').write('{module}'.format(100))"
    );
    session.ok(&setup).await;
    for script in ["import library\nwhile True: pass", "import own"] {
        assert_ending(&bounded(session.limited(script, 200)).await, TimedOut, 1, false, Kept);
    }
    assert_eq!(session.ok("print(library.whole)").await, "True\n");
}
