//! What an exec ends with.

use serde::Serialize;

use crate::tools::Media;

/// How a script ended, and what it printed and called.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExecResult {
    /// The standard output. Past the output limit it keeps its head and its tail.
    pub stdout: String,
    /// The standard error, then any note from the runtime on a line of its own.
    pub stderr: String,
    /// The script's exit code: 1 if the host stopped it, 128 plus the signal if one killed it.
    pub return_code: i32,
    /// The kind of ending.
    pub outcome: Outcome,
    /// True unless the script ran to its end or unwound by itself.
    pub aborted: bool,
    /// What became of the runner's variables.
    pub state: State,
    /// What a rollback could not put back: closed files, pipes and sockets, and ended children.
    pub missing: Vec<String>,
    /// A bounded `repr` of the script's final expression, if that is not `None`.
    pub value: Option<String>,
    /// The last 1,000 tool calls, oldest first.
    pub calls: Vec<CallRecord>,
    /// How many tool calls there were.
    pub call_count: u64,
    /// The figures and images that the script showed.
    pub images: Vec<Media>,
    /// The time from the call of `exec` to this result.
    pub duration_ms: f64,
    /// The class of the exception that ended the script, such as `NameError`.
    #[serde(skip)]
    pub exception: Option<String>,
}

/// The kind of ending that a script had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It ended by itself, with any return code.
    Finished,
    /// Its time limit stopped it.
    TimedOut,
    /// The host aborted it or disposed of its runner.
    Aborted,
    /// Its interpreter died, or was killed for passing a limit.
    Crashed,
    /// It was refused, or no interpreter could be had for it.
    NotRun,
}

/// The runner's variables after an exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// All are there, with whatever this script did to them.
    Kept,
    /// They are exactly as they were before this script.
    RolledBack,
    /// Those of earlier scripts are gone. `stderr` says why.
    Lost,
}

/// One tool call of a script.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CallRecord {
    /// The tool's exact name.
    pub tool: String,
    /// The start of the arguments, as JSON text.
    pub arguments: String,
    /// The time until the answer, or until the call was given up.
    pub duration_ms: f64,
    /// Whether the call took effect.
    pub status: CallStatus,
}

/// What is known of a tool call's effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    /// The tool answered.
    Ok,
    /// The tool answered with a failure.
    Error,
    /// The call never reached the tool.
    Unsent,
    /// It was sent and never answered, so it may have taken effect.
    Unknown,
}
