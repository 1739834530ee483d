//! Carries out what the state machine decides. It owns the lock, the runners and the timers.

mod reply;
mod script;
mod wakes;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::files::Snapshot;
use super::input::Input;
use super::logs::Logs;
use super::state::{Abort, CallId, Refusal, ScriptId, State, Step};
use super::text;
use super::types::{CodeExecutionOptions, ModelReply};
use crate::pool::Pool;
use crate::runner::Role;
use crate::{AbortHandle, Runner, RunnerOptions, Tools, Workspace};
use script::{Handles, Launch};

pub struct Driver {
    pub pool: Arc<Pool>,
    pub tools: Arc<dyn Tools>,
    options: CodeExecutionOptions,
    /// Borrowed: only the runners keep a temporary workspace from being removed.
    workspace: Workspace,
    logs: Arc<Logs>,
    locked: Mutex<Locked>,
    /// Notified after each event, so that every waiting task asks the state machine again.
    changed: Notify,
}

struct Locked {
    state: State,
    /// `None` once the tool is disposed.
    foreground: Option<Runner>,
    /// One entry for each script that the state machine has not reported.
    handles: HashMap<ScriptId, Handles>,
}

/// Aborts to make once the lock is released. An abort waits for a tool handler that is being
/// called, and that handler may want the lock.
#[must_use]
struct Aborts(Vec<(AbortHandle, &'static str)>);

impl Aborts {
    fn make(self) {
        self.0.iter().for_each(|(script, reason)| script.abort(reason));
    }
}

impl Locked {
    fn aborts(&self, aborts: Vec<Abort>) -> Aborts {
        let handle = |Abort(id, reason)| (self.handles[&id].abort.clone(), text::reason(reason));
        Aborts(aborts.into_iter().map(handle).collect())
    }
}

impl Driver {
    pub fn new(
        pool: &Arc<Pool>,
        tools: Arc<dyn Tools>,
        mut options: CodeExecutionOptions,
    ) -> io::Result<Self> {
        let first =
            RunnerOptions { label: options.label.clone(), workspace: options.workspace.take() };
        let runner = Runner::new(pool, tools.clone(), first, Role::Foreground)?;
        let workspace = runner.workspace().borrowed();
        let state = State::new(pool.settings.background_limit, options.default_wait);
        Ok(Self {
            pool: pool.clone(),
            tools,
            options,
            logs: Arc::new(Logs::new(workspace.clone(), pool.settings.log_limit)),
            workspace,
            locked: Mutex::new(Locked { state, foreground: Some(runner), handles: HashMap::new() }),
            changed: Notify::new(),
        })
    }

    /// For what no waiting task needs to hear of.
    pub fn with_state<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(&mut self.locked.lock().state)
    }

    /// Gives the state machine an event, and makes the aborts that it returns.
    pub fn event(&self, event: impl FnOnce(&mut State) -> Vec<Abort>) {
        let aborts = self.update(|locked| {
            let aborts = event(&mut locked.state);
            locked.aborts(aborts)
        });
        aborts.make();
    }

    fn update<T>(&self, change: impl FnOnce(&mut Locked) -> T) -> T {
        let value = change(&mut self.locked.lock());
        self.changed.notify_waiters();
        value
    }

    /// Calls `poll` after each event, until it is ready.
    async fn when<T>(&self, mut poll: impl FnMut(&mut Locked) -> Poll<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Poll::Ready(value) = poll(&mut self.locked.lock()) {
                return value;
            }
            changed.await;
        }
    }

    pub fn workspace(&self) -> Workspace {
        self.locked.lock().foreground.as_ref().map_or(self.workspace.clone(), Runner::workspace)
    }

    pub fn dispose(&self) {
        let (foreground, aborts) = self.update(|locked| {
            let aborts = locked.state.dispose();
            (locked.foreground.take(), locked.aborts(aborts))
        });
        // The runner goes first, so that its script's result says that the variables are lost.
        drop(foreground);
        aborts.make();
    }

    /// Takes an open call through its steps, to its reply.
    pub async fn answer(
        self: Arc<Self>,
        call: CallId,
        input: Value,
        tools: Arc<dyn Tools>,
    ) -> ModelReply {
        let input = Input::parse(input);
        self.event(|state| state.begin(call, &input, Instant::now()));
        let mut launch = match input {
            Ok(Input::Run { code, background, time_limit, .. }) => {
                Some(Launch::new(code, background, time_limit, tools, &self.pool.settings))
            }
            _ => None,
        };
        let note = launch.as_mut().and_then(|launch| launch.note.take());
        let mut old_runner = None;
        loop {
            let changed = self.changed.notified();
            match self.with_state(|state| state.step(call, Instant::now())) {
                Step::Wait(None) => changed.await,
                Step::Wait(Some(deadline)) => {
                    tokio::time::timeout_at(deadline.into(), changed).await.ok();
                }
                Step::Launch => {
                    let launch = launch.take().expect("only `run` launches, and only once");
                    self.launch(call, launch, Snapshot::of(self.workspace.clone()).await);
                }
                Step::ReplaceRunner => old_runner = self.replace_runner(call),
                Step::Answer => break,
            }
        }
        if let Some(old_runner) = old_runner {
            drop(old_runner);
            self.logs.clear();
        }
        self.update(|locked| locked.reply(call, note, &self.pool.settings))
    }

    /// It returns the old runner, which is to outlast its aborted script.
    fn replace_runner(&self, call: CallId) -> Option<Runner> {
        let (old, aborts) = self.update(|locked| match self.new_runner(locked, Role::Foreground) {
            Ok(new) => {
                let aborts = locked.state.runner_replaced(call);
                (locked.foreground.replace(new), locked.aborts(aborts))
            }
            Err(refusal) => {
                locked.state.refuse(call, refusal);
                (None, Aborts(Vec::new()))
            }
        });
        aborts.make();
        old
    }

    /// Another runner in the same workspace.
    fn new_runner(&self, locked: &Locked, role: Role) -> Result<Runner, Refusal> {
        let workspace = locked.foreground.as_ref().ok_or(Refusal::Disposed)?.workspace();
        let options =
            RunnerOptions { label: self.options.label.clone(), workspace: Some(workspace) };
        Runner::new(&self.pool, self.tools.clone(), options, role)
            .map_err(|error| Refusal::NoRunner(error.to_string()))
    }
}
