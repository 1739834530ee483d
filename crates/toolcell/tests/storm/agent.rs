//! One runner's scripts and stops, and what must hold of each result.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use toolcell::{
    ExecOptions, ExecResult, Functions, Outcome, Reply, Runner, Runtime, State, Tool, ToolError,
};

/// Each prints only lines that begin with its id, and ends with this code if it ends by itself.
const SCRIPTS: &[(&str, Option<i32>)] = &[
    ("pass", Some(0)),
    ("large = bytearray(1 << 20)", Some(0)),
    ("print(f'{state} line\\n' * 5000, end='')", Some(0)),
    ("import numpy; assert numpy.arange(4).sum() == 6", Some(0)), // Later sessions are warm.
    ("raise SystemExit(7)", Some(7)),
    ("1 / 0", Some(1)),
    ("for n in range(20): await check()", Some(0)),
    ("await asyncio.gather(*(check() for n in range(80)))", Some(0)),
    ("await asyncio.gather(*(check(how) for how in ('fail', 'panic', 'slow', 'hang')))", Some(0)),
    ("asyncio.ensure_future(check('slow')); await check()", Some(0)),
    ("await asyncio.to_thread(asyncio.run, check())", Some(0)),
    (
        "try:\n with open('file', 'w') as file: file.write('x' * 9999)\nexcept OSError: pass",
        Some(0),
    ),
    ("os.system(f'(sleep 0.02; echo {state} late; exec setsid sleep 100) &')", Some(0)),
    ("while True: await check()", None),
    ("while True: print(state, 'spin')", None),
    ("time.sleep(100)", None),
    ("await asyncio.sleep(100)", None),
    ("os.system('setsid sleep 100 & sleep 100')", None),
    ("while True:\n try: time.sleep(100)\n except BaseException: pass", None),
    ("os._exit(3)", None),
    ("await check(); os.abort()", None),
    ("os.close(200); time.sleep(100)", None),
    ("os.write(200, b'garbage'); time.sleep(100)", None),
];

const PRELUDE: &str = "
import asyncio, os, time
async def check(how='echo', id=state):
    try: answer = await tool(id=id, how=how)
    except (ToolError, TimeoutError): return
    if answer != str(id): print('it got the answer of', answer)
";

/// Every fifth runner also holds duckdb, polars, a pool, SQLite and open files.
const HOLDING: &str = include_str!("held.py");

fn tools(stopped: Arc<AtomicU64>, late: Arc<AtomicU64>) -> Arc<Functions> {
    Arc::new(Functions::new().with(Tool::new("tool"), move |call| {
        let arguments: Value = call.parse().unwrap();
        let id = arguments["id"].as_u64().unwrap();
        if id <= stopped.load(SeqCst) {
            late.store(id, SeqCst);
        }
        async move {
            match arguments["how"].as_str().unwrap() {
                "fail" => return Err(ToolError::failed("as asked")),
                "panic" => std::panic::resume_unwind(Box::new(())),
                "slow" => sleep(Duration::from_millis(10)).await,
                "hang" => std::future::pending().await,
                _ => {}
            }
            Ok(Reply::text(id.to_string()))
        }
    }))
}

async fn new_runner(runtime: &Runtime, tools: &Arc<Functions>) -> Runner {
    loop {
        match runtime.runner(tools.clone()) {
            Ok(runner) => return runner,
            Err(_) => sleep(Duration::from_millis(20)).await, // The disk is full.
        }
    }
}

