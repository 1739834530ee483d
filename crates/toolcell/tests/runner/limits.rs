use futures_util::future::join_all;
use toolcell::{Outcome::*, Settings, State::*};

use crate::support::*;

const MIB: u64 = 1 << 20;

#[tokio::test]
async fn a_script_over_the_memory_limit_is_stopped_and_rolled_back() {
    let session = Session::with(Settings { memory_limit: 100 * MIB, ..settings() });
    session.ok("import mmap, os, time\nx = 1").await;
    for code in [
        "held = b'x' * (300 << 20)\ntime.sleep(60)",
        "held = b'x' * (105 << 20)",
        "held = mmap.mmap(-1, 300 << 20)\nfor _ in range(300): held.write(bytes(1 << 20))\ntime.sleep(60)",
        // A child whose main thread has exited.
        "import ctypes, threading
if not os.fork():
    threading.Thread(target=lambda: (time.sleep(0.1), b'x' * (300 << 20), time.sleep(60))).start()
    ctypes.CDLL(None).pthread_exit(0)
time.sleep(60)",
        "for _ in range(5):\n    if not os.fork():\n        held = b'x' * (40 << 20)\n        break\ntime.sleep(60)",
    ] {
        let result = session.run(&format!("x = 2\n{code}")).await;
        assert_ending(&result, Crashed, 137, true, RolledBack);
        assert_contains(
            &result.stderr,
            "script stopped: it passed its 100.0 MiB memory limit (memory_limit)\n",
        );
        assert_eq!(session.number("x").await, 1);
    }
}

#[tokio::test]
async fn reservations_and_pages_shared_with_forks_do_not_count_as_memory() {
    let session = Session::with(Settings { memory_limit: 150 * MIB, ..settings() });
    let code = "import mmap, multiprocessing, time
reserved, held = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE), b'x' * (60 << 20)
with multiprocessing.Pool(4) as pool: pool.map(time.sleep, [0.3] * 4)";
    session.ok(code).await;
}

#[tokio::test]
async fn when_the_runtime_runs_short_the_script_that_grows_pays_and_not_a_larger_idle_session() {
    let idle = Session::with(Settings { total_memory_limit: Some(200 * MIB), ..settings() });
    idle.ok("held = b'x' * (140 << 20)").await;
    let growing = idle.sibling();
    growing.ok("import time; x = 1").await;
    for rest in ["time.sleep(60)", ""] {
        let result = growing.run(&format!("held = b'x' * (70 << 20)\n{rest}")).await;
        assert_ending(&result, Crashed, 137, true, RolledBack);
        assert_contains(&result.stderr, "all runners together passed their 200.0 MiB memory limit");
    }
    assert_eq!(growing.number("len(b'x' * (20 << 20)) and x").await, 1);
    assert_ending(&idle.run("len(held)").await, Finished, 0, false, Kept);
}

#[tokio::test]
async fn a_session_that_grows_through_many_short_scripts_loses_only_the_last() {
    let idle = Session::with(Settings { total_memory_limit: Some(200 * MIB), ..settings() });
    idle.ok("held = b'x' * (150 << 20)").await;
    let (growing, mut steps) = (idle.sibling(), 0);
    growing.ok("held = []").await;
    while growing.run("held.append(b'x' * (600 << 10))").await.state == Kept {
        steps += 1;
        assert!(steps < 120);
    }
    // The runtime is full now. A script that needs a little room, as one that frees memory may,
    // must still run.
    let needs_room = "room = b'x' * (2 << 20)\n";
    assert_eq!(growing.ok(&format!("{needs_room}print(len(held))")).await, format!("{steps}\n"));
    assert_ending(&idle.run(needs_room).await, Finished, 0, false, Kept);
}

