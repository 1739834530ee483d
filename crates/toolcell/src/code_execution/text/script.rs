//! The words for one script: its progress, its wakes and its ending.

use std::time::Duration;

use super::output::{Output, View, join};
use crate::code_execution::files::{self, Changes};
use crate::code_execution::state::{Fate, Heading, Script};
use crate::units::size;
use crate::{CallRecord, CallStatus, Catalog, ExecResult, Outcome, State};

const LISTED_FILES: usize = 10;
const LISTED_CALLS: usize = 5;

pub const NONE_RUNNING: &str = "No script is running.";

/// All that is known of a script that has ended.
pub struct Ended {
    pub result: ExecResult,
    pub changes: Changes,
    /// Tells which of its tool calls could change something.
    pub catalog: Catalog,
}

/// Such as `0.4s`, `90s` or `24 h`.
pub fn time(duration: Duration) -> String {
    match duration.as_secs() {
        ..10 => format!("{}s", (duration.as_secs_f64() * 100.0).round() / 100.0),
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{} min", (seconds / 6) as f64 / 10.0),
        seconds => format!("{} h", (seconds / 360) as f64 / 10.0),
    }
}

/// The first line of the source that is not an import.
pub fn title(code: &str) -> String {
    let is_telling = |line: &&str| {
        !(line.is_empty() || line.starts_with("import ") || line.starts_with("from "))
    };
    let telling = code.lines().map(str::trim).find(is_telling);
    format!("{:.60}", telling.or(code.trim().lines().next()).unwrap_or_default())
}

fn progress(elapsed: Duration, calls: (u64, u64)) -> String {
    let elapsed = time(elapsed);
    match calls {
        (0, 0) => format!("after {elapsed}"),
        (done, open) => format!("after {elapsed}, with {done} call(s) done and {open} in flight"),
    }
}

/// Such as `py-2 failed after 3s`.
fn fate(script: &Script) -> String {
    let Some(Fate { outcome, return_code, duration_ms }) = script.fate else {
        return script.id.to_string();
    };
    let verb = match outcome {
        Outcome::Finished if return_code == 0 => "finished",
        Outcome::Finished => "failed",
        Outcome::TimedOut => "reached its time limit",
        Outcome::Aborted if script.is_cancelled => "was cancelled",
        Outcome::Aborted => "was aborted",
        Outcome::Crashed => "crashed",
        Outcome::NotRun => "could not start",
    };
    format!("{} {verb} after {}", script.id, time(Duration::from_secs_f64(duration_ms / 1000.0)))
}

/// `calls` counts the tool calls that are done, and those in flight.
pub fn running_summary(script: &Script, elapsed: Duration, calls: (u64, u64)) -> String {
    format!("{} is running {}: {}", script.id, progress(elapsed, calls), script.title)
}

pub fn ended_summary(script: &Script) -> String {
    format!("{}: {}", fate(script), script.title)
}

pub fn list<'a>(mut running: Vec<String>, ended: impl Iterator<Item = &'a Script>) -> String {
    if running.is_empty() {
        running.push(NONE_RUNNING.into());
    }
    join(running.into_iter().chain(ended.map(ended_summary)))
}

pub fn wake(view: &View, line: u32, payload: &str, room: usize) -> String {
    let payload = serde_json::from_str(payload).unwrap_or_else(|_| payload.to_owned());
    let (id, elapsed) = (view.script.id, time(view.elapsed));
    let head = format!("[{id} woke you from line {line}, after {elapsed}]");
    format!("{head}\n{}", view.clip(&payload, room.saturating_sub(head.len())))
}

pub fn running(
    view: &View,
    output: Output,
    calls: (u64, u64),
    heading: Heading,
    room: usize,
) -> String {
    let id = view.script.id;
    let is_new = id.is_background && heading == Heading::Own;
    let state = match is_new.then(|| view.log_path()).flatten() {
        Some(log) => format!("{id} is running in the background, and logs to {}", log.display()),
        None => format!("{id} is still running {}", progress(view.elapsed, calls)),
    };
    let end = format!("[{state}. Use action \"wait\" or \"cancel\" with script_id \"{id}\".]");
    join([view.output(output, None, room.saturating_sub(end.len() + 1)), end])
}

