//! `Runner`, the handle that a host holds. Its methods change the lifecycle before they return, and
//! the driver task then carries out the resulting actions.

mod answer;
mod calls;
mod driver;
mod hints;
mod images;
mod journal;
mod options;
mod output;
mod plain_text;
mod record;
mod running;
mod sampler;
mod tool_wait;

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, oneshot};
use toolcell_protocol::CallLimits;

pub use journal::Journal;
pub use options::{CallEvent, ExecOptions, Listener, RunnerOptions, WakeHandler, WakeRequest};
pub use output::{Output, Stream};
pub use record::Unsent;

use crate::lifecycle::{Ending, ExecId, Lifecycle, Verdict};
use crate::pool::Pool;
use crate::result::ExecResult;
use crate::settings::{Setting, Settings};
use crate::tools::{Caller, Tools};
use crate::workspace::Workspace;
use record::Record;
use tool_wait::ToolWait;

/// One agent's interpreter and workspace. A runner runs one script at a time, and variables last
/// from one script to the next.
///
/// Dropping a runner disposes of it.
pub struct Runner {
    shared: Arc<Shared>,
    /// A borrowed handle, so that the `Runner` does not keep a temporary folder from being removed.
    /// The driver holds the owning handle.
    workspace: Workspace,
}

/// What a runner is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// The lasting interpreter of a `CodeExecution`.
    Foreground,
    /// One background script.
    Background,
}

struct Shared {
    settings: Arc<Settings>,
    call_limits: CallLimits,
    tools: Arc<dyn Tools>,
    role: Role,
    state: Mutex<Execs>,
    changed: Notify,
    /// This lock is held for reading while a call is handed to its handler. A stop takes it for
    /// writing, to wait until those dispatches are over.
    dispatching: RwLock<()>,
}

struct Execs {
    lifecycle: Lifecycle,
    /// The execs that the driver has neither sent nor settled.
    records: HashMap<ExecId, Record>,
}

impl Execs {
    /// The exec that has claimed the runner, if it still waits for its tools.
    fn waiting_for_tools(&mut self) -> Option<(ExecId, &mut Record)> {
        let exec = self.lifecycle.waiting()?;
        Some((exec, self.records.get_mut(&exec).filter(|record| record.wait.is_some())?))
    }
}

thread_local! {
    static IN_DISPATCH: Cell<bool> = const { Cell::new(false) };
}

impl Shared {
    fn stop(&self, stop: impl FnOnce(&mut Lifecycle)) {
        stop(&mut self.state.lock().lifecycle);
        self.changed.notify_one();
        // Wait for any call that is being handed to its handler, so that no handler begins after
        // the stop has returned. A handler that blocks for a second has surely begun. A stop made
        // from inside a handler skips the wait, because its own thread holds the read lock.
        if !IN_DISPATCH.get() {
            drop(self.dispatching.try_write_for(Duration::from_secs(1)));
        }
    }
}

impl Caller for Shared {
    fn unless_stopped(&self, exec: ExecId, dispatch: &mut dyn FnMut()) {
        let _dispatching = self.dispatching.read_recursive();
        if self.state.lock().lifecycle.running() == Some(exec) {
            let was_in_dispatch = IN_DISPATCH.replace(true);
            dispatch();
            IN_DISPATCH.set(was_in_dispatch);
        }
    }

    fn clock_changed(&self) {
        self.changed.notify_one();
    }
}

impl Runner {
    pub(crate) fn new(
        pool: &Arc<Pool>,
        tools: Arc<dyn Tools>,
        options: RunnerOptions,
        role: Role,
    ) -> io::Result<Self> {
        let (home, spare) = pool.home(options.workspace)?;
        let mut lifecycle = Lifecycle::new(&pool.settings, spare.is_some(), Instant::now());
        if role == Role::Foreground {
            lifecycle.idle_reclaim = (pool.settings.agent_idle_reclaim, Setting::AgentIdleReclaim);
        }
        let shared = Arc::new(Shared {
            settings: pool.settings.clone(),
            call_limits: pool.settings.call_limits(),
            tools,
            role,
            state: Mutex::new(Execs { lifecycle, records: HashMap::new() }),
            changed: Notify::new(),
            dispatching: RwLock::new(()),
        });
        let workspace = home.workspace.borrowed();
        pool.spawn(
            driver::Driver::new(pool.clone(), shared.clone(), options.label, home, spare).run(),
        );
        Ok(Self { shared, workspace })
    }

