//! Every way that an exec can end, and what its result says. Hosts match on each note's first line.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use crate::cause::{Death, NoCopy, NotRestored, StartFailure};
use crate::result::{Outcome, State};
use crate::settings::{Setting, Settings, SourceTooLong};
use crate::units::seconds;

const KILLED: i32 = 128 + libc::SIGKILL;
const NOT_UNDONE: &str =
    "What this script did to files and through tools is not undone, so check before repeating it.";

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub ending: Ending,
    pub variables: Variables,
    /// Why the variables were gone before this exec began, if no result has said so yet.
    pub lost_before: Option<Loss>,
    /// What takeovers since the last result could not put back.
    pub not_restored: Option<Box<NotRestored>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Finished(i32),
    /// The script was interrupted at this time limit, and then ended within the grace period.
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
    TooLong(usize, SourceTooLong),
    StartFailed(JobError),
    TakeoverFailed(Death),
}

/// Why a start, a copy or a takeover failed.
#[derive(Clone, Debug, PartialEq)]
pub enum JobError {
    Start(StartFailure),
    Died(Death),
}

/// Why variables were lost between scripts.
#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Died(Death),
    KilledWithCopy,
    /// The interpreter was ended after this long without a script, as this setting requires.
    Reclaimed(Duration, Setting),
    /// The rollback copy could not take over. A result may already have said that the variables
    /// were restored, so the next script is refused rather than run without them.
    TakeoverFailed(Death),
}

impl From<JobError> for Death {
    /// For a copy or a takeover. Neither starts anything, so only its deadline fails it as a start.
    fn from(error: JobError) -> Self {
        match error {
            JobError::Start(_) => Self::Hung,
            JobError::Died(death) => death,
        }
    }
}

impl Loss {
    fn describe(&self, settings: &Settings) -> String {
        match self {
            Self::Died(death) | Self::TakeoverFailed(death) => death.describe(settings),
            Self::KilledWithCopy => "the interpreter and its copy were killed".into(),
            &Self::Reclaimed(idle, setting) => format!(
                "the interpreter was reclaimed after {} without a script ({})",
                seconds(idle),
                settings.name(setting)
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Variables {
    /// The script never ran.
    Untouched,
    Kept,
    RolledBack,
    Lost(NoCopy),
}

impl Verdict {
    pub fn new(ending: Ending, variables: Variables) -> Self {
        Self { ending, variables, lost_before: None, not_restored: None }
    }

    pub fn refused(ending: Ending) -> Self {
        Self::new(ending, Variables::Untouched)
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
            | Ending::TooLong(..)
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

    pub fn missing(&self) -> Vec<String> {
        self.not_restored.as_deref().map(NotRestored::missing).unwrap_or_default()
    }

    /// The lines that follow the script's own output in `stderr`. If `only_script` is true, the
    /// runner will run no other script, so the notes do not say what became of its variables.
    pub fn notes(&self, settings: &Settings, only_script: bool) -> Vec<String> {
        let reached =
            |limit| format!("script stopped: it reached its {} time limit", seconds(limit));
        let died = |death: &Death| match death {
            Death::OverLimit(_) => format!("script stopped: {}", death.describe(settings)),
            death => death.describe(settings),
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
            Ending::TooLong(length, excess) => {
                vec![format!("script not run: its {length} bytes are {excess}")]
            }
            Ending::StartFailed(JobError::Start(failure)) => vec![failure.describe(settings)],
            Ending::StartFailed(JobError::Died(death)) => vec![died(death)],
            Ending::TakeoverFailed(cause) => vec![
                format!(
                    "script not run: the variables could not be restored: {}",
                    cause.describe(settings)
                ),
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
            (Variables::Lost(cause), _) => notes.push(format!(
                "All variables were lost, because {}. Define them again. {NOT_UNDONE}",
                cause.describe(settings)
            )),
            _ => {}
        }
        if self.variables != Variables::RolledBack && self.not_restored.is_some() {
            notes.push("The interpreter died between scripts, and was rolled back to the end of the last one.".into());
        }
        notes.extend(self.not_restored.iter().flat_map(|it| it.notes()));
        notes.extend(self.lost_before.iter().map(|cause| {
            format!("The variables of earlier scripts were lost before this one: {}. Define them again.", cause.describe(settings))
        }));
        notes
    }
}
