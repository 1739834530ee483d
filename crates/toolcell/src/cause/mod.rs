//! Why a start failed, an interpreter died or no copy was made. These are values, and become text
//! only for a result, with the settings' names as the host's user writes them.

mod death;
mod obstacle;
mod rollback;
mod start;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::{fmt, io};

pub use death::{Death, Limit};
pub use obstacle::Obstacle;
pub use rollback::{NoCopy, NotRestored};
pub use start::{SandboxFault, StartFailure};

/// Why a channel to a guest is of no more use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChannelError {
    #[error("it closed its channel")]
    Closed,
    #[error("it sent {0}")]
    Frame(#[from] toolcell_protocol::FrameError),
    #[error("it sent a message out of turn")]
    OutOfTurn,
    #[error("it sent more tool calls at once than it may")]
    TooManyCalls,
    #[error("it sent more images than it may")]
    TooManyImages,
    #[error("it sent tool arguments that are not a JSON object")]
    BadArguments,
}

/// An error of the system or of a library. Many waiters can share it, and tests can compare it.
#[derive(Clone, Debug)]
pub struct Source(Arc<dyn std::error::Error + Send + Sync>);

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Source {
    fn from(error: E) -> Self {
        Self(Arc::new(error))
    }
}

impl Source {
    /// Whether this error, or one that caused it, is EMFILE: the process has no free descriptor.
    pub fn is_descriptor_shortage(&self) -> bool {
        let first: &(dyn std::error::Error + 'static) = &*self.0;
        std::iter::successors(Some(first), |error| error.source())
            .filter_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error())
            .any(|errno| errno == libc::EMFILE)
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Formats an exit status as `(code=3, signal=none)` or `(code=null, signal=SIGKILL)`.
fn describe_exit(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else {
        return format!("(code={}, signal=none)", status.code().unwrap_or(0));
    };
    // The standard library gives a signal's name only in an exit status's text: "signal: 9
    // (SIGKILL)".
    let text = ExitStatus::from_raw(signal).to_string();
    let name = text.split(['(', ')']).nth(1).map_or_else(|| signal.to_string(), str::to_owned);
    format!("(code=null, signal={name})")
}
