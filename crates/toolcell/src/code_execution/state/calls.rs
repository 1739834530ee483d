//! One call by the model, from its input to its answer.

use std::time::{Duration, Instant};

use super::{Abort, AbortReason, CallId, Script, ScriptId, State, TurnId};
use crate::code_execution::input::{Input, InputError};
use crate::units::after;

/// How long `wait` waits if neither the model nor the host has said.
pub const WAIT: Duration = Duration::from_secs(45);

pub(super) struct Call {
    turn: Option<TurnId>,
    /// Whether its turn has ended, or was reset, since the call was made.
    is_turn_over: bool,
    /// When it stops waiting.
    deadline: Option<Instant>,
    stage: Stage,
}

enum Stage {
    /// The host has not polled it yet.
    New,
    ToLaunch {
        is_background: bool,
    },
    ToReset,
    Waiting(ScriptId, Purpose),
    Decided(Answer),
}

/// The action for which a call waits on a script.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Run,
    Wait,
    Cancel,
    Reset,
}

/// What the driver is to do next for a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Ask again after the next event, or at this time.
    Wait(Option<Instant>),
    /// Start the script if [`State::admit`] allows it, and report with [`State::launched`].
    Launch,
    /// Make a new foreground runner, and report with [`State::runner_replaced`].
    ReplaceRunner,
    /// Take the [`State::answer`].
    Answer,
}

/// What a reply says, after any news.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Refused(Refusal),
    List,
    NoneRunning,
    Reset,
    Ended(Script, Heading),
    Running(Script, Heading),
    /// The call's turn is over, and this background script goes on.
    OutlivesTurn(ScriptId),
    /// Another reply took the ending while this call waited for it.
    ReportedMeanwhile(Refusal),
}

/// Whether a reply is about the call's own code, or about a script that it must name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heading {
    Own,
    Named,
}

/// Why a call did nothing. A list of ids is of the scripts that run.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    TurnOver,
    Disposed,
    BadInput(InputError),
    Busy(Option<ScriptId>),
    TooManyScripts(Vec<ScriptId>),
    NoRunner(String),
    NoId(Vec<ScriptId>),
    UnknownId(String, Vec<ScriptId>),
    AlreadyReported(Script),
}

impl Call {
    pub(super) fn awaited(&self) -> Option<ScriptId> {
        match self.stage {
            Stage::Waiting(script, _) => Some(script),
            _ => None,
        }
    }

    /// Whether it returns at any wake or ending, and not only at the end of its own script.
    pub(super) fn wants_news(&self) -> bool {
        match self.stage {
            Stage::Waiting(script, Purpose::Run) => script.is_background && self.deadline.is_some(),
            Stage::Waiting(_, purpose) => purpose == Purpose::Wait,
            _ => false,
        }
    }
}

impl State {
    pub fn open_call(&mut self, turn: Option<TurnId>) -> CallId {
        let id = self.new_id();
        let is_turn_over = turn.is_some_and(|turn| !self.open_turns.contains(&turn));
        self.calls.insert(id, Call { turn, is_turn_over, deadline: None, stage: Stage::New });
        id
    }

    fn call_mut(&mut self, id: CallId) -> &mut Call {
        self.calls.get_mut(&id).expect("the driver names only open calls")
    }

    /// Takes in the call's input, when the host first polls it.
    #[must_use]
    pub fn begin(
        &mut self,
        id: CallId,
        input: &Result<Input, InputError>,
        now: Instant,
    ) -> Vec<Abort> {
        let wait = match *input {
            Ok(Input::Run { background: true, wait, .. }) => wait,
            Ok(Input::Run { wait, .. }) => wait.or(self.default_wait),
            Ok(Input::Wait { wait, .. }) => wait.or(self.default_wait).or(Some(WAIT)),
            _ => None,
        };
        let stage = self.first_stage(id, input).unwrap_or_else(Stage::refused);
        let abort = match stage {
            Stage::ToLaunch { is_background: false } => {
                self.queue.push(id);
                None
            }
            Stage::Waiting(script, Purpose::Cancel) => self.cancel(script),
            _ => None,
        };
        let call = self.call_mut(id);
        (call.stage, call.deadline) = (stage, wait.map(|wait| after(now, wait)));
        Vec::from_iter(abort)
    }

