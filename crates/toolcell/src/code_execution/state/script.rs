//! What the state machine knows of one script.

use std::fmt;
use std::time::Instant;

use super::{Abort, AbortReason};
use crate::Outcome;

/// It is written as `py-2` or `bg-1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScriptId {
    pub(super) number: u64,
    pub is_background: bool,
}

impl fmt::Display for ScriptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", if self.is_background { "bg" } else { "py" }, self.number)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    pub id: ScriptId,
    /// A line of its source, by which the model knows it in a list.
    pub title: String,
    pub began: Instant,
    /// Whether the model, or the disposal of the tool, stopped it.
    pub is_cancelled: bool,
    /// `None` while it runs.
    pub fate: Option<Fate>,
    /// Whether the host's wake handler has its failure, and has not answered yet.
    pub(super) is_with_host: bool,
}

/// How a script ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fate {
    pub outcome: Outcome,
    pub return_code: i32,
    pub duration_ms: f64,
}

impl Script {
    pub fn new(id: ScriptId, title: String, began: Instant) -> Self {
        Self { id, title, began, is_cancelled: false, fate: None, is_with_host: false }
    }

    pub(super) fn cancel(&mut self, reason: AbortReason) -> Option<Abort> {
        self.is_cancelled |= self.fate.is_none();
        self.fate.is_none().then_some(Abort(self.id, reason))
    }

    /// A script that stopped because it was cancelled has not failed.
    pub fn fails_with(&self, fate: Fate) -> bool {
        fate.return_code != 0 && !(self.is_cancelled && fate.outcome == Outcome::Aborted)
    }
}
