//! Why a session has no rollback copy, what a takeover could not put back, and their wording.

use std::io;

use super::{Death, Source};
use crate::settings::{Setting, Settings};
use crate::units::size;

/// A note names at most this many things of each kind.
const MOST_NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum NoCopy {
    RollbackOff,
    /// It holds the session's bytes, and the rollback limit that they are over.
    TooLarge(u64, u64),
    /// The copy was dropped because the runtime was short of memory.
    GaveWay,
    ThreadsNotParked,
    NoAnswer,
    ForkFailed,
    System(Source),
    Killed,
    TakeoverFailed(Death),
    Disposed,
}

impl From<io::Error> for NoCopy {
    fn from(error: io::Error) -> Self {
        Self::System(error.into())
    }
}

impl NoCopy {
    /// Describes the cause as a clause that can follow "because".
    pub fn describe(&self, settings: &Settings) -> String {
        match self {
            Self::RollbackOff => "rollback is off".into(),
            &Self::TooLarge(held, limit) => format!(
                "the session held {}, over the {} rollback limit ({})",
                size(held),
                size(limit),
                settings.name(Setting::RollbackLimit)
            ),
            Self::GaveWay => format!(
                "the rollback copy had to give way when all runners together passed their memory \
                 limit ({})",
                settings.name(Setting::TotalMemoryLimit)
            ),
            Self::ThreadsNotParked => "a thread could not be paused for the rollback copy".into(),
            Self::NoAnswer => "the interpreter was too busy to make its rollback copy".into(),
            Self::ForkFailed => {
                "the rollback copy could not be forked, for want of memory, processes or descriptors"
                    .into()
            }
            Self::System(error) => format!("no copy could be made ({error})"),
            Self::Killed => "the rollback copy was killed".into(),
            Self::TakeoverFailed(death) => {
                format!("the rollback copy could not take over: {}", death.describe(settings))
            }
            Self::Disposed => "the runner was disposed".into(),
        }
    }
}

/// What is not as it was when the rollback copy was made, by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NotRestored {
    pub closed: Vec<String>,
    pub ended_children: Vec<String>,
    pub mapped_files: Vec<String>,
    pub busy_threads: Vec<String>,
}

impl NotRestored {
    /// Adds what a later takeover could not put back.
    pub fn merge(&mut self, later: Self) {
        self.closed.extend(later.closed);
        self.ended_children.extend(later.ended_children);
        (self.mapped_files, self.busy_threads) = (later.mapped_files, later.busy_threads);
    }

    /// A result's `missing`.
    pub fn missing(&self) -> Vec<String> {
        let children = self.ended_children.iter().map(|name| format!("child process {name}"));
        self.closed.iter().cloned().chain(children).collect()
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let kinds = [
            ("Closed by the rollback, and incomplete if they were being written", &self.closed),
            ("Child processes that the rollback ended", &self.ended_children),
            ("Memory-mapped files, which keep what was written to them", &self.mapped_files),
            ("Threads that were rolled back too, and may repeat work", &self.busy_threads),
        ];
        kinds.into_iter().filter(|(_, names)| !names.is_empty()).map(|(label, names)| {
            let named = names.iter().take(MOST_NAMED);
            let mut named =
                Vec::from_iter(named.map(|it| format!("{it:.200}").replace(char::is_control, "?")));
            named.extend(
                (names.len() > MOST_NAMED)
                    .then(|| format!("and {} more", names.len() - MOST_NAMED)),
            );
            format!("{label}: {}.", named.join(", "))
        })
    }
}