    fn first_stage(&self, id: CallId, input: &Result<Input, InputError>) -> Result<Stage, Refusal> {
        self.check_open(id)?;
        Ok(match input.as_ref().map_err(|fault| Refusal::BadInput(fault.clone()))? {
            Input::Run { background, .. } => Stage::ToLaunch { is_background: *background },
            Input::Wait { script: Some(name), .. } => {
                Stage::Waiting(self.find(name)?, Purpose::Wait)
            }
            Input::Wait { script: None, .. } => match self.running().next_back() {
                Some(newest) => Stage::Waiting(newest.id, Purpose::Wait),
                None => Stage::Decided(Answer::NoneRunning),
            },
            Input::Cancel { script: Some(name) } => {
                Stage::Waiting(self.find(name)?, Purpose::Cancel)
            }
            Input::Cancel { script: None } => return Err(Refusal::NoId(self.running_ids())),
            Input::List => Stage::Decided(Answer::List),
            Input::Reset => Stage::ToReset,
        })
    }

    fn check_open(&self, call: CallId) -> Result<(), Refusal> {
        match (self.calls[&call].is_turn_over, self.is_disposed) {
            (true, _) => Err(Refusal::TurnOver),
            (_, true) => Err(Refusal::Disposed),
            _ => Ok(()),
        }
    }

    fn running_ids(&self) -> Vec<ScriptId> {
        self.running().map(|script| script.id).collect()
    }

    /// The script that the model names, if it can still be waited on.
    fn find(&self, name: &str) -> Result<ScriptId, Refusal> {
        let script = self.scripts.iter().find(|script| script.id.to_string() == name);
        script.map(|script| script.id).ok_or_else(|| self.why_absent(name))
    }

    fn why_absent(&self, name: &str) -> Refusal {
        match self.reported().find(|script| script.id.to_string() == name) {
            Some(script) => Refusal::AlreadyReported(script.clone()),
            None => Refusal::UnknownId(name.into(), self.running_ids()),
        }
    }

    fn cancel(&mut self, script: ScriptId) -> Option<Abort> {
        self.script_mut(script)?.cancel(AbortReason::Cancelled)
    }

    pub fn step(&self, id: CallId, now: Instant) -> Step {
        let call = &self.calls[&id];
        let (is_ready, step) = match call.stage {
            Stage::New => (false, Step::Answer),
            Stage::Decided(_) => (true, Step::Answer),
            Stage::ToReset => (true, Step::ReplaceRunner),
            Stage::ToLaunch { is_background } => {
                // Models make several calls at once, and those run in order. A call whose turn is
                // over holds up no other, even if its host never polls it again.
                let first = self.queue.iter().find(|queued| !self.calls[queued].is_turn_over);
                (is_background || call.is_turn_over || first == Some(&id), Step::Launch)
            }
            Stage::Waiting(script, purpose) => {
                let has_ended = self.script(script).is_none_or(|script| script.fate.is_some());
                let is_interrupted = match (call.is_turn_over, purpose) {
                    (_, Purpose::Cancel | Purpose::Reset) => false,
                    // A foreground script is aborted with its turn, and that ending is the answer.
                    (true, _) => script.is_background,
                    (false, _) => call.wants_news() && self.has_news(),
                };
                (has_ended || is_interrupted, Step::Answer)
            }
        };
        let is_due = call.deadline.is_some_and(|deadline| deadline <= now);
        if is_ready || is_due { step } else { Step::Wait(call.deadline) }
    }

    /// The id for the call's script, if it may start. `is_busy` is the foreground runner's word,
    /// because an abort frees that runner before the script's ending arrives here.
    pub fn admit(&self, id: CallId, is_busy: bool) -> Result<ScriptId, Refusal> {
        self.check_open(id)?;
        let is_background =
            matches!(self.calls[&id].stage, Stage::ToLaunch { is_background: true });
        let mut rivals = self.running_ids();
        rivals.retain(|rival| rival.is_background == is_background);
        match is_background {
            false if is_busy => Err(Refusal::Busy(rivals.pop())),
            true if rivals.len() >= self.background_limit => Err(Refusal::TooManyScripts(rivals)),
            _ => Ok(ScriptId { number: self.script_count + 1, is_background }),
        }
    }

