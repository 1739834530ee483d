//! The reasons why a template cannot be forked, and their wording.

use std::io;
use std::path::PathBuf;

use super::Source;
use crate::units::size;

/// Each reads as a clause that can follow "because".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it held {}", size(*.0))]
    TooLarge(u64),
    #[error("another thread was running ({0})")]
    Thread(String),
    #[error("a child process was running or had not been waited for ({0})")]
    Child(String),
    #[error("writable shared memory was mapped ({0})")]
    SharedMemory(String),
    #[error("a file, a pipe or a socket was open ({})", .0.display())]
    OpenFile(PathBuf),
    #[error("it could not be inspected ({0})")]
    Uninspectable(Source),
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Uninspectable(error.into())
    }
}
