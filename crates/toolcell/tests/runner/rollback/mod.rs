mod databases;
mod files;
mod streams;
mod threads;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use toolcell::{ExecResult, Outcome::*, Settings, State::*};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    Abort,
    Grace,
    Memory,
    Exit,
    Segfault,
    Outside,
}

const STOPS: [Stop; 6] =
    [Stop::Abort, Stop::Grace, Stop::Memory, Stop::Exit, Stop::Segfault, Stop::Outside];

fn stoppable() -> Settings {
    Settings { grace: Duration::from_millis(10), memory_limit: 64 << 20, ..settings() }
}

/// Runs the code, and then ends its script in this way.
async fn stop(session: &Session, code: &str, stop: Stop) -> ExecResult {
    let code = format!("import ctypes, os, signal\n{code}");
    match stop {
        Stop::Abort => session.abort_after(&code).await,
        Stop::Grace => {
            bounded(session.limited(
                &format!("{code}\nsignal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile True: pass"),
                300,
            ))
            .await
        }
        Stop::Memory => session.run(&format!("{code}\nhuge = b'x' * (80 << 20)")).await,
        Stop::Exit => session.run(&format!("{code}\nos._exit(3)")).await,
        Stop::Segfault => session.run(&format!("{code}\nctypes.string_at(0)")).await,
        Stop::Outside => {
            let (exec, mark) = session
                .begin(&format!("{code}\nawait mark(pid=os.getpid())\nwhile True: pass"))
                .await;
            kill(mark["pid"].as_u64().unwrap() as u32);
            bounded(exec).await
        }
    }
}

/// Runs the script, and kills the idle interpreter once that has its copy.
async fn kill_after_first_script(session: &Session, code: &str) {
    let ids = "import os; print(os.getppid(), os.getpid(), os.open('marker', os.O_CREAT))";
    let printed = session.ok(&format!("{code}\n{ids}")).await;
    let [template, pid, marker] =
        Vec::from_iter(printed.split_whitespace().map(|id| id.parse::<u32>().unwrap()))[..]
    else {
        panic!()
    };
    // The copy replaces the file with a descriptor that cannot read, once the host has accepted it.
    let is_accepted = |copy: u32| {
        let link = std::fs::symlink_metadata(format!("/proc/{copy}/fd/{marker}"));
        link.is_ok_and(|link| link.mode() & libc::S_IRUSR == 0)
    };
    eventually(|| children(template).into_iter().any(is_accepted)).await;
    kill(pid);
    gone(&[pid]).await;
}

/// A session of three scripts, of which the second is aborted.
struct Case {
    before: &'static str,
    stopped: &'static str,
    /// How each entry of the result's `missing` begins.
    missing: &'static [&'static str],
    /// It must succeed.
    after: &'static str,
}

const PRELUDE: &str = "import contextlib, fcntl, gzip, mmap, multiprocessing, os, socket, sqlite3
import gc, subprocess, sys, threading, time
gc.disable() # A collection that happens to run must not hide a leftover.
def raises(action):
    try: action()
    except Exception: return True
def elsewhere(code): return subprocess.check_output([sys.executable, '-c', code], text=True).strip()
def add_sqlite_row():
    with sqlite3.connect('s.db', 0) as new: new.execute('insert into t values (0)')
def sqlite_rows():
    query = 'select count(*) from t, pragma_integrity_check where integrity_check = char(111, 107)'
    return int(elsewhere(f'import sqlite3; print(*sqlite3.connect(\"s.db\").execute({query!r}).fetchone())'))
def duckdb_rows():
    return int(elsewhere('import duckdb; db = duckdb.connect(\"d.db\"); print(len(db.table(\"t\")))'))";

