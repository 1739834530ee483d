//! Runs an agent's Python scripts in real CPython: sandboxed, with variables that last from script
//! to script, and stoppable at any moment. Scripts call the agent's tools as async functions.
//!
//! A [`Runtime`] keeps a warm Python process to fork from. A [`Runner`] is one agent's interpreter
//! and [`Workspace`]. [`Tools`] is what its scripts may call. [`CodeExecution`] is the whole tool
//! for a model: its definition, turns, background scripts and replies. It needs Linux 5.19 and Python 3.10.
//!
//! ```
//! use toolcell::{Functions, Outcome, Reply, Runtime, Settings, State, Tool};
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! let tools = Functions::new().with(Tool::new("weather"), |call| async move {
//!     let arguments: serde_json::Value = call.parse()?;
//!     Ok(Reply::text(format!("Rain in {}", arguments["city"].as_str().unwrap_or("town"))))
//! });
//! let runtime = Runtime::new(Settings::default());
//! let runner = runtime.runner(tools)?;
//!
//! runner.exec("report = await weather(city='Bergen')").await;
//!
//! // A crash, like an abort, costs only the script that it hits.
//! let crash = runner.exec("import os; report = None; os.abort()").await;
//! assert_eq!((crash.outcome, crash.state), (Outcome::Crashed, State::RolledBack));
//! assert_eq!(runner.exec("print(report)").await.stdout, "Rain in Bergen\n");
//!
//! runtime.close().await;
//! # Ok(()) }
//! ```

#[cfg(not(target_os = "linux"))]
compile_error!("toolcell needs Linux");
// The sandbox's filter is built from libc's constants, and musl's `O_ACCMODE` would leave a hole in it.
#[cfg(all(target_os = "linux", not(target_env = "gnu")))]
compile_error!(
    "toolcell needs glibc: its sandbox is not safe with musl. Build for a *-linux-gnu target."
);

mod cache;
mod cause;
mod channel;
mod code_execution;
mod installation;
mod lifecycle;
mod linux;
mod pool;
mod process;
mod reactor;
mod result;
mod runner;
mod runtime;
mod settings;
mod tools;
mod units;
mod warming;
mod workspace;

pub use code_execution::{
    CodeExecution, CodeExecutionOptions, Definition, Event, EventKind, ModelReply, PendingCall,
    Turn, Wake,
};
pub use installation::Python;
#[doc(hidden)] // For `toolcell-mcp`.
pub use linux::program::Program;
pub use linux::sandbox::{Confinement, Grant};
pub use result::{CallRecord, CallStatus, ExecResult, Outcome, State};
#[doc(hidden)] // For the Python package.
pub use runner::Unsent;
pub use runner::{
    AbortHandle, CallEvent, Exec, ExecOptions, Journal, Listener, Output, Runner, RunnerOptions,
    Stream, WakeHandler, WakeRequest,
};
pub use runtime::{Installation, Runtime, StartError};
pub use settings::{
    Sandbox, Setting, SettingError, SettingGroup, SettingKind, Settings, SourceTooLong, Spelling,
};
pub use tools::{
    Call, CallFuture, Catalog, Functions, Media, ReadyFuture, Reply, Tool, ToolError, Tools,
    python_name,
};
pub use workspace::{Workspace, WorkspaceFile};