    /// `was_refused` says that the runner settled the script at once, as it does one that is too
    /// long. Even a background call then waits for that ending.
    pub fn launched(&mut self, id: CallId, script: Script, was_refused: bool) {
        self.script_count += 1;
        let call = self.call_mut(id);
        call.stage = Stage::Waiting(script.id, Purpose::Run);
        if script.id.is_background && !was_refused {
            call.deadline.get_or_insert(script.began);
        }
        self.scripts.push(script);
    }

    pub fn refuse(&mut self, id: CallId, refusal: Refusal) {
        self.call_mut(id).stage = Stage::refused(refusal);
    }

    /// The call waits for the end of the old runner's script, so that the ending leads its reply. In
    /// a later reply, the ending's note on the variables would mislead.
    #[must_use]
    pub fn runner_replaced(&mut self, id: CallId) -> Vec<Abort> {
        let script = self.running_ids().into_iter().rfind(|script| !script.is_background);
        self.call_mut(id).stage = script
            .map_or(Stage::Decided(Answer::Reset), |script| Stage::Waiting(script, Purpose::Reset));
        Vec::from_iter(script.and_then(|script| self.cancel(script)))
    }

    /// The script that an open call waits on.
    pub fn awaited_by(&self, id: CallId) -> Option<ScriptId> {
        self.calls.get(&id)?.awaited()
    }

    /// The same, if the host may let the call go and take it up again with a `wait`. That would lose
    /// the rest of a `cancel` or a `reset`.
    pub fn resumable(&self, id: CallId) -> Option<ScriptId> {
        match self.calls.get(&id)?.stage {
            Stage::Waiting(script, Purpose::Run | Purpose::Wait) => Some(script),
            _ => None,
        }
    }

    /// Closes the call. The flag says whether news may lead the reply: it may not once the turn is
    /// over, because the host is then likely to drop the reply.
    pub fn answer(&mut self, id: CallId) -> (Answer, bool) {
        let call = self.close(id).expect("the driver answers only open calls");
        let answer = match call.stage {
            Stage::Decided(answer) => answer,
            Stage::Waiting(_, Purpose::Reset) => Answer::Reset,
            Stage::Waiting(script, _) if script.is_background && call.is_turn_over => {
                Answer::OutlivesTurn(script)
            }
            Stage::Waiting(id, purpose) => {
                let heading = if purpose == Purpose::Run { Heading::Own } else { Heading::Named };
                match (self.report(id), self.script(id)) {
                    (Some(ended), _) => Answer::Ended(ended, heading),
                    (None, Some(running)) => Answer::Running(running.clone(), heading),
                    (None, None) => Answer::ReportedMeanwhile(self.why_absent(&id.to_string())),
                }
            }
            Stage::New | Stage::ToLaunch { .. } | Stage::ToReset => {
                unreachable!("`step` did not say to answer")
            }
        };
        (answer, !call.is_turn_over)
    }

    /// The host has dropped the call without its reply, which aborts a foreground script that it
    /// waits on. The ending becomes news.
    #[must_use]
    pub fn drop_call(&mut self, id: CallId) -> Vec<Abort> {
        let script = self.close(id).and_then(|call| call.awaited());
        Vec::from_iter(self.abort_if_foreground(script, AbortReason::CallDropped))
    }

    /// The host has stopped waiting for the reply, and the script goes on.
    pub fn let_go(&mut self, id: CallId) {
        self.close(id);
    }

    fn close(&mut self, id: CallId) -> Option<Call> {
        self.queue.retain(|queued| *queued != id);
        self.calls.remove(&id)
    }

    pub(super) fn end_calls(&mut self, turn: TurnId, reason: AbortReason) -> Vec<Abort> {
        let mut awaited = Vec::new();
        for call in self.calls.values_mut().filter(|call| call.turn == Some(turn)) {
            call.is_turn_over = true;
            awaited.push(call.awaited());
        }
        awaited.into_iter().filter_map(|script| self.abort_if_foreground(script, reason)).collect()
    }

    fn abort_if_foreground(&self, script: Option<ScriptId>, reason: AbortReason) -> Option<Abort> {
        let script = self.script(script?)?;
        (!script.id.is_background && script.fate.is_none()).then_some(Abort(script.id, reason))
    }
}

impl Stage {
    fn refused(refusal: Refusal) -> Self {
        Self::Decided(Answer::Refused(refusal))
    }
}
