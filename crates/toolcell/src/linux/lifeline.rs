//! Makes the kernel kill a child's process group when the host dies.
//!
//! Each end of a pipe is set to send SIGKILL to the group when the other closes. A fork of the host
//! must not inherit the pipe, or it would stay open after the host's death. So the pipe exists only
//! in the descriptor table of one thread, which does nothing but hold it.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;

use rustix::fs::{OFlags, fcntl_setfl};

use super::descriptors::unshare_table;

/// Ties a child's process group to the host's life. Dropping the lifeline kills the group.
pub struct Lifeline {
    disarm: mpsc::SyncSender<()>,
}

impl Lifeline {
    /// Starts the command in a process group of its own. None of its streams may be `Stdio::piped`,
    /// because the host's end would open in the holding thread's descriptor table, which other
    /// threads cannot use.
    pub fn spawn(command: Command) -> io::Result<(Child, Self)> {
        let ((started, start), (disarm, is_disarmed)) = (mpsc::channel(), mpsc::sync_channel(0));
        let thread = std::thread::Builder::new().name("toolcell-child".into());
        thread.spawn(move || hold(command, started, is_disarmed))?;
        // The command comes back to be dropped here, which closes its streams in the host's table.
        let (_command, child) = start.recv().map_err(io::Error::other)?;
        Ok((child?, Self { disarm }))
    }

    /// Disarms the pipe, so that its closing no longer kills the group.
    pub fn disarm(self) {
        self.disarm.send(()).ok();
    }
}

fn hold(
    mut command: Command,
    started: mpsc::Sender<(Command, io::Result<Child>)>,
    is_disarmed: mpsc::Receiver<()>,
) {
    // A seccomp filter on the host may refuse to unshare the table. The pipe still works then,
    // unless a fork of the host inherits it and keeps it open.
    let has_own_table = unshare_table(u32::MAX).is_ok();
    let pipe = match io::pipe() {
        Ok(pipe) => pipe,
        Err(error) => return drop(started.send((command, Err(error)))),
    };
    let ends = [pipe.0.as_raw_fd(), pipe.1.as_raw_fd()];
    // SAFETY: `arm` makes only async-signal-safe calls. It runs in the child before `exec`, so
    // there is no moment in which the host could die unnoticed.
    unsafe { command.pre_exec(move || arm(ends)) };
    let child = command.process_group(0).spawn();
    if has_own_table {
        close_all_but(ends);
    }
    started.send((command, child)).ok();
    if is_disarmed.recv().is_ok() {
        fcntl_setfl(&pipe.0, OFlags::empty()).and(fcntl_setfl(&pipe.1, OFlags::empty())).ok();
    }
}

fn close_all_but(ends: [RawFd; 2]) {
    let [low, high] = [ends[0].min(ends[1]), ends[0].max(ends[1])].map(|end| end as u32);
    for (first, end) in [(0, low), (low + 1, high), (high + 1, u32::MAX)] {
        if first < end {
            // SAFETY: these are copies in this thread's own table, where nothing owns them.
            unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) };
        }
    }
}

/// Runs in the child, and sets each end of the pipe to send SIGKILL to the child's group. The
/// kernel refers to the group itself and not to its id, so a reused id is never signalled.
fn arm(ends: [RawFd; 2]) -> io::Result<()> {
    const F_SETSIG: i32 = 10;
    let group = -(std::process::id() as i32);
    let settings =
        [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for end in ends {
        for (command, value) in settings {
            // SAFETY: these commands take an integer and touch no memory.
            if unsafe { libc::fcntl(end, command, value) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
    }
    // SAFETY: a zeroed set is empty. The child has inherited a mask that blocks every signal.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
    Ok(())
}
