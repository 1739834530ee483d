//! The reasons why an interpreter dies or is killed, and their wording.

use std::process::ExitStatus;

use super::{ChannelError, Source, describe_exit};
use crate::settings::{Setting, Settings};
use crate::units::{seconds, size};

/// Why an interpreter has died, or is killed.
#[derive(Clone, Debug, PartialEq)]
pub enum Death {
    Exited(ExitStatus),
    Channel(ChannelError),
    OverLimit(Limit),
    /// The template died, and without it the interpreter's descendants could not be ended for
    /// certain.
    TemplateDied,
    /// The interpreter was to be replaced by its copy, but the copy had died.
    CopyGone,
    /// A takeover, or the making of a copy, did not end within the start timeout.
    Hung,
    /// The workspace or scratch folder was removed while the interpreter was idle. The sandbox
    /// would keep the interpreter out of a new folder with the same name.
    FoldersRemoved,
    /// It had run no script, and a new one would have newer packages or warmer imports.
    Outdated,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Limit {
    Memory,
    /// Holds the limit in bytes, which may come from the machine and not from the settings.
    TotalMemory(u64),
    Processes,
    /// Holds the number of threads that are allowed.
    Threads(usize),
    Unmeasurable(Source),
    /// A child outlasted its script and keeps the old output pipes, and the host could not make new
    /// ones for later scripts.
    NoPipes(Source),
}

impl From<ChannelError> for Death {
    fn from(error: ChannelError) -> Self {
        Self::Channel(error)
    }
}

impl From<Limit> for Death {
    fn from(limit: Limit) -> Self {
        Self::OverLimit(limit)
    }
}

impl Death {
    pub fn describe(&self, settings: &Settings) -> String {
        let killed =
            |cause: &dyn std::fmt::Display| format!("python runtime was killed, because {cause}");
        match self {
            Self::Exited(status) => {
                format!("python runtime exited unexpectedly {}", describe_exit(*status))
            }
            Self::Channel(ChannelError::Closed) => {
                "python runtime stopped reading its input, and was killed".into()
            }
            Self::Channel(error) => killed(error),
            Self::OverLimit(limit) => limit.describe(settings),
            Self::TemplateDied => killed(&"the process it was forked from died"),
            Self::Outdated => killed(&"its template was replaced"),
            Self::CopyGone => killed(&"its rollback copy was gone"),
            Self::Hung => killed(&format_args!(
                "it did not respond within {} ({})",
                seconds(settings.start_timeout),
                settings.name(Setting::StartTimeout)
            )),
            Self::FoldersRemoved => {
                "its workspace or its temporary folder was removed from outside, \
                with the files in it, and has been made again"
                    .into()
            }
        }
    }
}

impl Limit {
    fn describe(&self, settings: &Settings) -> String {
        let name = |setting| settings.name(setting);
        match self {
            Self::Memory => format!(
                "it passed its {} memory limit ({})",
                size(settings.memory_limit),
                name(Setting::MemoryLimit)
            ),
            Self::TotalMemory(limit) => format!(
                "all runners together passed their {} memory limit ({}), and this one had to give way",
                size(*limit),
                name(Setting::TotalMemoryLimit)
            ),
            Self::Processes => format!(
                "it passed its limit of {} processes ({})",
                settings.process_limit,
                name(Setting::ProcessLimit)
            ),
            Self::Threads(limit) => format!(
                "it passed its limit of {limit} threads, {} times {}",
                limit / settings.process_limit,
                name(Setting::ProcessLimit)
            ),
            Self::Unmeasurable(error) => {
                format!(
                    "its memory and processes could not be measured, so no limit would hold ({error})"
                )
            }
            Self::NoPipes(error) => {
                format!("it left a child running, for which the host had no pipe: {error}")
            }
        }
    }
}
