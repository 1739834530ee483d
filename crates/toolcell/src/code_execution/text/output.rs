//! Fits what a script has printed into the room that a reply has for it.

use std::path::PathBuf;
use std::time::Duration;

use crate::cause::Source;
use crate::code_execution::state::Script;
use crate::{Setting, Spelling};

/// A script as the renderer sees it.
pub struct View<'a> {
    pub script: &'a Script,
    pub elapsed: Duration,
    /// It is called only for a text that names the log, because asking makes the file.
    pub log: Box<dyn Fn() -> Log + 'a>,
    pub spelling: Spelling,
}

pub enum Log {
    File {
        path: PathBuf,
        is_full: bool,
    },
    /// The file could not be made, for this cause.
    Missing(Source),
}

/// What a script has printed since the last reply about it.
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// Whether repeated lines of `stdout` were left out.
    pub has_folded_lines: bool,
}

/// One part to a line, without the empty parts.
pub fn join(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

impl View<'_> {
    pub fn log_path(&self) -> Option<PathBuf> {
        match (self.log)() {
            Log::File { path, .. } => Some(path),
            Log::Missing(_) => None,
        }
    }

    /// The standard output, the script's value, and then the standard error, which keeps half of
    /// the room if it needs that.
    pub fn output(&self, output: Output, value: Option<&str>, room: usize) -> String {
        let Output { stdout, stderr, has_folded_lines } = output;
        let log = has_folded_lines.then(|| self.log_path()).flatten();
        let folded = log.map(|log| format!("[All lines are in {}.]\n", log.display()));
        let stdout = stdout + &folded.unwrap_or_default() + value.unwrap_or_default();
        let (stdout, stderr) = (stdout.trim_end(), stderr.trim_end());
        let label = if stdout.is_empty() || stderr.is_empty() { "" } else { "[stderr]" };
        let room = room.saturating_sub(label.len() + 2);
        let stderr = self.clip(stderr, room.saturating_sub(stdout.chars().count()).max(room / 2));
        let stdout = self.clip(stdout, room.saturating_sub(stderr.chars().count()));
        join([stdout, label.into(), stderr])
    }

    /// Keeps the head and the tail, in whole lines where it can, and says where the rest is.
    pub fn clip(&self, text: &str, room: usize) -> String {
        let length = text.chars().count();
        if length <= room {
            return text.into();
        }
        let rest = match (self.log)() {
            Log::File { path, is_full: true } => {
                let setting = self.spelling.name(Setting::LogLimit);
                format!("Only the start of the output fits in {} ({setting})", path.display())
            }
            Log::File { path, .. } => {
                format!("A script can read the whole output in {}", path.display())
            }
            Log::Missing(cause) => format!("It could not be saved: {:.100}", cause.to_string()),
        };
        let half = room.saturating_sub(rest.len() + 70) / 2;
        let at = |count| text.char_indices().nth(count).map_or(text.len(), |(at, _)| at);
        let (head, tail) = (&text[..at(half)], &text[at(length - half)..]);
        let head = head
            .rsplit_once('\n')
            .filter(|(_, cut)| cut.len() < half / 4)
            .map_or(head, |cut| cut.0);
        let tail =
            tail.split_once('\n').filter(|(cut, _)| cut.len() < half / 4).map_or(tail, |cut| cut.1);
        let setting = self.spelling.name(Setting::TextLimit);
        format!("{head}\n[... The middle is left out ({setting}). {rest} ...]\n{tail}")
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Instant;

    use super::*;
    use crate::code_execution::state::State;

    #[test]
    fn output_fits_its_room_keeps_the_error_and_asks_for_a_log_only_when_cut() {
        let mut state = State::new(1, None);
        let call = state.open_call(None);
        let script = Script::new(state.admit(call, false).unwrap(), String::new(), Instant::now());
        let has_log = Cell::new(false);
        let log = Box::new(|| {
            has_log.set(true);
            Log::File { path: "py-1.log".into(), is_full: false }
        });
        let view = View { script: &script, elapsed: Duration::ZERO, log, spelling: Spelling::Node };
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let mut text = |end| {
                let length = random.usize(..2000);
                let body = (0..length).map(|_| random.choice(['a', 'é', '🙂', '\n']).unwrap());
                format!("start{}{end}", String::from_iter(body))
            };
            let (stdout, stderr) = (text("done"), text("KeyError"));
            let whole = format!("{stdout}\n[stderr]\n{stderr}");
            let shown = view.output(Output { stdout, stderr, has_folded_lines: false }, None, 2000);
            assert!(shown.chars().count() <= 2000);
            assert!(shown.starts_with("start") && shown.ends_with("KeyError"));
            let is_cut = whole.chars().count() > 2000;
            assert_eq!((shown != whole, has_log.take()), (is_cut, is_cut));
            assert_eq!(shown.contains("(textLimit)") && shown.contains("py-1.log"), is_cut);
        }
    }
}
