//! Fifty runners take generated scripts and stops, while their processes are killed from outside
//! and the machine runs short of everything. `scripts/storm` runs the long form.
//!
//! The seed fixes each runner's scripts and stops. The scheduler decides how they interleave.

mod agent;
mod weather;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs};

use toolcell::{Runtime, Settings};

const RUNNERS: u64 = 50;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// In namespaces of its own, the storm has a small disk to fill, and every process is its own.
fn start_alone() {
    let disk = tempfile::tempdir().unwrap();
    let mount = r#"mount -t tmpfs -o size=16m,nr_inodes=1000 storm "$TMPDIR" && exec "$@""#;
    let status = Command::new("unshare")
        .args(["--map-root-user", "--pid", "--mount-proc", "--kill-child", "sh", "-c", mount, "sh"])
        .arg(env::current_exe().unwrap())
        .arg("--nocapture")
        .env("TMPDIR", disk.path())
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn every_exec_settles_truthfully_and_nothing_is_left() {
    if std::process::id() != 1 {
        return start_alone();
    }
    let (execs, seed) = (setting("STORM_EXECS", 2000), setting("STORM_SEED", 1));
    let mut bystander = Command::new("sleep").arg("infinity").spawn().unwrap();
    let executor = tokio::runtime::Runtime::new().unwrap();
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let (began, had) = (Instant::now(), descriptors());

    let is_over = Arc::new(AtomicBool::new(false));
    let weather = weather::start(seed, bystander.id(), is_over.clone());
    let mut counts = BTreeMap::new();
    executor.block_on(async {
        let python = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/env/venv/bin/python");
        let runtime = Runtime::new(Settings {
            python: env::var("TOOLCELL_TEST_PYTHON").unwrap_or(python.into()).into(),
            grace: Duration::from_millis(100),
            tool_timeout: Duration::from_millis(200),
            cache_folder: Some("/dev/null".into()),
            ..Settings::default()
        });
        let agent =
            |number| tokio::spawn(agent::work(runtime.clone(), seed, number, execs / RUNNERS));
        for agent in Vec::from_iter((0..RUNNERS).map(agent)) {
            for ending in agent.await.unwrap() {
                *counts.entry(ending).or_insert(0) += 1;
            }
        }
        is_over.store(true, Ordering::Relaxed);
        for blow in weather.join().unwrap() {
            *counts.entry(blow.into()).or_insert(0) += 1;
        }
        tokio::time::timeout(Duration::from_secs(60), runtime.close()).await.expect("it closes");
    });

    let leftovers = || {
        let processes = weather::processes().into_iter().filter(|process| process.is_alive);
        let processes = processes.filter(|process| ![1, bystander.id()].contains(&process.id));
        let folders = fs::read_dir(env::temp_dir()).unwrap().map(|entry| entry.unwrap().path());
        (Vec::from_iter(processes), Vec::from_iter(folders), descriptors() - had)
    };
    let deadline = Instant::now() + Duration::from_secs(10);
    while leftovers() != Default::default() {
        assert!(Instant::now() < deadline, "left: {:?}", leftovers());
        std::thread::sleep(Duration::from_millis(10));
    }
    let state = fs::read_to_string(format!("/proc/{}/stat", bystander.id())).unwrap();
    assert!(state.contains(") S "), "the bystander was signalled: {state}");
    bystander.kill().and_then(|()| bystander.wait()).unwrap();

    println!("{execs} execs with seed {seed}, in {:.0?}", began.elapsed());
    counts.iter().for_each(|(what, count)| println!("{count:>7} {what}"));
    assert!(counts["Finished, Kept"] > execs / 10 && counts["Aborted, RolledBack"] > 0);
    assert!(counts.contains_key("with data: Kept"));
    assert!(counts.contains_key("interpreters, copies and spares killed"));
}
