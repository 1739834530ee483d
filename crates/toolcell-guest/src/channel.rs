//! This process's channel to the host.
//!
//! There is no reader thread, which would add a hop to every call and slow each rollback copy.
//! Between scripts the main thread reads, and during one, whichever thread waits for an answer.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use bytes::BytesMut;
use rustix::event::PollFlags;
use toolcell_protocol::descriptors::CHANNEL;
use toolcell_protocol::{Failure, Frame, FromInterpreter, Operation, encode, missing_bytes};

use crate::linux::{self, descriptors, socket};
use crate::python;

/// The least room for one read.
const READ_SIZE: usize = 2048;

/// The process that may use the channel. A script's forked children inherit it, and must not.
static OWNER: AtomicU32 = AtomicU32::new(0);
static INBOX: LazyLock<Mutex<Inbox>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub struct Inbox {
    bytes: BytesMut,
    /// Those that came with frames, in order.
    descriptors: VecDeque<OwnedFd>,
}

/// No Python code may run while it is held: a finalizer could ask for it again.
pub fn inbox() -> MutexGuard<'static, Inbox> {
    INBOX.lock().expect("a panic aborts")
}

impl Inbox {
    /// The next frame, if all of it has been read.
    pub fn take(&mut self) -> io::Result<Option<Frame>> {
        Frame::take(&mut self.bytes, usize::MAX).map_err(io::Error::other)
    }

    /// Reads once. A large frame gets a buffer of its own size, from which it is decoded in place.
    pub fn read(&mut self, waits: bool) -> io::Result<usize> {
        self.bytes.reserve(missing_bytes(&self.bytes).max(READ_SIZE));
        socket::receive(&mut self.bytes, &mut self.descriptors, waits)
    }

    pub fn take_descriptor(&mut self) -> io::Result<OwnedFd> {
        // The kernel drops a descriptor that is sent to a process with no room for it.
        self.descriptors.pop_front().ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }
}

pub fn owner() -> u32 {
    OWNER.load(Relaxed)
}

pub fn is_owner() -> bool {
    owner() == std::process::id()
}

pub fn claim() -> u32 {
    OWNER.store(std::process::id(), Relaxed);
    OWNER.load(Relaxed)
}

/// Switches a new process to its own channel, and tells the host who it is.
pub fn adopt(channel: OwnedFd) -> io::Result<()> {
    descriptors::replace(CHANNEL, &channel)?;
    *inbox() = Inbox::default(); // It may hold the channels of other interpreters.
    send(&encode(&FromInterpreter::Hello(claim())))
}

/// For a copy that has taken over: returns its first frame, and lets no Python thread run meanwhile.
pub fn take_over() -> io::Result<Frame> {
    let mut inbox = inbox();
    *inbox = Inbox::default(); // It may hold messages to the original.
    loop {
        if let Some(frame) = inbox.take()? {
            return Ok(frame);
        }
        match inbox.read(true) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

pub fn send(frames: &[u8]) -> io::Result<()> {
    send_with(frames, None)
}

pub fn send_with(frame: &[u8], descriptor: Option<BorrowedFd>) -> io::Result<()> {
    socket::send(socket::channel(), frame, descriptor)
}

/// Waits for the next frame. Meanwhile a script's leftover threads and signal handlers run.
pub fn receive() -> io::Result<Frame> {
    loop {
        if let Some(frame) = inbox().take()? {
            return Ok(frame);
        }
        let read = python::detached(|| {
            let read = inbox().read(true);
            match read {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    socket::wait([socket::channel()], PollFlags::IN).map(drop)
                }
                read => read.map(drop),
            }
        });
        match read {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                python::handle_signals().unwrap_or_else(python::Raised::print)
            }
            read => read?,
        }
    }
}

/// Why a guest cannot go on.
pub enum Fault {
    /// It can tell the host the cause.
    Failed(Failure),
    /// Its channel or its standard streams are broken, or the host is gone.
    Io(io::Error),
    /// The guest's own Python code has raised.
    Raised(python::Raised),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<toolcell_protocol::FrameError> for Fault {
    fn from(error: toolcell_protocol::FrameError) -> Self {
        Self::Io(io::Error::other(error))
    }
}

impl From<python::Raised> for Fault {
    fn from(raised: python::Raised) -> Self {
        Self::Raised(raised)
    }
}

/// For `map_err`: makes an error the failure of this operation.
pub fn failed(operation: Operation) -> impl Fn(io::Error) -> Fault {
    move |error| Fault::Failed(failure(operation, &error))
}

pub fn failure(operation: Operation, error: &io::Error) -> Failure {
    Failure::System(operation, error.raw_os_error().unwrap_or(libc::EIO))
}

impl Fault {
    /// Ends the process. `report` makes the frame that tells the host of a failure.
    pub fn exit(self, report: impl FnOnce(Failure) -> Vec<u8>) -> ! {
        match self {
            Self::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => linux::exit(0),
            Self::Raised(raised) => {
                raised.print();
                linux::exit(1)
            }
            Self::Failed(failure) => drop(send(&report(failure))),
            Self::Io(_) => {}
        }
        await_kill()
    }
}

/// The host kills a guest that has failed or has a broken channel. Exiting first, or going on with
/// the script, would hide that cause.
pub fn await_kill() -> ! {
    std::thread::sleep(Duration::from_secs(1));
    linux::exit(1)
}
