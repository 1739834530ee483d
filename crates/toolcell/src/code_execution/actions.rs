//! Answers one call by the model.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::board::{Board, Caller, Script};
use super::files::Snapshot;
use super::input::Input;
use super::script::Launch;
use super::text::{self, Lead};
use super::{Agent, ModelReply};
use crate::runner::Role;
use crate::units::after;
use crate::{Outcome, Tools};

/// How long `wait` waits if neither the model nor the host has said.
pub const WAIT: Duration = Duration::from_secs(45);

/// What a reply is about, after any news.
enum Subject {
    Refusal(String),
    Text(String),
    /// A script's ending or, if it still runs, its new output. The claim keeps it from the news.
    Script(Claim, Lead, Option<String>),
}

/// A call's hold on the script that it waits on. Dropped early, it aborts one in the foreground.
struct Claim {
    agent: Arc<Agent>,
    script: Arc<Script>,
    caller: Arc<Caller>,
    wants_news: bool,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut board = self.agent.board.lock();
        board.listeners -= usize::from(self.wants_news);
        let Some(entry) = board.entry(&self.script.id) else { return };
        entry.callers.retain(|caller| !Arc::ptr_eq(caller, &self.caller));
        let abort = entry.abort.clone();
        drop(board);
        if !self.script.is_background && !self.caller.has_let_go.load(Relaxed) {
            abort.abort(text::CALL_CANCELLED);
        }
        self.agent.changed.notify_waiters();
    }
}

impl Claim {
    /// Until the script has ended, or the time is up, or there is other cause to reply.
    async fn wait(&self, deadline: Option<Instant>) {
        let (id, turn) = (&self.script.id, &self.caller.turn);
        let is_over = |board: &mut Board| {
            // A foreground script is aborted with its turn, and that ending is the reply.
            let is_dead = turn.is_cancelled();
            board.entry(id).is_none_or(|entry| entry.ended.is_some())
                || (is_dead && self.script.is_background)
                || (!is_dead && self.wants_news && board.has_news())
        };
        until(deadline, self.agent.when(|board| is_over(board).then_some(()))).await;
    }
}

/// A call's place in the queue for the foreground interpreter.
struct Place<'a>(&'a Agent, &'a Arc<Caller>);

impl<'a> Place<'a> {
    fn new(agent: &'a Agent, caller: &'a Arc<Caller>) -> Self {
        agent.board.lock().queue.push(caller.clone());
        Self(agent, caller)
    }

    /// The calls of a dead turn hold up no one, even if their host never polls them again.
    async fn reached(&self) {
        let &Self(agent, caller) = self;
        let is_first = |board: &mut Board| {
            let first = board.queue.iter().find(|ahead| !ahead.turn.is_cancelled());
            caller.turn.is_cancelled() || first.is_some_and(|first| Arc::ptr_eq(first, caller))
        };
        agent.when(|board| is_first(board).then_some(())).await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.board.lock().queue.retain(|caller| !Arc::ptr_eq(caller, self.1));
        self.0.changed.notify_waiters();
    }
}

async fn until<T>(deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline.into(), future).await.ok(),
        None => Some(future.await),
    }
}

impl Agent {
    pub async fn answer(
        self: Arc<Self>,
        input: Value,
        tools: Arc<dyn Tools>,
        caller: Arc<Caller>,
    ) -> ModelReply {
        let deadline = |wait: Option<Duration>| wait.map(|wait| after(Instant::now(), wait));
        let default_wait = self.options.default_wait;
        let subject = match Input::parse(input) {
            _ if caller.turn.is_cancelled() => Err(text::DEAD_TURN.into()),
            _ if self.board.lock().foreground.is_none() => Err(text::DISPOSED.into()),
            Err(fault) => Err(fault),
            Ok(Input::Run { code, background: true, time_limit, wait }) => {
                self.run(code, true, time_limit, deadline(wait), tools, &caller).await
            }
            Ok(Input::Run { code, time_limit, wait, .. }) => {
                // Models make several calls at once. They run in order, while each is waited on.
                let deadline = deadline(wait.or(default_wait));
                let place = Place::new(&self, &caller);
                until(deadline, place.reached()).await;
                self.run(code, false, time_limit, deadline, tools, &caller).await
            }
            Ok(Input::Wait { script, wait }) => {
                self.wait(script, deadline(wait.or(default_wait).or(Some(WAIT))), &caller).await
            }
            Ok(Input::Cancel { script }) => self.cancel(script).await,
            Ok(Input::List) => Ok(Subject::Text(self.board.lock().list())),
            Ok(Input::Reset) => self.reset().await,
        };
        self.reply(subject.unwrap_or_else(Subject::Refusal), &caller)
    }

    fn claim(
        self: &Arc<Self>,
        board: &mut Board,
        script: Arc<Script>,
        caller: &Arc<Caller>,
        wants_news: bool,
    ) -> Claim {
        board.listeners += usize::from(wants_news);
        board.entry(&script.id).into_iter().for_each(|entry| entry.callers.push(caller.clone()));
        caller.script.get_or_init(|| script.id.clone());
        Claim { agent: self.clone(), script, caller: caller.clone(), wants_news }
    }

