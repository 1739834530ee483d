//! The words of every reply. Each error says what happened, what it cost and what to do.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::Value;

use super::board::{Ended, Script};
use super::files::{self, Changes};
use crate::units::size;
use crate::{CallRecord, CallStatus, ExecResult, Outcome, Setting, Settings, Spelling, State};

const LISTED_FILES: usize = 10;
const LISTED_CALLS: usize = 5;

// These follow "script aborted by host: ".
pub const TURN_ENDED: &str = "its turn ended";
pub const TURN_RESET: &str = "its turn was reset";
pub const CALL_CANCELLED: &str = "its call was cancelled";
pub const CANCELLED: &str = "you cancelled it";
pub const DISPOSED_REASON: &str = "code_execution was disposed";

pub const DEAD_TURN: &str = "Nothing was done: the turn that made this call has ended.";
pub const DISPOSED: &str =
    "Nothing was done: code_execution was disposed, and runs no more scripts.";
pub const NOT_AN_OBJECT: &str =
    "Nothing was done: the input must be an object, such as {\"code\": \"print(1)\"}.";
pub const NO_CODE: &str = "Nothing was done: there is no script. Give its Python source as `code`.";
pub const NONE_RUNNING: &str = "No script is running.";
pub const MORE_NEWS: &str = "[There is more news. Use action \"wait\" to get it.]";
pub const RESET: &str = "The interpreter is new, with no variables, and old logs are removed. \
     Files and background scripts are untouched.";

pub fn limit(settings: &Settings) -> usize {
    settings.text_limit.max(2000)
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

fn ids<'a>(running: impl Iterator<Item = &'a str>) -> String {
    match running.collect::<Vec<_>>().join(", ") {
        ids if ids.is_empty() => NONE_RUNNING.into(),
        ids => format!("Running: {ids}."),
    }
}

pub fn not_json(error: impl Display) -> String {
    format!("Nothing was done: the input is not valid JSON ({error}). Send it again.")
}

pub fn wrong_type(field: &str, expected: &str, given: &Value) -> String {
    format!("Nothing was done: `{field}` must be {expected}, not {:.60}.", given.to_string())
}

pub fn unknown_field(field: &str) -> String {
    format!(
        "Nothing was done: there is no field `{field:.60}`. The fields are code, action, script_id, \
         wait_ms, time_limit_ms and background."
    )
}

pub fn unknown_action(action: &str) -> String {
    format!(
        "Nothing was done: there is no action `{action:.60}`. Use run, wait, list, cancel or reset."
    )
}

pub fn code_with(action: &str) -> String {
    format!(
        "Nothing was done: action \"{action}\" takes no `code`. Make two calls, or leave one out."
    )
}

pub fn unknown_id<'a>(id: &str, running: impl Iterator<Item = &'a str>) -> String {
    format!("Nothing was done: no running script has the id `{id:.60}`. {}", ids(running))
}

pub fn which_to_cancel<'a>(running: impl Iterator<Item = &'a str>) -> String {
    format!("Nothing was done: give the `script_id` to cancel. {}", ids(running))
}

pub fn already_reported(summary: &str) -> String {
    format!("That script is over, and its ending has been reported: {summary}")
}

pub fn outlives_turn(id: &str) -> String {
    format!("[The turn has ended, which does not stop {id}.]")
}

pub fn busy(holder: Option<&str>) -> String {
    format!(
        "Not run: {} is still running in the interpreter. Use action \"wait\" or \"cancel\" on it, \
         or run this script with background: true.",
        holder.unwrap_or("a script")
    )
}

pub fn too_many_scripts<'a>(running: impl Iterator<Item = &'a str>, spelling: Spelling) -> String {
    format!(
        "Not run: no more background scripts may run at once ({}). {} Cancel one, or wait for its \
         end.",
        spelling.name(Setting::BackgroundLimit),
        ids(running)
    )
}

pub fn no_runner(error: impl Display) -> String {
    format!("Nothing was done: no interpreter could be made ({error}). Tell the user.")
}

pub fn too_many_wakes(limit: usize, spelling: Spelling) -> String {
    let setting = spelling.name(Setting::WakeLimit);
    format!("this script has used all {limit} of its wakes ({setting}), so this one was not sent")
}

pub fn limit_capped(cap: Duration) -> String {
    format!("[time_limit_ms was lowered to {}, the most that is allowed.]", cap.as_millis())
}

pub fn first_line(code: &str) -> String {
    let is_telling = |line: &&str| {
        !(line.is_empty() || line.starts_with("import ") || line.starts_with("from "))
    };
    let telling = code.lines().map(str::trim).find(is_telling);
    format!("{:.60}", telling.or(code.trim().lines().next()).unwrap_or_default())
}

fn progress(script: &Script) -> String {
    let (ended, begun) = (script.calls_ended.load(Relaxed), script.calls_begun.load(Relaxed));
    let elapsed = time(script.began.elapsed());
    match begun {
        0 => format!("after {elapsed}"),
        _ => format!("after {elapsed}, with {ended} call(s) done and {} in flight", begun - ended),
    }
}

fn fate(script: &Script, result: &ExecResult) -> String {
    let verb = match result.outcome {
        Outcome::Finished if result.return_code == 0 => "finished",
        Outcome::Finished => "failed",
        Outcome::TimedOut => "reached its time limit",
        Outcome::Aborted if script.is_cancelled.load(Relaxed) => "was cancelled",
        Outcome::Aborted => "was aborted",
        Outcome::Crashed => "crashed",
        Outcome::NotRun => "could not start",
    };
    format!("{verb} after {}", time(Duration::from_secs_f64(result.duration_ms / 1000.0)))
}

