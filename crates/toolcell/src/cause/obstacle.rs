//! The reasons why a process cannot be copied by a fork, and their wording.

use std::io;
use std::path::PathBuf;

use super::Source;
use crate::settings::{Setting, Settings};
use crate::units::size;

/// Why a process has no copy that could stand in for it.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    RollbackOff,
    /// The interpreter is over the rollback limit. The value is the bytes that it holds.
    TooLarge(u64),
    /// Another thread is running. The value is the thread's name.
    Thread(String),
    Child(String),
    /// Writable shared memory is mapped. The value is its path, or `None` if it is anonymous.
    SharedMemory(Option<String>),
    PipeOrSocket(PathBuf),
    WrittenFile(PathBuf),
    LockedFile(PathBuf),
    /// A file is open for reading. This is an obstacle only in the template, whose forks run at the
    /// same time and so cannot share a file's offset.
    OpenFile(PathBuf),
    Uninspectable(Source),
    NoChannel(Source),
    ForkFailed,
    CopyKilled,
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Uninspectable(error.into())
    }
}

impl Obstacle {
    /// Describes the obstacle as a clause that can follow "because".
    pub fn describe(&self, settings: &Settings) -> String {
        match self {
            Self::RollbackOff => "rollback is off".into(),
            Self::TooLarge(held) => format!(
                "the session held {}, over the {} rollback limit ({})",
                size(*held),
                size(settings.rollback_limit),
                settings.name(Setting::RollbackLimit)
            ),
            Self::Thread(name) => format!("another thread was running ({name})"),
            Self::Child(name) => format!("a child process was running or had not been waited for ({name})"),
            Self::SharedMemory(path) => format!(
                "writable shared memory was mapped ({})",
                path.as_deref().unwrap_or("an mmap or a multiprocessing lock")
            ),
            Self::PipeOrSocket(path) => {
                format!("a pipe, a socket, a process pool or an event loop was open ({})", path.display())
            }
            Self::WrittenFile(path) => format!("a file was open for writing ({})", path.display()),
            Self::LockedFile(path) => format!("a file was locked ({})", path.display()),
            Self::OpenFile(path) => format!("a file was open ({})", path.display()),
            Self::Uninspectable(error) => format!("the interpreter could not be inspected ({error})"),
            Self::NoChannel(error) => format!("no copy could be made ({error})"),
            Self::ForkFailed => {
                "the rollback copy could not be forked, for want of memory, processes or descriptors".into()
            }
            Self::CopyKilled => "the rollback copy was killed".into(),
        }
    }
}