    async fn run(
        self: &Arc<Self>,
        code: String,
        is_background: bool,
        asked_limit: Option<Duration>,
        deadline: Option<Instant>,
        tools: Arc<dyn Tools>,
        caller: &Arc<Caller>,
    ) -> Result<Subject, String> {
        let settings = &self.pool.settings;
        let cap = if is_background { settings.background_time_limit } else { settings.time_limit };
        let time_limit = asked_limit.unwrap_or(cap).min(cap);
        let note = asked_limit.filter(|asked| *asked > cap).map(|_| text::limit_capped(cap));
        let before = Snapshot::of(self.workspace.clone()).await;
        let claim = {
            let launch = Launch { code, is_background, time_limit, tools, before };
            let mut board = self.board.lock();
            let script = self.launch(&mut board, launch, caller)?;
            self.claim(&mut board, script, caller, is_background && deadline.is_some())
        };
        let is_refused = claim.script.was_refused.load(Relaxed);
        if is_background && !is_refused {
            claim.script.journal.log().ok();
        }
        if !is_background || is_refused || deadline.is_some() {
            claim.wait(deadline).await;
        }
        Ok(Subject::Script(claim, Lead::Own, note))
    }

    async fn wait(
        self: &Arc<Self>,
        id: Option<String>,
        deadline: Option<Instant>,
        caller: &Arc<Caller>,
    ) -> Result<Subject, String> {
        let claim = {
            let mut board = self.board.lock();
            let entry = match &id {
                Some(id) => board.entries.iter().find(|entry| entry.script.id == *id),
                None => board.running().next_back(),
            };
            match (entry.map(|entry| entry.script.clone()), id) {
                _ if caller.turn.is_cancelled() => return Err(text::DEAD_TURN.into()),
                (Some(script), _) => self.claim(&mut board, script, caller, true),
                (None, Some(id)) => return Err(board.absence(&id)),
                (None, None) => return Ok(Subject::Text(text::NONE_RUNNING.into())),
            }
        };
        claim.wait(deadline).await;
        Ok(Subject::Script(claim, Lead::Named, None))
    }

    async fn cancel(self: &Arc<Self>, id: Option<String>) -> Result<Subject, String> {
        let (claim, abort) = {
            let mut board = self.board.lock();
            let running = || board.running().map(|entry| &*entry.script.id);
            let id = id.ok_or_else(|| text::which_to_cancel(running()))?;
            let Some(entry) = board.entry(&id) else { return Err(board.absence(&id)) };
            let (script, abort) = (entry.script.clone(), entry.cancel());
            (self.claim(&mut board, script, &Arc::default(), false), abort)
        };
        abort.abort(text::CANCELLED);
        claim.wait(None).await;
        Ok(Subject::Script(claim, Lead::Named, None))
    }

    async fn reset(self: &Arc<Self>) -> Result<Subject, String> {
        let (old, stopped) = {
            let mut board = self.board.lock();
            let stopped = board.running().rfind(|entry| !entry.script.is_background);
            let stopped = stopped.map(|entry| (entry.script.clone(), entry.cancel()));
            let runner = board.foreground.as_mut().ok_or(text::DISPOSED)?;
            let new = self.runner(runner, Role::Foreground).map_err(text::no_runner)?;
            (std::mem::replace(runner, new), stopped)
        };
        // Its ending leads this reply, and so cannot say anything of the variables later.
        if let Some((script, abort)) = stopped {
            abort.abort(text::CANCELLED);
            let claim = self.claim(&mut self.board.lock(), script, &Arc::default(), false);
            claim.wait(None).await;
        }
        drop(old);
        self.logs.clear();
        Ok(Subject::Text(text::RESET.into()))
    }

    fn reply(&self, subject: Subject, caller: &Caller) -> ModelReply {
        let mut board = self.board.lock();
        // The host may well drop the reply to a dead turn, so no news goes with it.
        let mut reply = match caller.turn.is_cancelled() {
            true => ModelReply::default(),
            false => board.take_news(self.text_limit() / 4),
        };
        let room = self.text_limit().saturating_sub(reply.text.chars().count());
        match &subject {
            Subject::Text(text) => reply.text += text,
            Subject::Refusal(text) => (reply.text, reply.is_error) = (reply.text + text, true),
            Subject::Script(Claim { script, .. }, lead, note) => {
                caller.has_let_go.store(true, Relaxed);
                reply.script_id = Some(script.id.clone());
                let note = note.as_ref().map(|note| format!("\n{note}")).unwrap_or_default();
                let room = room.saturating_sub(note.len());
                if script.is_background && caller.turn.is_cancelled() {
                    reply.text += &text::outlives_turn(&script.id);
                } else if let Some((_, ended)) = board.take(&script.id) {
                    let heading = if reply.text.is_empty() { *lead } else { Lead::Named };
                    reply.text += &text::ending(script, &ended, heading, room);
                    let result = ended.result;
                    let was_cancelled = script.is_cancelled.load(Relaxed) && *lead == Lead::Named;
                    reply.is_error = result.return_code != 0
                        && !(was_cancelled && result.outcome == Outcome::Aborted);
                    reply.images.extend_from_slice(&result.images);
                    reply.files.extend(ended.changes.files);
                    reply.result = Some(result);
                } else if board.entry(&script.id).is_some() {
                    reply.text += &text::going_on(script, *lead, room);
                } else {
                    reply.text += &board.absence(&script.id);
                }
                reply.text += &note;
            }
        }
        drop(board); // The claim locks it as it goes.
        reply
    }
}
