//! What a host can give a runner, and one exec.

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

/// Hears of something as it happens. It must not block.
pub type Listener<T> = Arc<dyn Fn(T) + Send + Sync>;

/// Accepts a wake, or refuses it with a text that is raised in the script as a `RuntimeError`.
pub type WakeHandler<T> =
    Arc<dyn Fn(T) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>> + Send + Sync>;

/// What sets one runner apart from the others of its runtime.
#[derive(Clone, Debug, Default)]
pub struct RunnerOptions {
    /// Names the runner in logs.
    pub label: String,
    /// Its workspace, in place of a new temporary one. Such a runner cannot use a spare.
    pub workspace: Option<Workspace>,
}

/// What sets one exec apart.
#[derive(Default)]
pub struct ExecOptions {
    /// In place of the runtime's time limit.
    pub time_limit: Option<Duration>,
    /// In place of the runner's tools.
    pub tools: Option<Arc<dyn Tools>>,
    /// Gets all output as it comes, then the runtime's notes, and is then dropped. While it is
    /// full the script waits, as it would on a pipe.
    pub output: Option<mpsc::Sender<Output>>,
    /// Keeps a log and a tail of the output.
    pub journal: Option<Journal>,
    /// Hears of each tool call's beginning and end.
    pub on_call: Option<Listener<CallEvent>>,
    /// Answers the script's `wake_agent`, which otherwise raises.
    pub on_wake: Option<WakeHandler<WakeRequest>>,
    /// The runner is claimed, but nothing begins until [`AbortHandle::begin`](crate::AbortHandle::begin).
    /// A stop that comes before that is sure to be first.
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
    /// Its place among the script's calls, from 1.
    pub number: u64,
    /// The tool's exact name.
    pub tool: String,
    /// `None` at its beginning.
    pub status: Option<CallStatus>,
    /// Since its beginning.
    pub duration_ms: f64,
}

/// A script's call of `wake_agent`.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
#[non_exhaustive]
pub struct WakeRequest {
    /// The script's line that made it.
    pub line: u32,
    /// JSON, converted as a tool's arguments are.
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