pub fn summary(script: &Script, result: Option<&ExecResult>) -> String {
    let state =
        result.map_or_else(|| format!("is running {}", progress(script)), |r| fate(script, r));
    format!("{} {state}: {}", script.id, script.first_line)
}

pub fn list<'a>(mut lines: Vec<String>, past: impl Iterator<Item = &'a str>) -> String {
    if lines.is_empty() {
        lines.push(NONE_RUNNING.into());
    }
    lines.extend(past.map(String::from));
    lines.join("\n")
}

pub fn wake(script: &Script, line: u32, payload: &str, room: usize) -> String {
    let payload = serde_json::from_str(payload).unwrap_or_else(|_| payload.to_owned());
    let lead = format!(
        "[{} woke you from line {line}, after {}]",
        script.id,
        time(script.began.elapsed())
    );
    format!("{lead}\n{}", clip(&payload, room.saturating_sub(lead.len()), script))
}

/// How the model comes to read of a script.
#[derive(Clone, Copy, PartialEq)]
pub enum Lead {
    /// It is the reply to the script's own code.
    Own,
    /// The model asked about it.
    Named,
    /// It leads the reply to some other call.
    News,
    /// The model is woken for it.
    Wake,
}

pub fn going_on(script: &Script, lead: Lead, room: usize) -> String {
    let id = &script.id;
    let state =
        match (script.is_background, lead, script.is_background.then(|| script.journal.log())) {
            (true, Lead::Own, Some(Ok(log))) => {
                format!("{id} is running in the background, and logs to {}", log.display())
            }
            _ => format!("{id} is still running {}", progress(script)),
        };
    let end = format!("[{state}. Use action \"wait\" or \"cancel\" with script_id \"{id}\".]");
    join([output(script, None, room.saturating_sub(end.len() + 1)), end])
}

pub fn ending(script: &Script, ended: &Ended, lead: Lead, room: usize) -> String {
    let Ended { result, changes, .. } = ended;
    let head = match lead {
        Lead::Own if !script.is_background => String::new(),
        _ => format!("[{} {}]", script.id, fate(script, result)),
    };
    let mut notes = Vec::new();
    if result.return_code != 0 {
        // Every other ending has its own note on the variables.
        if result.outcome == Outcome::Finished {
            let is_kept = !script.is_background && result.state == State::Kept;
            let kept = if is_kept { " Variables set before the failure are kept." } else { "" };
            notes.push(format!("[Exit code {}.{kept}]", result.return_code));
        }
        notes.extend(effects(ended));
    }
    notes.extend(new_files(changes));
    if let (count @ 1.., false) = (result.images.len(), lead == Lead::Wake) {
        notes.push(format!("[{count} image(s) shown.]"));
    }
    let notes = String::from_iter(notes.join("\n").chars().take(room / 2));
    let room = room.saturating_sub(head.len() + notes.chars().count() + 2);
    let body = match lead {
        Lead::Wake => {
            let log = script.journal.log().map(|log| format!("[Its log is {}.]", log.display()));
            join([clip(script.journal.tail().trim_end(), room, script), log.unwrap_or_default()])
        }
        _ => output(script, result.value.as_deref(), room),
    };
    match join([head, body, notes]) {
        text if text.is_empty() => "[It finished, and printed nothing.]".into(),
        text => text,
    }
}

fn join(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

/// What the script has printed since the last look. The error comes last, and keeps its share.
fn output(script: &Script, value: Option<&str>, room: usize) -> String {
    let [stdout, stderr] = script.journal.take_unread();
    let log = script.journal.take_folded().then(|| script.journal.log().ok()).flatten();
    let folded = log.map(|log| format!("[All lines are in {}.]\n", log.display()));
    let stdout = stdout + &folded.unwrap_or_default() + value.unwrap_or_default();
    let (stdout, stderr) = (stdout.trim_end(), stderr.trim_end());
    let label = if stdout.is_empty() || stderr.is_empty() { "" } else { "[stderr]" };
    let room = room.saturating_sub(label.len() + 2);
    let stderr = clip(stderr, room.saturating_sub(stdout.chars().count()).max(room / 2), script);
    let stdout = clip(stdout, room.saturating_sub(stderr.chars().count()), script);
    join([stdout, label.into(), stderr])
}

/// Keeps the head and the tail, in whole lines where it can, and says where the rest is.
fn clip(text: &str, room: usize, script: &Script) -> String {
    let length = text.chars().count();
    if length <= room {
        return text.into();
    }
    let rest = match script.journal.log() {
        Ok(log) if script.journal.is_full() => {
            let setting = script.spelling.name(Setting::LogLimit);
            format!("Only the start of the output fits in {} ({setting})", log.display())
        }
        Ok(log) => format!("A script can read the whole output in {}", log.display()),
        Err(cause) => format!("It could not be saved: {cause:.100}"),
    };
    let half = room.saturating_sub(rest.len() + 70) / 2;
    let at = |count| text.char_indices().nth(count).map_or(text.len(), |(at, _)| at);
    let (head, tail) = (&text[..at(half)], &text[at(length - half)..]);
    let head =
        head.rsplit_once('\n').filter(|(_, cut)| cut.len() < half / 4).map_or(head, |cut| cut.0);
    let tail =
        tail.split_once('\n').filter(|(cut, _)| cut.len() < half / 4).map_or(tail, |cut| cut.1);
    let setting = script.spelling.name(Setting::TextLimit);
    format!("{head}\n[... The middle is left out ({setting}). {rest} ...]\n{tail}")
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