    /// Runs a script. The runner is claimed before this returns, and the script starts whether or
    /// not the future is polled. Every ending is a result. Dropping the future aborts the script.
    pub fn exec(&self, code: impl Into<String>) -> Exec {
        self.exec_with(code, ExecOptions::default())
    }

    /// Runs a script with a time limit, tools or listeners of its own.
    pub fn exec_with(&self, code: impl Into<String>, options: ExecOptions) -> Exec {
        let settings = &self.shared.settings;
        let (code, time_limit) = (code.into(), options.time_limit.unwrap_or(settings.time_limit));
        let wait = ToolWait::new(options.tools.as_ref().unwrap_or(&self.shared.tools));
        let is_deferred = options.deferred;
        let (mut record, result) = Record::new(code, options, settings);
        (record.wait, record.is_only_script) = (wait, self.shared.role == Role::Background);
        let length = record.source.len();
        let mut state = self.shared.state.lock();
        let claimed = match settings.check_source(length) {
            Err(excess) if !state.lifecycle.is_disposed() => {
                Err(Verdict::refused(Ending::TooLong(length, excess)).into())
            }
            _ => state.lifecycle.claim(time_limit),
        };
        match &claimed {
            Ok(id) => {
                state.records.insert(*id, record);
                state.lifecycle.defer(*id, is_deferred);
            }
            Err(refusal) => record.settle(refusal, Vec::new(), settings),
        }
        drop(state);
        if !is_deferred {
            self.shared.changed.notify_one();
        }
        Exec { handle: AbortHandle { shared: self.shared.clone(), id: claimed.ok() }, result }
    }

    /// Whether an exec holds the runner.
    pub fn busy(&self) -> bool {
        self.shared.state.lock().lifecycle.current().is_some()
    }

    /// Settles the current exec at once, in whatever phase it is. When idle it does nothing.
    ///
    /// Once this returns the runner is free, and none of the script's tool calls is dispatched.
    pub fn abort(&self, reason: &str) {
        self.shared.stop(|lifecycle| {
            if let Some(exec) = lifecycle.current() {
                lifecycle.abort(exec, reason, Instant::now());
            }
        });
    }

    /// Settles the current exec, ends the interpreter, and refuses every later exec.
    pub fn dispose(&self) {
        self.shared.stop(Lifecycle::dispose);
    }

    /// The working directory of this runner's scripts. A temporary workspace outlives `dispose` for
    /// as long as the returned value is held.
    pub fn workspace(&self) -> Workspace {
        self.workspace.held()
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.dispose();
    }
}

/// A future for a script's result. Dropping the future aborts the script.
#[must_use = "dropping an exec aborts its script"]
pub struct Exec {
    handle: AbortHandle,
    result: oneshot::Receiver<ExecResult>,
}

/// Aborts or begins one exec, and never a later one of its runner.
#[derive(Clone)]
pub struct AbortHandle {
    shared: Arc<Shared>,
    id: Option<ExecId>,
}

impl AbortHandle {
    /// Lets a [`deferred`](ExecOptions::deferred) exec begin.
    pub fn begin(&self) {
        if let Some(exec) = self.id {
            self.shared.state.lock().lifecycle.defer(exec, false);
            self.shared.changed.notify_one();
        }
    }

    /// Aborts this exec as [`Runner::abort`] does, unless the exec has already settled.
    pub fn abort(&self, reason: &str) {
        if let Some(exec) = self.id {
            self.shared.stop(|lifecycle| lifecycle.abort(exec, reason, Instant::now()));
        }
    }
}

impl Exec {
    /// Whether the exec was refused at once, because the runner was busy or disposed, or the script
    /// was too long.
    pub(crate) fn was_refused(&self) -> bool {
        self.handle.id.is_none()
    }

    /// A way to abort this script from elsewhere.
    pub fn abort_handle(&self) -> AbortHandle {
        self.handle.clone()
    }
}

impl Future for Exec {
    type Output = ExecResult;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<ExecResult> {
        let result = ready!(self.result.poll_unpin(cx));
        self.handle.id = None;
        // The driver settles every record, unless its async runtime was shut down under it.
        Poll::Ready(result.unwrap_or_else(|_| Unsent::Disposed.result()))
    }
}

impl Drop for Exec {
    fn drop(&mut self) {
        self.handle.abort("its result is no longer awaited");
    }
}
