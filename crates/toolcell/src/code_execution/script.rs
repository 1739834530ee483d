//! Starts one script, and follows it to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::board::{Board, Caller, Ended, Entry, Script};
use super::files::Snapshot;
use super::pacer::Pacer;
use super::{Agent, Event, EventKind, Wake, text};
use crate::runner::Role;
use crate::tools::OWN_TOOL;
use crate::units::milliseconds_since;
use crate::{
    CallEvent, CallStatus, Exec, ExecOptions, Journal, Outcome, Runner, RunnerOptions, Tools,
    WakeHandler, WakeRequest,
};

pub struct Launch {
    pub code: String,
    pub is_background: bool,
    pub time_limit: Duration,
    pub tools: Arc<dyn Tools>,
    pub before: Snapshot,
}

impl Agent {
    /// Under the board's lock, so that a turn cannot end unnoticed. An error is for the model.
    pub fn launch(
        self: &Arc<Self>,
        board: &mut Board,
        launch: Launch,
        caller: &Arc<Caller>,
    ) -> Result<Arc<Script>, String> {
        let Launch { code, is_background, time_limit, tools, before } = launch;
        let foreground = board.foreground.as_ref().ok_or(text::DISPOSED)?;
        if caller.turn.is_cancelled() {
            return Err(text::DEAD_TURN.into());
        }
        let rivals = board.running().map(|entry| &entry.script);
        let rivals: Vec<_> = rivals.filter(|rival| rival.is_background == is_background).collect();
        let settings = &self.pool.settings;
        let own_runner = match is_background {
            false if foreground.busy() => return Err(text::busy(rivals.last().map(|s| &*s.id))),
            false => None,
            true if rivals.len() >= settings.background_limit => {
                return Err(text::too_many_scripts(
                    rivals.iter().map(|script| &*script.id),
                    settings.spelling,
                ));
            }
            true => Some(self.runner(foreground, Role::Background).map_err(text::no_runner)?),
        };

        let id = format!("{}-{}", if is_background { "bg" } else { "py" }, board.count + 1);
        let (logs, name) = (self.logs.clone(), id.clone());
        let script = Arc::new(Script {
            is_background,
            first_line: text::first_line(&code),
            began: Instant::now(),
            journal: Journal::on_demand(settings, Box::new(move || logs.create(&name))),
            spelling: settings.spelling,
            was_refused: false.into(),
            calls_begun: 0.into(),
            calls_ended: 0.into(),
            is_cancelled: false.into(),
            announced: std::sync::Once::new(),
            id,
        });
        let (agent, calling) = (self.clone(), script.clone());
        let options = ExecOptions {
            time_limit: Some(time_limit),
            tools: Some(tools.clone()),
            journal: Some(script.journal.clone()),
            on_call: Some(Arc::new(move |call| agent.note_call(&calling, call))),
            on_wake: is_background.then(|| self.waker(&script)),
            ..ExecOptions::default()
        };
        let span = tracing::info_span!("script", id = script.id, agent = self.options.label);
        let exec =
            span.in_scope(|| own_runner.as_ref().unwrap_or(foreground).exec_with(code, options));
        script.was_refused.store(exec.was_refused(), Relaxed);
        board.count += 1;
        board.entries.push(Entry {
            script: script.clone(),
            abort: exec.abort_handle(),
            ended: None,
            callers: Vec::new(),
        });
        let follow = self.clone().follow(script.clone(), exec, own_runner, before, tools);
        self.pool.spawn(follow.instrument(span));
        Ok(script)
    }

    /// Another runner in the same workspace.
    pub fn runner(&self, beside: &Runner, role: Role) -> std::io::Result<Runner> {
        let options = RunnerOptions {
            label: self.options.label.clone(),
            workspace: Some(beside.workspace()),
        };
        Runner::new(&self.pool, self.tools.clone(), options, role)
    }

