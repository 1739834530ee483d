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

/// Dropping it kills the group.
pub struct Lifeline {
    cut: mpsc::SyncSender<()>,
}

impl Lifeline {
    /// Starts the command in a process group of its own. None of its streams may be
    /// `Stdio::piped`, as the other end would be in the wrong table.
    pub fn spawn(command: Command) -> io::Result<(Child, Self)> {
        let ((started, start), (cut, is_cut)) = (mpsc::channel(), mpsc::sync_channel(0));
        let thread = std::thread::Builder::new().name("toolcell-child".into());
        thread.spawn(move || hold(command, started, is_cut))?;
        // The command comes back to be dropped here, which closes its streams in the host's table.
        let (_command, child) = start.recv().map_err(io::Error::other)?;
        Ok((child?, Self { cut }))
    }

    /// Lets the group live on.
    pub fn cut(self) {
        self.cut.send(()).ok();
    }
}

fn hold(
    mut command: Command,
    started: mpsc::Sender<(Command, io::Result<Child>)>,
    is_cut: mpsc::Receiver<()>,
) {
    // Where a seccomp filter of the host refuses this, only a host that forks loses by it.
    let has_own_table = unshare_table(u32::MAX).is_ok();
    let pipe = match io::pipe() {
        Ok(pipe) => pipe,
        Err(error) => return drop(started.send((command, Err(error)))),
    };
    let ends = [pipe.0.as_raw_fd(), pipe.1.as_raw_fd()];
    // SAFETY: `arm` makes only async-signal-safe calls. In the child, it leaves no moment in which
    // the host could die unnoticed.
    unsafe { command.pre_exec(move || arm(ends)) };
    let child = command.process_group(0).spawn();
    if has_own_table {
        close_all_but(ends);
    }
    started.send((command, child)).ok();
    if is_cut.recv().is_ok() {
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

/// Runs in the child. The kernel holds the group itself and not its number, so the signal cannot
/// hit a stranger.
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