#[tokio::test]
async fn many_scripts_that_grow_at_once_are_all_held_to_the_total() {
    let idle = Session::with(Settings { total_memory_limit: Some(300 * MIB), ..settings() });
    idle.ok("held = b'x' * (100 << 20)").await;
    let sessions = Vec::from_iter((0..10).map(|_| idle.sibling()));
    let grow = "import time; held = []\nfor _ in range(250): held.append(b'x' * (1 << 20))\ntime.sleep(600)";
    for result in join_all(sessions.iter().map(|session| session.run(grow))).await {
        assert_contains(&result.stderr, "(total_memory_limit)");
    }
    assert_ending(&idle.run("len(held)").await, Finished, 0, false, Kept);
}

#[tokio::test]
async fn a_copy_gives_way_to_a_script_that_rewrites_more_than_fits_beside_it() {
    let session = Session::with(Settings { total_memory_limit: Some(200 * MIB), ..settings() });
    session.ok("import os; held = bytearray(b'x') * (120 << 20)").await;
    let template = session.number("os.getppid()").await;
    let (exec, _) =
        session.begin("await mark(); held[::4096] = bytes(120 << 8); await hang()").await;
    eventually(|| children(template).len() == 1).await;
    session.runner.abort("test");
    let result = bounded(exec).await;
    assert_ending(&result, Aborted, 1, true, Lost);
    assert_contains(&result.stderr, "the rollback copy had to give way");
}

#[tokio::test]
async fn the_kernel_is_told_to_kill_interpreters_before_the_host() {
    let session = Session::new();
    let pid = session.number("os.getpid()").await;
    assert_eq!(std::fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap(), "1000\n");
}

#[tokio::test]
async fn a_script_over_the_process_limit_is_stopped_with_all_that_it_started() {
    let session = Session::with(Settings { process_limit: 8, ..settings() });
    let template = session.number("os.getppid()").await;
    for (code, limit) in [
        ("for _ in range(5): os.fork()", "8 processes (process_limit)"),
        (
            "for _ in range(200): threading.Thread(target=time.sleep, args=[60]).start()",
            "128 threads",
        ),
    ] {
        let result = session.run(&format!("import threading, time\n{code}\ntime.sleep(60)")).await;
        assert_ending(&result, Crashed, 137, true, RolledBack);
        assert_contains(&result.stderr, limit);
        session.ok("pass").await;
        eventually(|| children(template).len() == 2).await;
    }
}

#[tokio::test]
async fn a_script_over_the_file_limit_is_told_so() {
    let session = Session::with(Settings { file_limit: MIB, ..settings() });
    for code in [
        "open('big', 'wb').write(bytes(2 << 20))",
        "import os; os.truncate('big', 2 << 20)",
        "import subprocess; subprocess.run('head -c 2M /dev/zero >big', shell=True, check=True)",
    ] {
        assert_contains(&session.raises(code).await, "1.0 MiB size limit (file_limit)");
        assert_eq!(session.runner.workspace().list().unwrap()[0].size, MIB);
    }
}

#[tokio::test]
async fn a_flood_of_output_keeps_its_head_and_tail_and_whole_characters() {
    let session = Session::with(Settings { output_limit: 1000, ..settings() });
    for pad in ["", "x", "xx"] {
        let stdout = session
            .ok(&format!(
                "print('{pad}head')\nfor _ in range(20): print('語' * 100_000)\nprint('{pad}tail')"
            ))
            .await;
        assert!(stdout.len() < 1100 && !stdout.contains('\u{fffd}'), "{stdout}");
        assert!(
            stdout.starts_with(&format!("{pad}head\n語"))
                && stdout.ends_with(&format!("語\n{pad}tail\n"))
        );
        assert_contains(&stdout, " bytes omitted (output_limit) ...]\n");
    }
    let result = session.abort_after("import os, subprocess\nflood = subprocess.Popen(['timeout', '60', 'yes'])\nos.write(1, bytes(1 << 20))").await;
    assert!(result.outcome == Aborted && result.stdout.len() < 1100);
}