    async fn follow(
        self: Arc<Self>,
        script: Arc<Script>,
        exec: Exec,
        own_runner: Option<Runner>,
        before: Snapshot,
        tools: Arc<dyn Tools>,
    ) {
        self.announce(&script);
        let result = exec.await;
        drop(own_runner);
        let is_cancelled = script.is_cancelled.load(Relaxed) && result.outcome == Outcome::Aborted;
        let has_failed = result.return_code != 0 && !is_cancelled;
        let kind = if has_failed { EventKind::Failed } else { EventKind::Completed };
        self.emit(kind, &script, None, OWN_TOOL, Some(result.duration_ms));

        // Only the host aborts a background script, by closing its runtime.
        let wakes = has_failed && script.is_background && result.outcome != Outcome::Aborted;
        let changes = Snapshot::of(self.workspace.clone()).await.since(&before);
        let ended = Ended { result, changes, catalog: tools.catalog() };
        if let Some(entry) = self.board.lock().entry(&script.id) {
            entry.ended = Some(ended);
        }
        self.changed.notify_waiters();
        if let Some(host) = self.options.on_wake.as_ref().filter(|_| wakes) {
            self.pool.closed.run_until_cancelled(self.wake_for_failure(&script, host)).await;
        }
    }

    /// A model that is waiting for news needs no waking, unless it stops waiting without it.
    async fn wake_for_failure(&self, script: &Script, host: &WakeHandler<Wake>) {
        let hold = Arc::<Caller>::default();
        let wake = self.when(|board| {
            let is_heard = board.listeners > 0;
            let Some(entry) = board.entry(&script.id) else { return Some(None) };
            let ended = entry.ended.as_ref().filter(|_| entry.is_news() && !is_heard)?;
            let wake = Wake {
                script_id: script.id.clone(),
                text: text::ending(script, ended, text::Lead::Wake, self.text_limit()),
                payload: None,
                line: None,
                elapsed_ms: ended.result.duration_ms,
            };
            entry.callers.push(hold.clone());
            Some(Some(wake))
        });
        let Some(wake) = wake.await else { return };
        let taken = host(wake).await;
        let mut board = self.board.lock();
        if taken.is_ok() {
            board.take(&script.id);
        } else if let Some(entry) = board.entry(&script.id) {
            entry.callers.retain(|caller| !Arc::ptr_eq(caller, &hold));
        }
        self.changed.notify_waiters();
    }

    fn waker(self: &Arc<Self>, script: &Arc<Script>) -> WakeHandler<WakeRequest> {
        let shared = Arc::new((self.clone(), script.clone(), Pacer::new(&self.pool.settings)));
        Arc::new(move |request| {
            let shared = shared.clone();
            Box::pin(async move {
                let (agent, script, pacer) = &*shared;
                pacer.wake(agent.wake(script, request)).await
            })
        })
    }

    async fn wake(&self, script: &Script, request: WakeRequest) -> Result<(), String> {
        let WakeRequest { line, payload } = request;
        script.journal.note(&format!("[wake_agent at line {line}] {}", payload.get()));
        let text = text::wake(script, line, payload.get(), self.text_limit() / 4);
        let posted = Arc::<str>::from(&*text);
        self.board.lock().wakes.push_back(posted.clone());
        self.changed.notify_waiters();
        let Some(host) = &self.options.on_wake else { return Ok(()) };
        let is_unheard = self.when(|board| {
            let Some(place) = board.wakes.iter().position(|wake| Arc::ptr_eq(wake, &posted)) else {
                return Some(false);
            };
            (board.listeners == 0).then(|| board.wakes.remove(place).is_some())
        });
        if !is_unheard.await {
            return Ok(());
        }
        let (script_id, elapsed_ms) = (script.id.clone(), milliseconds_since(script.began));
        host(Wake { script_id, text, payload: Some(payload), line: Some(line), elapsed_ms }).await
    }

    /// Its first call may be heard of before its own task has run, so either can do this.
    fn announce(&self, script: &Script) {
        script.announced.call_once(|| self.emit(EventKind::Started, script, None, OWN_TOOL, None));
    }

    fn note_call(&self, script: &Script, call: CallEvent) {
        self.announce(script);
        let (kind, count) = match call.status {
            None => (EventKind::Started, &script.calls_begun),
            Some(CallStatus::Ok) => (EventKind::Completed, &script.calls_ended),
            Some(_) => (EventKind::Failed, &script.calls_ended),
        };
        count.fetch_add(1, Relaxed);
        let duration_ms = call.status.map(|_| call.duration_ms);
        self.emit(kind, script, Some(call.number), &call.tool, duration_ms);
    }

    fn emit(
        &self,
        kind: EventKind,
        script: &Script,
        call: Option<u64>,
        tool: &str,
        duration_ms: Option<f64>,
    ) {
        if let Some(on_event) = &self.options.on_event {
            let id = call.map_or(script.id.clone(), |number| format!("{}.{number}", script.id));
            on_event(Event {
                kind,
                id,
                script_id: script.id.clone(),
                tool: tool.into(),
                duration_ms,
            });
        }
    }
}
