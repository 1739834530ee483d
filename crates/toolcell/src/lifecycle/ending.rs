//! Every way that an exec can end, and what its result says. Hosts match on each note's first line.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use crate::channel::ChannelError;
use crate::result::{Outcome, State};
use crate::settings::{seconds, size};

const KILLED: i32 = 128 + libc::SIGKILL;
const NOT_UNDONE: &str =
    "What this script did to files and through tools is not undone, so check before repeating it.";

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub ending: Ending,
    pub variables: Variables,
    /// Why the variables were gone before this exec began, if no result has said so yet.
    pub lost_before: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Finished(i32),
    /// Its time limit interrupted it, and it then ended, in whatever way.
    TimedOut(Duration),
    DiedInGrace(Death, Duration),
    Unresponsive {
        limit: Duration,
        grace: Duration,
    },
    Aborted(String),
    Disposed,
    Died(Death),
    Busy,
    TooLong {
        length: usize,
        limit: usize,
    },
    StartFailed(String),
    TakeoverFailed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Death {
    Exited(ExitStatus),
    /// It was alive, and was killed because its channel was of no more use.
    Broke(ChannelError),
    OverLimit(String),
    /// Without the template, its descendants could not be ended for certain.
    TemplateDied,
    /// It was to be replaced by its copy, which had died.
    CopyGone,
    /// It was idle, and the sandbox would not let it into folders that are made again.
    FoldersRemoved,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Variables {
    /// The script never ran.
    Untouched,
    Kept,
    RolledBack,
    Lost(String),
}

impl Verdict {
    pub fn refused(ending: Ending) -> Self {
        Self { ending, variables: Variables::Untouched, lost_before: None }
    }

    pub fn disposed() -> Self {
        Self::refused(Ending::Disposed)
    }

    pub fn outcome(&self) -> Outcome {
        match self.ending {
            Ending::Finished(_) => Outcome::Finished,
            Ending::TimedOut(_) | Ending::DiedInGrace(..) | Ending::Unresponsive { .. } => {
                Outcome::TimedOut
            }
            Ending::Aborted(_) | Ending::Disposed => Outcome::Aborted,
            Ending::Died(_) => Outcome::Crashed,
            Ending::Busy
            | Ending::TooLong { .. }
            | Ending::StartFailed(_)
            | Ending::TakeoverFailed(_) => Outcome::NotRun,
        }
    }

    pub fn aborted(&self) -> bool {
        !matches!(self.ending, Ending::Finished(_) | Ending::TimedOut(_))
    }

    pub fn return_code(&self) -> i32 {
        match &self.ending {
            Ending::Finished(code) => *code,
            Ending::Died(Death::Exited(status)) | Ending::DiedInGrace(Death::Exited(status), _) => {
                status.signal().map_or(status.code().unwrap_or(1).max(1), |signal| 128 + signal)
            }
            Ending::Died(_) | Ending::DiedInGrace(..) | Ending::Unresponsive { .. } => KILLED,
            _ => 1,
        }
    }

    pub fn state(&self) -> State {
        match (&self.ending, &self.variables) {
            _ if self.lost_before.is_some() => State::Lost,
            (Ending::Disposed | Ending::TakeoverFailed(_), _) | (_, Variables::Lost(_)) => {
                State::Lost
            }
            (_, Variables::RolledBack) => State::RolledBack,
            (_, Variables::Kept | Variables::Untouched) => State::Kept,
        }
    }

    /// The lines that follow the script's own output in `stderr`. Nothing is said of the variables
    /// of a runner's `only_script`.
    pub fn notes(&self, python: &Path, only_script: bool) -> Vec<String> {
        let reached =
            |limit| format!("script stopped: it reached its {} time limit", seconds(limit));
        let died = |death: &Death| match death {
            Death::OverLimit(limit) => format!("script stopped: {limit}"),
            death => death.to_string(),
        };
        let mut notes = match &self.ending {
            Ending::Finished(_) => vec![],
            &Ending::TimedOut(limit) => vec![reached(limit)],
            &Ending::Unresponsive { limit, grace } => {
                vec![format!(
                    "{}, did not respond within {} and was killed",
                    reached(limit),
                    seconds(grace)
                )]
            }
            Ending::Aborted(reason) => vec![format!("script aborted by host: {reason}")],
            Ending::Disposed => vec![
                "code_execution runner disposed".into(),
                "Its variables are gone, and it runs no more scripts.".into(),
            ],
            Ending::Died(death) => vec![died(death)],
            Ending::DiedInGrace(death, limit) => vec![died(death), reached(*limit)],
            Ending::Busy => vec![
                "script not run: another script is already running in this runner".into(),
                "Wait for its result, or abort it first.".into(),
            ],
            &Ending::TooLong { length, limit } => vec![format!(
                "script not run: its {length} bytes are over the limit of {} (--source-limit)",
                size(limit as u64)
            )],
            Ending::StartFailed(cause) => vec![start_failure(python, cause)],
            Ending::TakeoverFailed(cause) => vec![
                format!("script not run: the variables could not be restored: {cause}"),
                "All variables were lost. Define them again, then run this script again.".into(),
            ],
        };
        match (&self.variables, &self.ending) {
            (Variables::Untouched, Ending::Aborted(_)) => notes.push("It never ran.".into()),
            _ if only_script => {}
            (_, Ending::TimedOut(_)) => notes.push(
                "Its variables are kept, so the next script can go on from where it stopped."
                    .into(),
            ),
            (Variables::RolledBack, _) => {
                notes.push(format!("Variables are as they were before this script. {NOT_UNDONE}"));
            }
            (Variables::Lost(obstacle), _) => notes.push(format!(
                "All variables were lost, because {obstacle}. Define them again. {NOT_UNDONE}"
            )),
            _ => {}
        }
        notes.extend(self.lost_before.iter().map(|cause| {
            format!("The variables of earlier scripts were lost before this one: {cause}. Define them again.")
        }));
        notes
    }
}

impl From<ChannelError> for Death {
    fn from(error: ChannelError) -> Self {
        Self::Broke(error)
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(status) => {
                write!(f, "python runtime exited unexpectedly {}", exit(*status))
            }
            Self::Broke(ChannelError::Closed) => {
                write!(f, "python runtime stopped reading its input, and was killed")
            }
            Self::Broke(broken) => write!(f, "python runtime was killed, because {broken}"),
            Self::OverLimit(limit) => write!(f, "{limit}"),
            Self::TemplateDied => {
                write!(f, "python runtime was killed, because the process it was forked from died")
            }
            Self::CopyGone => {
                write!(f, "python runtime was killed, because its rollback copy was gone")
            }
            Self::FoldersRemoved => write!(
                f,
                "its workspace or its temporary folder was removed from outside, with the files \
                 in it, and has been made again"
            ),
        }
    }
}

pub fn start_failure(python: &Path, cause: &str) -> String {
    format!("Failed to start python runtime ({}): {cause}", python.display())
}

/// `(code=3, signal=none)` or `(code=null, signal=SIGKILL)`.
pub fn exit(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else {
        return format!("(code={}, signal=none)", status.code().unwrap_or(0));
    };
    // The standard library names signals only here: "signal: 9 (SIGKILL)".
    let text = ExitStatus::from_raw(signal).to_string();
    let name = text.split(['(', ')']).nth(1).map_or_else(|| signal.to_string(), str::to_owned);
    format!("(code=null, signal={name})")
}
