//! Tells the host of one script and its tool calls, and counts those calls.

use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::state::ScriptId;
use super::types::{Event, EventKind};
use crate::tools::OWN_TOOL;
use crate::{CallEvent, CallStatus, Listener};

pub struct ScriptEvents {
    script: ScriptId,
    listener: Option<Listener<Event>>,
    started: Once,
    calls_ended: AtomicU64,
    calls_in_flight: AtomicU64,
}

impl ScriptEvents {
    pub fn new(script: ScriptId, listener: Option<Listener<Event>>) -> Self {
        let (calls_ended, calls_in_flight) = Default::default();
        Self { script, listener, started: Once::new(), calls_ended, calls_in_flight }
    }

    /// How many tool calls have ended, and how many are in flight.
    pub fn calls(&self) -> (u64, u64) {
        (self.calls_ended.load(Relaxed), self.calls_in_flight.load(Relaxed))
    }

    /// The first tool call may come before the task that follows the script has run, so both call
    /// this.
    pub fn script_started(&self) {
        self.started.call_once(|| self.emit(EventKind::Started, None, OWN_TOOL, None));
    }

    pub fn script_ended(&self, has_failed: bool, duration_ms: f64) {
        let kind = if has_failed { EventKind::Failed } else { EventKind::Completed };
        self.emit(kind, None, OWN_TOOL, Some(duration_ms));
    }

    pub fn tool_call(&self, call: CallEvent) {
        self.script_started();
        let Some(status) = call.status else {
            self.calls_in_flight.fetch_add(1, Relaxed);
            return self.emit(EventKind::Started, Some(call.number), &call.tool, None);
        };
        self.calls_in_flight.fetch_sub(1, Relaxed);
        self.calls_ended.fetch_add(1, Relaxed);
        let kind = if status == CallStatus::Ok { EventKind::Completed } else { EventKind::Failed };
        self.emit(kind, Some(call.number), &call.tool, Some(call.duration_ms));
    }

    fn emit(&self, kind: EventKind, call: Option<u64>, tool: &str, duration_ms: Option<f64>) {
        if let Some(listener) = &self.listener {
            let script_id = self.script.to_string();
            let id = call.map_or(script_id.clone(), |number| format!("{script_id}.{number}"));
            listener(Event { kind, id, script_id, tool: tool.into(), duration_ms });
        }
    }
}
