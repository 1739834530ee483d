//! Every process that the library starts, watches or ends.

mod budget;
pub mod descriptors;
mod family;
mod interpreter;
mod lifeline;
mod obstacle;
pub mod procfs;
mod program;
mod template;
mod usage;

use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;

pub use budget::Budget;
pub use interpreter::{Interpreter, Message};
pub use program::Program;
pub use template::{Python, Template};
pub use usage::Meter;

/// The standard output and error of an interpreter: our ends, which do not block, and its own.
fn output_pipes() -> io::Result<([PipeReader; 2], Vec<OwnedFd>)> {
    let ((stdout, out), (stderr, err)) = (io::pipe()?, io::pipe()?);
    for ours in [&stdout, &stderr] {
        rustix::io::ioctl_fionbio(ours, true)?;
    }
    Ok(([stdout, stderr], vec![out.into(), err.into()]))
}
