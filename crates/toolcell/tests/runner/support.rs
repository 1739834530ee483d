use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use toolcell::{
    Exec, ExecOptions, ExecResult, Functions, Outcome, Reply, Runner, Runtime, Settings, State,
    Tool, ToolError,
};

use toolcell_protocol::{FromInterpreter, encode};

/// Tells the test that the script has got this far, and never ends.
pub const SPIN: &str = "await mark()\nwhile True: pass";

/// A Python expression for a whole GIF of one pixel.
pub const GIF: &str = r"b'GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;'";

pub fn test_env(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/env").join(path)
}

pub fn settings() -> Settings {
    let python = std::env::var_os("TOOLCELL_TEST_PYTHON")
        .map_or_else(|| test_env("venv/bin/python"), Into::into);
    assert!(python.exists(), "run scripts/setup first");
    // Most tests count processes or end at once, and a warm template would only slow them down.
    let cache_folder = Some(test_env("cache"));
    Settings { python, spares: 0, warm_imports: false, cache_folder, ..Settings::default() }
}

/// Fails instead of hanging.
pub async fn bounded<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it ends within the bound")
}

pub async fn eventually(mut holds: impl FnMut() -> bool) {
    bounded(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub async fn gone(pids: &[u32]) {
    eventually(|| !pids.iter().copied().any(is_alive)).await;
}

pub fn children(pid: u32) -> Vec<u32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// Only for a process that the test's own runtime started.
pub fn kill(pid: u32) {
    signal(pid, Signal::KILL);
}

pub fn signal(pid: u32, signal: Signal) {
    assert!(pid > 1);
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.3000}");
}

#[track_caller]
pub fn assert_ending(
    result: &ExecResult,
    outcome: Outcome,
    return_code: i32,
    aborted: bool,
    state: State,
) {
    let ending = (result.outcome, result.return_code, result.aborted, result.state);
    assert_eq!(ending, (outcome, return_code, aborted, state), "{:.3000}", result.stderr);
}

/// A runner with four tools: `echo`, `fail`, `mark`, which passes its arguments to the test, and
/// `hang`, which does so too, never answers, and passes "cancelled" when it is dropped.
pub struct Session {
    pub runtime: Runtime,
    pub runner: Arc<Runner>,
    marks: Mutex<mpsc::UnboundedReceiver<Value>>,
}

struct SendOnDrop(mpsc::UnboundedSender<Value>);

impl Drop for SendOnDrop {
    fn drop(&mut self) {
        self.0.send(json!("cancelled")).ok();
    }
}

pub fn four_tools(more_tools: Functions) -> (Functions, mpsc::UnboundedReceiver<Value>) {
    let (marked, marks) = mpsc::unbounded_channel();
    let hung = marked.clone();
    let tools = more_tools
        .with(Tool::new("echo"), |call| async move { Ok(Reply::text(call.arguments.get())) })
        .with(Tool::new("fail"), |_| async { Err(ToolError::failed("no such row")) })
        .with(Tool::new("mark"), move |call| {
            marked.send(call.parse().unwrap()).ok();
            async { Ok(Reply::default()) }
        })
        .with(Tool::new("hang"), move |call| {
            hung.send(call.parse().unwrap()).ok();
            let guard = SendOnDrop(hung.clone());
            async move {
                let _guard = guard;
                std::future::pending().await
            }
        });
    (tools, marks)
}

impl Session {
    pub fn new() -> Self {
        Self::with(settings())
    }

    pub fn with(settings: Settings) -> Self {
        Self::on(&Runtime::new(settings), Functions::new())
    }

    /// Another runner of the same runtime.
    pub fn sibling(&self) -> Self {
        Self::on(&self.runtime, Functions::new())
    }

    pub fn on(runtime: &Runtime, more_tools: Functions) -> Self {
        let (tools, marks) = four_tools(more_tools);
        Self {
            runtime: runtime.clone(),
            runner: Arc::new(runtime.runner(tools).unwrap()),
            marks: marks.into(),
        }
    }

    pub async fn run(&self, code: &str) -> ExecResult {
        bounded(self.runner.exec(code)).await
    }

    pub fn limited(&self, code: &str, milliseconds: u64) -> Exec {
        let time_limit = Some(Duration::from_millis(milliseconds));
        self.runner.exec_with(code, ExecOptions { time_limit, ..ExecOptions::default() })
    }

    /// The output of a script that must succeed.
    pub async fn ok(&self, code: &str) -> String {
        let result = self.run(code).await;
        assert_eq!(result.return_code, 0, "{code}\n{}{}", result.stdout, result.stderr);
        result.stdout
    }

    /// The standard error of a script that must raise.
    pub async fn raises(&self, code: &str) -> String {
        let result = self.run(code).await;
        assert_eq!(
            (result.outcome, result.return_code),
            (Outcome::Finished, 1),
            "{code}\n{}",
            result.stderr
        );
        result.stderr
    }

    pub async fn number(&self, expression: &str) -> u32 {
        self.ok(&format!("import os; print({expression})")).await.trim().parse().unwrap()
    }

    pub async fn mark(&self) -> Value {
        bounded(self.marks.lock().await.recv()).await.unwrap()
    }

    pub fn has_mark(&self) -> bool {
        !self.marks.try_lock().unwrap().is_empty()
    }

    /// Starts a script, and returns at its first `mark` or `hang`.
    pub async fn begin(&self, code: &str) -> (Exec, Value) {
        let mut exec = self.runner.exec(code);
        tokio::select! {
            biased;
            mark = self.mark() => (exec, mark),
            result = &mut exec => panic!("it ended before its mark: {result:?}"),
        }
    }

    /// Runs the code, and aborts the script that it is in.
    pub async fn abort_after(&self, code: &str) -> ExecResult {
        let (exec, _) = self.begin(&format!("{code}\n{SPIN}")).await;
        self.runner.abort("test");
        bounded(exec).await
    }
}

/// Runs a test on a thread whose system call fails with this errno where the conditions hold, as
/// does that of every process that it starts. It stands in for another kernel.
pub fn with_refused_call<F: Future<Output = ()>>(
    (call, errno): (libc::c_long, i32),
    argument: Option<(u8, u64)>,
    test: impl FnOnce() -> F + Send + 'static,
) {
    let rule = |(place, value)| {
        let condition =
            SeccompCondition::new(place, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value);
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    };
    let filter = SeccompFilter::new(
        [(call, Vec::from_iter(argument.map(rule)))].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let filtered = move || {
        seccompiler::apply_filter(&program).unwrap();
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(test());
    };
    std::thread::spawn(filtered).join().unwrap();
}

/// A Python expression for the frames of these messages, which a script can write to its channel.
pub fn forged<'a>(messages: impl IntoIterator<Item = FromInterpreter<'a>>) -> String {
    format!(
        "bytes({:?})",
        Vec::from_iter(messages.into_iter().flat_map(|message| encode(&message)))
    )
}
