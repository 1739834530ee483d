//! The state machine of one agent's tool: its turns, the model's calls, their scripts, and the news
//! that the model has not had.
//!
//! It holds no lock, task or clock. The driver tells it each event and the time, asks it what a
//! call is to do next, and makes the aborts that it returns.

mod calls;
mod news;
mod script;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use calls::Call;
pub use calls::{Answer, Heading, Refusal, Step, WAIT};
pub use news::News;
pub use script::{Fate, Script, ScriptId};

pub type TurnId = u64;
pub type CallId = u64;
pub type WakeId = u64;

/// A script that the driver is to abort.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Abort(pub ScriptId, pub AbortReason);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AbortReason {
    TurnEnded,
    TurnReset,
    CallDropped,
    /// The model used `cancel` or `reset`.
    Cancelled,
    Disposed,
}

#[derive(Default)]
pub struct State {
    background_limit: usize,
    default_wait: Option<Duration>,
    is_disposed: bool,
    /// The last id that a turn, a call or a wake was given.
    last_id: u64,
    script_count: u64,
    open_turns: HashSet<TurnId>,
    /// The calls that have not been answered or dropped.
    calls: HashMap<CallId, Call>,
    /// The calls that run foreground code, in the order in which they began.
    queue: Vec<CallId>,
    /// The scripts that run, or whose ending has not been reported, oldest first.
    scripts: Vec<Script>,
    /// The last few scripts whose ending has been reported.
    reported: VecDeque<Script>,
    /// The texts of the wakes that neither a reply nor the host has taken.
    wakes: VecDeque<(WakeId, String)>,
}

impl State {
    pub fn new(background_limit: usize, default_wait: Option<Duration>) -> Self {
        Self { background_limit, default_wait, ..Self::default() }
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn open_turn(&mut self) -> TurnId {
        let turn = self.new_id();
        self.open_turns.insert(turn);
        turn
    }

    /// Ends the turn's calls, and refuses its later ones.
    #[must_use]
    pub fn end_turn(&mut self, turn: TurnId) -> Vec<Abort> {
        self.open_turns.remove(&turn);
        self.end_calls(turn, AbortReason::TurnEnded)
    }

    /// Ends the turn's calls so far, and leaves the turn open.
    #[must_use]
    pub fn reset_turn(&mut self, turn: TurnId) -> Vec<Abort> {
        self.end_calls(turn, AbortReason::TurnReset)
    }

    /// Stops every script, and refuses every later call.
    #[must_use]
    pub fn dispose(&mut self) -> Vec<Abort> {
        self.is_disposed = true;
        self.scripts.iter_mut().filter_map(|script| script.cancel(AbortReason::Disposed)).collect()
    }

    pub fn script_ended(&mut self, id: ScriptId, fate: Fate) {
        if let Some(script) = self.script_mut(id) {
            script.fate = Some(fate);
        }
    }

    /// A script that runs, or whose ending has not been reported.
    pub fn script(&self, id: ScriptId) -> Option<&Script> {
        self.scripts.iter().find(|script| script.id == id)
    }

    fn script_mut(&mut self, id: ScriptId) -> Option<&mut Script> {
        self.scripts.iter_mut().find(|script| script.id == id)
    }

    pub fn running(&self) -> impl DoubleEndedIterator<Item = &Script> {
        self.scripts.iter().filter(|script| script.fate.is_none())
    }

    pub fn reported(&self) -> impl Iterator<Item = &Script> {
        self.reported.iter()
    }
}
