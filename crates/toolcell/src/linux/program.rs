//! A child of the host that cannot outlive it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::unix::pipe;
use tokio_util::task::AbortOnDropHandle;

use super::lifeline::Lifeline;
use crate::reactor;

const TAIL: usize = 4000;

/// A program in a process group of its own, which the kernel kills when this value is dropped or
/// the host dies, even by SIGKILL and while forks of the host live on.
///
/// Unlike `tokio::process`, it never installs a signal handler in the host.
pub struct Program {
    child: Option<Child>,
    exit: AsyncFd<OwnedFd>,
    lifeline: Option<Lifeline>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    draining: AbortOnDropHandle<()>,
}

impl Program {
    /// Starts the command. Its standard error is drained, and the end of it is kept. Its other
    /// streams must not be `Stdio::piped`.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        command.stderr(writer);
        let (mut child, lifeline) = Lifeline::spawn(command)?;
        let watch = || {
            let pidfd =
                pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).map_err(|errno| {
                    let cause =
                        format!("this system refuses pidfd_open, which toolcell needs: {errno}");
                    if errno == Errno::MFILE { errno.into() } else { io::Error::other(cause) }
                })?;
            io::Result::Ok(reactor::watch(pidfd, Interest::READABLE)?)
        };
        let exit = watch().inspect_err(|_| {
            child.kill().and_then(|()| child.wait()).ok();
        })?;
        let stderr = Arc::default();
        let draining = AbortOnDropHandle::new(tokio::spawn(drain(reader, Arc::clone(&stderr))));
        Ok(Self { child: Some(child), exit, lifeline: Some(lifeline), stderr, draining })
    }

    /// The program's process id.
    pub fn id(&self) -> u32 {
        self.child.as_ref().map_or(0, Child::id)
    }

    /// Stops the kernel from killing the program's group when this value is dropped or the host
    /// dies. This is for a program that watches the host itself, and must clean up before it exits.
    pub(crate) fn disarm_lifeline(&mut self) {
        self.lifeline.take().into_iter().for_each(Lifeline::disarm);
    }

    /// Waits for the program to exit. The status is `None` if the host reaps children by other
    /// means.
    pub async fn wait(&mut self) -> Option<ExitStatus> {
        self.exit.readable().await.ok()?.retain_ready();
        self.child.as_mut()?.wait().ok()
    }

    /// Sends SIGTERM to the program.
    pub fn terminate(&self) {
        pidfd_send_signal(&self.exit, Signal::TERM).ok();
    }

    /// Kills the program's process group, unless its lifeline is disarmed, and returns the end of its
    /// standard error.
    pub async fn kill(&mut self) -> String {
        self.lifeline = None;
        let gone = async {
            self.exit.readable().await.ok();
            if !self.draining.is_finished() {
                (&mut self.draining).await.ok();
            }
        };
        // The wait is bounded, because a descendant in another group may hold the stderr pipe open.
        tokio::time::timeout(Duration::from_millis(200), gone).await.ok();
        String::from_utf8_lossy(self.stderr.lock().make_contiguous()).trim().to_owned()
    }
}

async fn drain(pipe: pipe::Receiver, tail: Arc<Mutex<VecDeque<u8>>>) {
    let mut buffer = vec![0; 1 << 16];
    while pipe.readable().await.is_ok() {
        match pipe.try_read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return,
            Ok(read) => {
                let mut tail = tail.lock();
                tail.extend(&buffer[read.saturating_sub(TAIL)..read]);
                let excess = tail.len().saturating_sub(TAIL);
                tail.drain(..excess);
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take()
            && matches!(child.try_wait(), Ok(None))
        {
            // A thread reaps the child, because the async runtime may be gone by the time the child
            // dies.
            std::thread::Builder::new().spawn(move || child.wait()).ok();
        }
    }
}
