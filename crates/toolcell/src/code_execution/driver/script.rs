//! Starts one script, and follows it to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::{Driver, Locked};
use crate::code_execution::events::ScriptEvents;
use crate::code_execution::files::Snapshot;
use crate::code_execution::state::{CallId, Fate, Refusal, Script, ScriptId};
use crate::code_execution::text::{self, Ended};
use crate::runner::Role;
use crate::{AbortHandle, Exec, ExecOptions, Journal, Outcome, Runner, Settings, Tools};

/// A script that is yet to start.
pub struct Launch {
    code: String,
    time_limit: Duration,
    tools: Arc<dyn Tools>,
    /// Tells the model that it asked for more time than is allowed.
    pub note: Option<String>,
}

impl Launch {
    pub fn new(
        code: String,
        is_background: bool,
        asked_limit: Option<Duration>,
        tools: Arc<dyn Tools>,
        settings: &Settings,
    ) -> Self {
        let cap = if is_background { settings.background_time_limit } else { settings.time_limit };
        let note = asked_limit.filter(|asked| *asked > cap).map(|_| text::limit_capped(cap));
        Self { code, time_limit: asked_limit.unwrap_or(cap).min(cap), tools, note }
    }
}

/// What the driver holds of a script, until its ending is reported.
pub struct Handles {
    pub abort: AbortHandle,
    pub journal: Journal,
    pub events: Arc<ScriptEvents>,
    /// It is set together with the script's fate.
    pub ended: Option<Ended>,
}

impl Driver {
    /// The script starts under the lock, so that the call's turn cannot end unnoticed. `before` is the
    /// workspace as the script finds it.
    pub(super) fn launch(self: &Arc<Self>, call: CallId, launch: Launch, before: Snapshot) {
        let launched = self.update(|locked| {
            let launched = self.try_launch(locked, call, launch, before);
            launched.map_err(|refusal| locked.state.refuse(call, refusal))
        });
        // Making a log lists and removes old ones, which is too slow to do under the lock.
        if let Ok(Some(journal)) = launched {
            journal.log().ok();
        }
    }

    /// Returns the journal of a background script, whose log is to exist from the start.
    fn try_launch(
        self: &Arc<Self>,
        locked: &mut Locked,
        call: CallId,
        Launch { code, time_limit, tools, .. }: Launch,
        before: Snapshot,
    ) -> Result<Option<Journal>, Refusal> {
        let foreground = locked.foreground.as_ref().ok_or(Refusal::Disposed)?;
        let id = locked.state.admit(call, foreground.busy())?;
        let own_runner = id.is_background.then(|| self.new_runner(locked, Role::Background));
        let own_runner = own_runner.transpose()?;

        let script = Script::new(id, text::title(&code), Instant::now());
        let logs = self.logs.clone();
        let open_log = Box::new(move || logs.create(&id.to_string()));
        let journal = Journal::on_demand(&self.pool.settings, open_log);
        let events = Arc::new(ScriptEvents::new(id, self.options.on_event.clone()));
        let call_events = events.clone();
        let options = ExecOptions {
            time_limit: Some(time_limit),
            tools: Some(tools.clone()),
            journal: Some(journal.clone()),
            on_call: Some(Arc::new(move |call| call_events.tool_call(call))),
            on_wake: id.is_background.then(|| self.wake_handler(&script, &journal)),
            ..ExecOptions::default()
        };
        let span = tracing::info_span!("script", id = id.to_string(), agent = self.options.label);
        let exec =
            span.in_scope(|| own_runner.as_ref().unwrap_or(foreground).exec_with(code, options));
        let to_log = (id.is_background && !exec.was_refused()).then(|| journal.clone());
        locked.state.launched(call, script, exec.was_refused());
        let abort = exec.abort_handle();
        locked.handles.insert(id, Handles { abort, journal, events: events.clone(), ended: None });
        let follow = self.clone().follow(id, exec, own_runner, events, before, tools);
        self.pool.spawn(follow.instrument(span));
        Ok(to_log)
    }

    async fn follow(
        self: Arc<Self>,
        id: ScriptId,
        exec: Exec,
        own_runner: Option<Runner>,
        events: Arc<ScriptEvents>,
        before: Snapshot,
        tools: Arc<dyn Tools>,
    ) {
        events.script_started();
        let result = exec.await;
        drop(own_runner);
        let (outcome, duration_ms) = (result.outcome, result.duration_ms);
        let fate = Fate { outcome, return_code: result.return_code, duration_ms };
        let has_failed =
            self.with_state(|state| state.script(id).is_some_and(|script| script.fails_with(fate)));
        events.script_ended(has_failed, duration_ms);

        let changes = Snapshot::of(self.workspace.clone()).await.since(&before);
        let ended = Ended { result, changes, catalog: tools.catalog() };
        self.update(|locked| {
            locked.handles.entry(id).and_modify(|handles| handles.ended = Some(ended));
            locked.state.script_ended(id, fate);
        });
        // A background script that was aborted, yet not cancelled, was stopped by its runtime's
        // close. That wakes no one.
        if has_failed && id.is_background && outcome != Outcome::Aborted {
            self.pool.closed.run_until_cancelled(self.wake_for_failure(id)).await;
        }
    }
}
