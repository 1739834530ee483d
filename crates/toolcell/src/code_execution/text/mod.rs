//! The renderer: the words of every reply, as functions of plain data. Each error says what
//! happened, what it cost and what to do.

mod output;
mod script;

use std::time::Duration;

pub use output::{Log, Output, View};
pub use script::{
    Ended, NONE_RUNNING, ending, failure_wake, list, running, running_summary, time, title, wake,
};

use super::state::{AbortReason, Refusal, ScriptId};
use crate::{Setting, Settings, Spelling};

pub const MORE_NEWS: &str = "[There is more news. Use action \"wait\" to get it.]";
pub const RESET: &str = "The interpreter is new, with no variables, and old logs are removed. \
     Files and background scripts are untouched.";

pub fn limit(settings: &Settings) -> usize {
    settings.text_limit.max(2000)
}

/// It follows "script aborted by host: ".
pub fn reason(reason: AbortReason) -> &'static str {
    match reason {
        AbortReason::TurnEnded => "its turn ended",
        AbortReason::TurnReset => "its turn was reset",
        AbortReason::CallDropped => "its call was cancelled",
        AbortReason::Cancelled => "you cancelled it",
        AbortReason::Disposed => "code_execution was disposed",
    }
}

pub fn refusal(refusal: &Refusal, spelling: Spelling) -> String {
    let not_done = |cause: &str| format!("Nothing was done: {cause}");
    match refusal {
        Refusal::TurnOver => not_done("the turn that made this call has ended."),
        Refusal::Disposed => not_done("code_execution was disposed, and runs no more scripts."),
        Refusal::BadInput(fault) => not_done(&fault.to_string()),
        Refusal::NoRunner(error) => {
            not_done(&format!("no interpreter could be made ({error}). Tell the user."))
        }
        Refusal::NoId(running) => {
            not_done(&format!("give the `script_id` to cancel. {}", ids(running)))
        }
        Refusal::UnknownId(id, running) => {
            not_done(&format!("no running script has the id `{id:.60}`. {}", ids(running)))
        }
        Refusal::AlreadyReported(ended) => format!(
            "That script is over, and its ending has been reported: {}",
            script::ended_summary(ended)
        ),
        Refusal::Busy(holder) => format!(
            "Not run: {} is still running in the interpreter. Use action \"wait\" or \"cancel\" on \
             it, or run this script with background: true.",
            holder.map_or("a script".into(), |id| id.to_string())
        ),
        Refusal::TooManyScripts(running) => format!(
            "Not run: no more background scripts may run at once ({}). {} Cancel one, or wait for \
             its end.",
            spelling.name(Setting::BackgroundLimit),
            ids(running)
        ),
    }
}

fn ids(running: &[ScriptId]) -> String {
    match Vec::from_iter(running.iter().map(ScriptId::to_string)).join(", ") {
        ids if ids.is_empty() => NONE_RUNNING.into(),
        ids => format!("Running: {ids}."),
    }
}

pub fn outlives_turn(id: ScriptId) -> String {
    format!("[The turn has ended, which does not stop {id}.]")
}

pub fn too_many_wakes(limit: usize, spelling: Spelling) -> String {
    let setting = spelling.name(Setting::WakeLimit);
    format!("this script has used all {limit} of its wakes ({setting}), so this one was not sent")
}

pub fn limit_capped(cap: Duration) -> String {
    format!("[time_limit_ms was lowered to {}, the most that is allowed.]", cap.as_millis())
}