/// Each case must also survive a second stop, which uses nothing and so closes nothing more.
async fn play(settings: Settings, cases: &[Case]) {
    let first = Session::with(settings);
    for Case { before, stopped, missing, after } in cases {
        let session = first.sibling();
        session.ok(&format!("{PRELUDE}\nvalue = 1\n{before}")).await;
        let result = session.abort_after(&format!("value = 2\n{stopped}")).await;
        let context = format!("{before}\n{stopped}\n{}", result.stderr);
        assert_eq!((result.state, result.missing.len()), (RolledBack, missing.len()), "{context}");
        for (found, wanted) in result.missing.iter().zip(*missing) {
            assert!(found.starts_with(wanted) && !found.contains("-journal"), "{context}");
            assert_contains(&result.stderr, wanted.trim_start_matches("child process "));
        }
        let again = session.run("os._exit(1)").await;
        assert_eq!((again.state, again.missing), (RolledBack, vec![]), "{context}{}", again.stderr);
        session.ok(&format!("assert value == 1\n{after}")).await;
    }
}

#[tokio::test]
async fn an_idle_data_session_copies_its_pages_ahead_and_still_rolls_back_exactly() {
    let session = Session::new();
    session
        .ok("import mmap, os, resource
held, step = mmap.mmap(-1, 64 << 20, mmap.MAP_PRIVATE), 0; held.write(b'x' * (64 << 20))")
        .await;
    let faults = "resource.getrusage(resource.RUSAGE_SELF).ru_minflt";
    let write = format!(
        "step += 1; before = {faults}; held[:4 << 20:4096] = bytes([step]) * 1024
print({faults} - before)"
    );
    // Nothing tells when the pages have been copied, so the pause grows until they were.
    for pause in 1.. {
        if session.ok(&write).await.trim().parse::<u32>().unwrap() < 500 {
            break;
        }
        assert!(pause < 50, "the pages are never copied ahead");
        tokio::time::sleep(std::time::Duration::from_millis(20 * pause)).await;
    }
    assert_ending(
        &session.run(&format!("{write}; os._exit(1)")).await,
        Crashed,
        1,
        true,
        RolledBack,
    );
    assert_eq!(session.ok("print(set(held[:4 << 20:4096]) == {step})").await, "True\n");
}

#[tokio::test]
async fn every_kind_of_stop_loses_only_its_own_script_twice_in_a_row() {
    let session = Session::with(stoppable());
    session.ok("rows = [1]\ndef total(): return sum(rows)").await;
    for (n, kind) in STOPS.into_iter().enumerate() {
        for _ in 0..2 {
            let result = stop(
                &session,
                "rows.append(100); own = 1; del total; open('effect', 'w').close()",
                kind,
            )
            .await;
            assert_eq!(
                (result.state, result.aborted),
                (RolledBack, true),
                "{kind:?}: {}",
                result.stderr
            );
            assert_contains(&result.stderr, "files and through tools is not undone");
        }
        let check = "import os; rows.append(1); print(total(), 'own' in globals(), os.listdir(), await echo())";
        assert_eq!(session.ok(check).await, format!("{} False ['effect'] {{}}\n", n + 2));
    }
}

#[tokio::test]
async fn a_stop_of_the_first_script_leaves_an_empty_session() {
    let session = Session::new();
    assert_eq!(session.abort_after("x = 1").await.state, RolledBack);
    let next = session.run("print('x' in globals())").await;
    assert_eq!((&*next.stdout, next.state), ("False\n", Kept));
}

#[tokio::test]
async fn a_thousand_rollbacks_add_no_process_descriptor_or_memory() {
    let session = Session::new();
    session.ok("import os\nn = 0\nawait echo()").await;
    let template = session.number("os.getppid()").await;
    let mut footprints = Vec::new();
    for rounds in [50, 1000] {
        for _ in 0..rounds {
            assert_eq!(session.abort_after("n = -1").await.state, RolledBack);
            session.ok("n += 1").await;
        }
        let (_exec, mark) = session.begin("await hang(pid=os.getpid())").await;
        eventually(|| children(template).len() == 2).await;
        let footprint = |pid: u64| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            let memory: u64 = status
                .split_whitespace()
                .skip_while(|word| *word != "RssAnon:")
                .nth(1)
                .unwrap()
                .parse()
                .unwrap();
            (std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(), memory)
        };
        footprints.push([footprint(mark["pid"].as_u64().unwrap()), footprint(template.into())]);
        session.runner.abort("measured");
        session.mark().await;
    }
    for (before, after) in footprints[0].iter().zip(footprints[1]) {
        assert!(after.0 == before.0 && after.1 < before.1 + 256, "{footprints:?}");
    }
    assert_eq!(session.number("n").await, 1050);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_abort_that_races_the_copy_never_restores_an_older_state() {
    let session = Session::new();
    session.ok("import time").await;
    for n in 0..200 {
        session.ok(&format!("n = {n}")).await;
        let exec = session.runner.exec("n = -1\ntime.sleep(60)");
        std::thread::sleep(Duration::from_micros(u64::from(n) * 15));
        session.runner.abort("racing");
        assert_ne!(bounded(exec).await.state, Lost);
        assert_eq!(session.number("n").await, n);
    }
}

#[tokio::test]
async fn variables_come_back_after_ordinary_work() {
    let session = Session::new();
    for (work, check) in [
        (
            "import asyncio\ngot = await asyncio.gather(*[echo(n=n) for n in range(99)])",
            "got[98].json()['n'] == 98",
        ),
        ("got = await asyncio.to_thread(sum, [1, 2])", "await asyncio.to_thread(int, got) == 3"),
        ("got = asyncio.run(echo())", "asyncio.run(echo()) == got"),
        (
            "import threading\ngot = threading.Thread(target=int); got.start(); got.join()",
            "not got.is_alive()",
        ),
        (
            "import subprocess\ngot = subprocess.Popen('exit 3', shell=True); got.wait()",
            "got.wait() == 3",
        ),
        ("got = await (await asyncio.create_subprocess_exec('false')).wait()", "got == 1"),
        (
            "import os\ngot = subprocess.Popen('exit 3', shell=True); os.waitid(os.P_PID, got.pid, os.WEXITED | os.WNOWAIT)",
            "got.wait() == 3",
        ),
        (
            "got = int(subprocess.getoutput('sleep 0.01 >/dev/null & echo $!')); os.waitid(os.P_PID, got, os.WEXITED | os.WNOWAIT)",
            "got",
        ),
        ("import tqdm\ngot = sum(tqdm.tqdm(range(3)))", "got == 3"),
        (
            "import sqlite3\ngot = sqlite3.connect(':memory:')",
            "got.execute('select 7').fetchone() == (7,)",
        ),
        (
            "import numpy as np\ngot = np.ones((600, 600)) @ np.ones((600, 600))",
            "(got @ got)[0, 0] == 600**3",
        ),
        (
            "import pandas as pd\ngot = pd.DataFrame({'k': ['a', 'a'], 'v': [1, 2]})",
            "got.groupby('k').v.sum()['a'] == 3",
        ),
        (
            "got.to_csv('t.csv'); got = pd.read_csv('t.csv')",
            "len(pd.concat([got, pd.read_csv('t.csv')])) == 4",
        ),
        (
            "import matplotlib.pyplot as plt\ngot = plt.figure(); plt.title('a'); got.savefig('a.png')",
            "got.savefig('b.png') or open('a.png', 'rb').read() == open('b.png', 'rb').read()",
        ),
    ] {
        session.ok(work).await;
        let result = session.abort_after("got = None").await;
        assert_eq!(result.state, RolledBack, "{work}: {}", result.stderr);
        session.ok(&format!("assert {check}")).await;
    }
}

#[tokio::test]
async fn a_reader_goes_on_from_where_it_was() {
    let session = Session::new();
    session
        .runner
        .workspace()
        .write("lines", String::from_iter((0..50_000).map(|n| format!("{n}\n"))))
        .unwrap();
    session.ok("import os, subprocess\nfile = open('lines'); file.readline()\nraw = os.open('lines', os.O_RDONLY); twin = os.dup(raw)").await;
    for _ in 0..2 {
        let greedy =
            "file.read(); subprocess.Popen('while read line; do :; done', shell=True, stdin=raw)";
        assert_eq!(session.abort_after(greedy).await.state, RolledBack);
    }
    session.ok("assert list(map(int, file)) == list(range(1, 50_000))\nassert os.read(raw, 2) + os.read(twin, 2) == b'0\\n1\\n'").await;
}

#[tokio::test]
async fn random_numbers_and_async_objects_are_as_they_were() {
    let session = Session::new();
    let setup = "import asyncio, random\nrandom.seed(1); random.gauss(0, 1); state = random.getstate()
queue = asyncio.Queue()
async def pass_one(): return (await asyncio.gather(queue.get(), asyncio.to_thread(int), queue.put(5)))[0]
await pass_one()";
    session.ok(setup).await;
    session.abort_after("random.random(); queue.put_nowait(1)").await;
    session.ok("assert random.getstate() == state and await pass_one() == 5").await;
}

#[tokio::test]
async fn the_copy_is_no_child_of_the_script_and_survives_a_signal_to_its_group() {
    let session = Session::new();
    session.ok("import os, subprocess").await;
    let own_group = "assert os.getpgrp() == os.getpid()\nos.killpg(os.getpid(), 9)";
    for _ in 0..2 {
        assert_contains(&session.raises("os.wait()").await, "ChildProcessError");
        assert_ending(&session.run(own_group).await, Crashed, 137, true, RolledBack);
    }
    // The restored interpreter adopts orphans, as the first did.
    session.ok("orphan = int(subprocess.check_output('sleep 0.01 >/dev/null & echo $!', shell=True))\nassert os.wait()[0] == orphan").await;
}

#[tokio::test]
async fn only_a_rollback_limit_that_the_host_has_set_keeps_a_large_session_from_being_copied() {
    for (rollback_limit, state) in [(None, RolledBack), (Some(100 << 20), Lost)] {
        let session = Session::with(Settings { rollback_limit, ..settings() });
        session.ok("held = b'x' * (600 << 20)").await;
        let result = session.abort_after("del held").await;
        assert_eq!(result.state, state);
        assert_eq!(
            result.stderr.contains("100.0 MiB rollback limit (rollback_limit)"),
            state == Lost
        );
        assert_eq!(session.number("int('held' in globals())").await == 1, state == RolledBack);
    }
}

#[tokio::test]
async fn with_rollback_off_there_is_no_copy() {
    let session = Session::with(Settings { rollback: false, ..settings() });
    session.ok("pass").await; // The next script would wait for its copy.
    let (exec, mark) = session.begin("import os; await hang(template=os.getppid())").await;
    assert_eq!(children(mark["template"].as_u64().unwrap() as u32).len(), 1);
    session.runner.abort("test");
    let result = bounded(exec).await;
    assert_eq!(result.state, Lost);
    assert_contains(&result.stderr, "rollback is off");
}

#[tokio::test]
async fn a_kill_between_scripts_loses_nothing() {
    let session = Session::new();
    kill_after_first_script(&session, "x = 7").await;
    let result = session.run("print(x)").await;
    assert_eq!((&*result.stdout, &*result.stderr, result.state), ("7\n", "", Kept));
}

#[tokio::test]
async fn a_copy_that_dies_is_not_promised_and_a_failed_takeover_refuses_the_next_script() {
    for before_the_abort in [true, false] {
        let session = Session::new();
        let (template, pid) =
            (session.number("os.getppid()").await, session.number("os.getpid()").await);
        let (exec, _) = session.begin(SPIN).await;
        eventually(|| children(template).len() == 2).await;
        let copy = children(template).into_iter().find(|child| *child != pid).unwrap();
        if before_the_abort {
            kill(copy);
            gone(&[copy]).await;
            session.runner.abort("test");
            let result = bounded(exec).await;
            assert_eq!(result.state, Lost);
            assert_contains(&result.stderr, "the rollback copy was killed");
        } else {
            signal(copy, rustix::process::Signal::STOP);
            session.runner.abort("test");
            assert_eq!(bounded(exec).await.state, RolledBack);
            kill(copy);
            let refused = session.run("open('ran', 'w')").await;
            assert_ending(&refused, NotRun, 1, true, Lost);
            assert_contains(&refused.stderr, "could not be restored");
        }
        assert_eq!(session.ok("import os; print(os.listdir())").await, "[]\n");
    }
}

#[derive(Clone, Debug)]
enum Ending {
    Returns,
    Raises,
    /// Aborted on the tick of its exec.
    Unsent,
    Stopped(Stop),
}

#[test]
fn generated_scripts_and_stops_agree_with_a_model_of_the_variables() {
    let ending = prop_oneof![
        8 => Just(Ending::Returns),
        2 => Just(Ending::Raises),
        2 => Just(Ending::Unsent),
        6 => proptest::sample::select(&[Stop::Abort, Stop::Exit, Stop::Segfault, Stop::Outside][..]).prop_map(Ending::Stopped),
        1 => proptest::sample::select(&[Stop::Grace, Stop::Memory][..]).prop_map(Ending::Stopped),
    ];
    // A script appends to a list or deletes it, and then may leave a file open for writing.
    let scripts = proptest::collection::vec(
        (
            0..4u8,
            proptest::option::weighted(0.8, any::<u8>()),
            proptest::bool::weighted(0.15),
            ending,
        ),
        1..14,
    );
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let first = executor.block_on(async { Session::with(Settings { spares: 1, ..stoppable() }) });
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let agrees = TestRunner::new(config).run(&scripts, |scripts| {
        executor.block_on(async {
            let (session, mut model) = (first.sibling(), BTreeMap::<String, Vec<u8>>::new());
            for (variable, item, leaves_writer, ending) in scripts {
                let (name, mut after) = (format!("v{variable}"), model.clone());
                let change = match item {
                    Some(item) => {
                        after.entry(name.clone()).or_default().push(item);
                        format!("globals().setdefault('{name}', []).append({item})")
                    }
                    None => {
                        after.remove(&name);
                        format!("globals().pop('{name}', None)")
                    }
                };
                let code = format!("{change}\nwriter = {}", if leaves_writer { "open('file', 'w')" } else { "None" });
                let (result, state) = match ending {
                    Ending::Returns | Ending::Raises => {
                        model = after;
                        (session.run(&format!("{code}\nassert {}", u8::from(matches!(ending, Ending::Returns)))).await, Kept)
                    }
                    Ending::Unsent => {
                        let exec = session.runner.exec(code);
                        session.runner.abort("test");
                        (bounded(exec).await, Kept)
                    }
                    Ending::Stopped(kind) => (stop(&session, &code, kind).await, RolledBack),
                };
                prop_assert_eq!(result.state, state, "{}", result.stderr);
            }
            let dump = session.ok("import json; print(json.dumps({k: v for k, v in globals().items() if k[0] == 'v'}))").await;
            prop_assert_eq!(serde_json::from_str::<BTreeMap<String, Vec<u8>>>(&dump).unwrap(), model);
            Ok(())
        })
    });
    agrees.unwrap();
}

#[tokio::test]
async fn a_reader_in_the_place_of_the_event_loops_descriptor_is_put_back_too() {
    let session = Session::new();
    session.runner.workspace().write("letters", "abcdef").unwrap();
    session.ok("import os\nawait echo()").await;
    session
        .ok("os.closerange(3, 20); reader = os.open('letters', os.O_RDONLY); os.read(reader, 1)")
        .await;
    assert_eq!(session.run("os.read(reader, 3); os._exit(1)").await.state, RolledBack);
    session.ok("assert os.read(reader, 1) == b'b'").await;
}

#[tokio::test]
async fn a_script_that_changed_the_table_of_tools_can_still_be_rolled_back_to() {
    let session = Session::new();
    session.ok("tools['mine'] = 5").await;
    session.abort_after("").await;
    session.ok("await echo(); tools['mine']").await;
}

#[tokio::test]
async fn a_thread_that_keeps_the_interpreter_lock_does_not_cost_the_session() {
    // It takes the lock as soon as the script has ended, and keeps it past the start timeout.
    let session = Session::with(Settings { start_timeout: Duration::from_secs(3), ..settings() });
    let code = "import ctypes, sys, threading, time
def hog():
    while sys.modules['_toolcell.native'].answers() is not None: time.sleep(0)
    ctypes.PyDLL(None).sleep(4)
x = 7; threading.Thread(target=hog).start()";
    session.ok(code).await;
    assert_eq!(session.number("x").await, 7);
}
