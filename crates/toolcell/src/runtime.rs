//! The entry point of the library.

use std::io;
use std::sync::Arc;

use crate::cause::StartFailure;
use crate::code_execution::{CodeExecution, CodeExecutionOptions};
use crate::installation::Python;
use crate::linux::sandbox::Confinement;
use crate::pool::Pool;
use crate::runner::{Role, Runner, RunnerOptions};
use crate::settings::Settings;
use crate::tools::Tools;
use crate::workspace::Workspace;

/// Settings, one warm Python process and a few spare interpreters. It serves many runners.
///
/// Clones share all of this. The processes end with [`Self::close`], or when the last clone and the
/// last runner are dropped. A runtime changes nothing process-wide in its host.
#[derive(Clone)]
pub struct Runtime(Arc<Pool>);

/// What a started runtime runs scripts with.
#[derive(Clone)]
#[non_exhaustive]
pub struct Installation {
    /// The Python that was found.
    pub python: Python,
    /// What the sandbox grants, unless it is off.
    pub confinement: Option<Arc<Confinement>>,
}

/// Python could not be started, or the sandbox cannot be enforced.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl Runtime {
    /// Makes a runtime without starting Python. The first exec starts it, or [`Self::start`] does.
    ///
    /// # Panics
    ///
    /// Panics if called outside a tokio runtime. That tokio runtime does all the work, and needs
    /// its I/O and time drivers.
    pub fn new(settings: Settings) -> Self {
        Self(Pool::new(settings))
    }

    /// The settings that the runtime was made with.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Starts Python and the spares now, so that the first script need not wait for them.
    pub async fn start(&self) -> Result<Installation, StartError> {
        let start = async {
            let template = self.0.template("").await?;
            template.warm_up();
            self.0.fill().await;
            Ok(Installation {
                python: template.python.clone(),
                confinement: template.confinement.clone(),
            })
        };
        let started: Option<Result<_, StartFailure>> =
            self.0.closed.run_until_cancelled(start).await;
        let started = started.unwrap_or(Err(StartFailure::RuntimeClosed));
        started.map_err(|cause| StartError(cause.describe(&self.0.settings)))
    }

    /// Waits until the work that follows from scripts' imports is done: their bytecode is compiled and,
    /// with [`warm_imports`](Settings::warm_imports), their libraries are warm. A host that is about to
    /// exit can call this, so that its next run gains from that work.
    pub async fn warmed(&self) {
        self.0.closed.run_until_cancelled(self.0.warming.settled()).await;
    }

    /// A runner with a temporary workspace. It fails only if that folder cannot be made.
    pub fn runner(&self, tools: impl Tools) -> io::Result<Runner> {
        self.runner_with(tools, RunnerOptions::default())
    }

    /// A runner with a label or a given workspace.
    pub fn runner_with(&self, tools: impl Tools, options: RunnerOptions) -> io::Result<Runner> {
        Runner::new(&self.0, Arc::new(tools), options, Role::Plain)
    }

    /// The `code_execution` tool of one agent. It fails only if its folders cannot be made.
    pub fn code_execution(
        &self,
        tools: impl Tools,
        options: CodeExecutionOptions,
    ) -> io::Result<CodeExecution> {
        CodeExecution::new(&self.0, Arc::new(tools), options)
    }

    /// A new temporary workspace that stays if it has files when its last user is gone, as all do
    /// with [`keep_workspaces`](Settings::keep_workspaces).
    pub fn kept_workspace(&self) -> io::Result<Workspace> {
        self.0.kept_workspace()
    }

    /// Disposes of every runner, and waits until all processes and temporary folders are gone.
    pub async fn close(&self) {
        self.0.close();
        self.0.tasks.wait().await;
    }
}
