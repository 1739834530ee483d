//! The options and callbacks that a host can give to a runner or to one exec.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::journal::Journal;
use super::output::Output;
use crate::result::CallStatus;
use crate::tools::Tools;
use crate::workspace::Workspace;

/// A callback that receives each event as it happens. The callback must not block.
pub type Listener<T> = Arc<dyn Fn(T) + Send + Sync>;

/// Accepts a wake, or refuses it with a text that is raised in the script as a `RuntimeError`.
pub type WakeHandler<T> =
    Arc<dyn Fn(T) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>> + Send + Sync>;

/// The options of one runner, as opposed to the settings that its whole runtime shares.
#[derive(Clone, Debug, Default)]
pub struct RunnerOptions {
    /// Names the runner in logs.
    pub label: String,
    /// The workspace to use instead of a new temporary one. A runner with this option cannot use a
    /// spare interpreter, because each spare is already confined to a workspace of its own.
    pub workspace: Option<Workspace>,
}

/// The options of one exec.
#[derive(Default)]
pub struct ExecOptions {
    /// Overrides the runtime's time limit.
    pub time_limit: Option<Duration>,
    /// Replaces the runner's tools for this exec.
    pub tools: Option<Arc<dyn Tools>>,
    /// Receives all output as it comes, then the runtime's notes, and is then dropped. While the
    /// channel is full the script waits, as it would on a full pipe.
    pub output: Option<mpsc::Sender<Output>>,
    /// Keeps a log and a tail of the output.
    pub journal: Option<Journal>,
    /// Called when each tool call begins and when it ends.
    pub on_call: Option<Listener<CallEvent>>,
    /// Answers the script's calls of `wake_agent`. Without a handler, they raise an exception.
    pub on_wake: Option<WakeHandler<WakeRequest>>,
    /// If true, the exec claims the runner but does not start until
    /// [`AbortHandle::begin`](crate::AbortHandle::begin) is called. An abort before that call is
    /// guaranteed to keep the script from running.
    pub deferred: bool,
}

impl fmt::Debug for ExecOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ExecOptions").field("time_limit", &self.time_limit).finish_non_exhaustive()
    }
}

/// A tool call has begun or ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallEvent {
    /// The call's number among the script's calls, from 1.
    pub number: u64,
    /// The tool's exact name.
    pub tool: String,
    /// How the call ended, or `None` if it has just begun.
    pub status: Option<CallStatus>,
    /// The milliseconds since the call began.
    pub duration_ms: f64,
}

/// A script's call of `wake_agent`.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
#[non_exhaustive]
pub struct WakeRequest {
    /// The line of the script that called `wake_agent`.
    pub line: u32,
    /// The payload as JSON, converted from Python in the same way as a tool's arguments.
    pub payload: Box<RawValue>,
}

/// The options that an exec's calls need.
pub struct Hooks {
    pub tools: Option<Arc<dyn Tools>>,
    pub on_call: Option<Listener<CallEvent>>,
    pub on_wake: Option<WakeHandler<WakeRequest>>,
    /// The parent of each call's span.
    pub span: tracing::Span,
}

impl Default for Hooks {
    fn default() -> Self {
        Self { tools: None, on_call: None, on_wake: None, span: tracing::Span::none() }
    }
}