/// Returns how each exec ended.
pub async fn work(runtime: Runtime, seed: u64, number: u64, execs: u64) -> Vec<String> {
    let mut dice = Rng::with_seed(seed << 32 | number);
    let (stopped, late) = (Arc::<AtomicU64>::default(), Arc::<AtomicU64>::default());
    let tools = tools(stopped.clone(), late.clone());
    let mut runner = new_runner(&runtime, &tools).await;
    // What the variable `state` can be, by the results so far. It is 0 in a new interpreter.
    let (mut possible, mut endings) = (vec![0], Vec::new());
    // Whether a result has named a closed file, or could have, since a script last checked them.
    let (holds_data, mut may_be_closed) = (number.is_multiple_of(5), false);

    for id in (1..=execs).map(|exec| number << 32 | exec) {
        let (body, code) = *dice.choice(SCRIPTS).unwrap();
        // A data session's scripts take longer, and its stops must fall all over them.
        let powers = if holds_data { 14..21 } else { 0..19 };
        let mut moment = || Duration::from_micros(1 << dice.u32(powers.clone()));
        let (delay, brief) = (moment(), moment());
        let limit =
            if code.is_none() || dice.u8(..10) == 0 { brief } else { Duration::from_secs(50) };
        let (long, holding) = (u8::from(limit > brief), if holds_data { HOLDING } else { "" });
        let script = format!(
            "get, may_take_long = globals().get, {long}
seen, state, found, held = get('state', 0), {id}, get('held'), None
print(state, seen)\n{holding}{PRELUDE}{body}"
        );
        let mut exec =
            runner.exec_with(script, ExecOptions { time_limit: Some(limit), ..Default::default() });

        let stop = dice.u8(..100);
        let mut result = match stop {
            ..5 => None,
            5..35 => timeout(delay, &mut exec).await.ok(),
            _ => Some(settled(&mut exec, body).await),
        };
        if result.is_none() {
            match stop % 10 {
                0 => runner.dispose(),
                1 => {
                    drop(exec);
                    stopped.store(id, SeqCst);
                    possible.extend([0, id]);
                    may_be_closed = true;
                    endings.push("dropped".into());
                    continue;
                }
                _ => runner.abort("storm"),
            }
            stopped.store(id, SeqCst);
            assert!(!runner.busy());
            result = Some(settled(&mut exec, body).await);
        }
        let result = result.unwrap();
        let ExecResult { stdout, stderr, outcome, state, .. } = &result;
        let lines = std::collections::BTreeSet::from_iter(stdout.lines());
        let context =
            format!("{id} {body:?} {possible:?} {outcome:?} {state:?} {lines:?} {stderr}");
        possible =
            check(id, &result, code, possible).unwrap_or_else(|fault| panic!("{fault}: {context}"));
        assert!(result.duration_ms < 45_000.0, "it waited out its time limit: {context}");
        may_be_closed |=
            result.missing.iter().any(|name| name.ends_with("-rows") || name.ends_with("-packed"));
        let says = |word| lines.contains(&*format!("{id} {word}"));
        assert!(may_be_closed || !says("closed"), "a closed file was not named: {context}");
        may_be_closed &= result.aborted || !says("held");
        if says("held") {
            endings.push(format!("with data: {state:?}"));
        }
        endings.push(format!("{:?}, {:?}", result.outcome, result.state));
        if stop < 35 && stop.is_multiple_of(10) {
            (runner, possible) = (new_runner(&runtime, &tools).await, vec![0]);
        }
        // A runner that fails at once would otherwise use its scripts up in one bad moment.
        if result.outcome == Outcome::NotRun || dice.u8(..10) == 0 {
            sleep(delay).await;
        }
    }
    assert_eq!(late.load(SeqCst), 0, "a call was dispatched after its abort");
    endings
}

async fn settled(exec: &mut toolcell::Exec, body: &str) -> ExecResult {
    timeout(Duration::from_secs(60), exec).await.unwrap_or_else(|_| panic!("{body:?} hangs"))
}

/// Returns what `state` can be after this result.
fn check(
    id: u64,
    result: &ExecResult,
    code: Option<i32>,
    mut before: Vec<u64>,
) -> Result<Vec<u64>, &'static str> {
    let own = format!("{id} ");
    let mut lines = result.stdout.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    // An interrupt can leave a line unfinished, and the output limit cuts one.
    let is_cut = result.stdout.contains("(output_limit)");
    if !is_cut && lines.clone().any(|line| !line.starts_with(&own)) {
        return Err("it has another's output or answer");
    }
    let is_unflushed = result.stderr.contains("No space left on device") && result.return_code == 1;
    if result.outcome == Outcome::Finished && Some(result.return_code) != code && !is_unflushed {
        return Err("it has the wrong return code");
    }
    match (result.state, result.aborted) {
        (State::Lost, false) => before = vec![0],
        (State::Lost, true) => before.push(0),
        _ => {}
    }
    let seen = lines.next().and_then(|line| line.strip_prefix(&own)?.trim().parse().ok());
    match seen {
        Some(seen) if !before.contains(&seen) => return Err("its variables were not as promised"),
        Some(seen) => before = vec![seen],
        None if result.outcome == Outcome::Finished => return Err("its output is missing"),
        None => {}
    }
    Ok(match (result.aborted, result.state) {
        (false, _) if seen.is_some() => vec![id],
        (false, _) => [before, vec![id]].concat(),
        (true, State::Kept) if seen.is_some() => {
            return Err("it ran, though it is said not to have");
        }
        (true, State::Lost) => vec![0],
        (true, _) => before,
    })
}