pub fn ending(view: &View, ended: &Ended, output: Output, heading: Heading, room: usize) -> String {
    let head = match heading {
        Heading::Own if !view.script.id.is_background => String::new(),
        _ => format!("[{}]", fate(view.script)),
    };
    let mut notes = notes(view.script, ended);
    if let count @ 1.. = ended.result.images.len() {
        notes.push(format!("[{count} image(s) shown.]"));
    }
    let value = ended.result.value.as_deref();
    match around(head, &notes, room, |room| view.output(output, value, room)) {
        text if text.is_empty() => "[It finished, and printed nothing.]".into(),
        text => text,
    }
}

/// What wakes the agent when a background script has failed. `tail` is the end of its output.
pub fn failure_wake(view: &View, ended: &Ended, tail: &str, room: usize) -> String {
    around(format!("[{}]", fate(view.script)), &notes(view.script, ended), room, |room| {
        let log = view.log_path().map(|log| format!("[Its log is {}.]", log.display()));
        join([view.clip(tail.trim_end(), room), log.unwrap_or_default()])
    })
}

/// Puts a body between a head and notes. The notes get at most half of the room.
fn around(
    head: String,
    notes: &[String],
    room: usize,
    body: impl FnOnce(usize) -> String,
) -> String {
    let notes = String::from_iter(notes.join("\n").chars().take(room / 2));
    let body = body(room.saturating_sub(head.len() + notes.chars().count() + 2));
    join([head, body, notes])
}

fn notes(script: &Script, ended: &Ended) -> Vec<String> {
    let result = &ended.result;
    let mut notes = Vec::new();
    if result.return_code != 0 {
        // Every other ending has its own note on the variables.
        if result.outcome == Outcome::Finished {
            let is_kept = !script.id.is_background && result.state == State::Kept;
            let kept = if is_kept { " Variables set before the failure are kept." } else { "" };
            notes.push(format!("[Exit code {}.{kept}]", result.return_code));
        }
        notes.extend(effects(ended));
    }
    notes.extend(new_files(&ended.changes));
    notes
}

/// What the calls of a script that ended badly have done, so that none is repeated blindly.
fn effects(Ended { result, catalog, .. }: &Ended) -> Vec<String> {
    let mut lines = Vec::new();
    let can_change =
        |call: &&CallRecord| !catalog.get(&call.tool).is_some_and(|tool| tool.read_only);
    for (status, label) in [
        (CallStatus::Ok, "Calls that took effect"),
        (CallStatus::Unknown, "Calls that got no answer, and may have taken effect"),
    ] {
        let calls = result.calls.iter().filter(|call| call.status == status);
        let calls: Vec<_> = calls.filter(can_change).collect();
        let (earlier, last) = calls.split_at(calls.len().saturating_sub(LISTED_CALLS));
        let function = |tool: &str| catalog.function(tool).unwrap_or_default().to_owned();
        let mut counts = std::collections::BTreeMap::new();
        earlier.iter().for_each(|call| *counts.entry(&call.tool).or_insert(0) += 1);
        let counted = counts.iter().map(|(tool, count)| format!("{count} of {}", function(tool)));
        let mut listed = Vec::from_iter(counted).join(", ");
        listed += if listed.is_empty() { "" } else { ", then " };
        let shown = |call: &&CallRecord| {
            let more = if call.arguments.chars().count() > 100 { "..." } else { "" };
            format!("{}({:.100}{more})", function(&call.tool), call.arguments)
        };
        listed += &Vec::from_iter(last.iter().map(shown)).join(", ");
        lines.extend((!calls.is_empty()).then(|| format!("[{label}: {listed}]")));
    }
    if let unlogged @ 1.. = result.call_count - result.calls.len() as u64 {
        lines.push(format!("[{unlogged} earlier calls are not counted here.]"));
    }
    lines
}

fn new_files(Changes { files, is_partial }: &Changes) -> Option<String> {
    let named = files.iter().take(LISTED_FILES);
    let mut named: Vec<_> = named
        .map(|file| {
            format!(
                "{:.200} ({})",
                file.path.to_string_lossy().replace(char::is_control, "?"),
                size(file.size)
            )
        })
        .collect();
    if files.len() > LISTED_FILES {
        named.push(format!("and {} more", files.len() - LISTED_FILES));
    }
    let among =
        if *is_partial { format!(", among the first {}", files::MOST) } else { String::new() };
    (!files.is_empty()).then(|| format!("[New or changed files{among}: {}]", named.join(", ")))
}
