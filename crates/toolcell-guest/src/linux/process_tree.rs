//! A guest's children. The template and each interpreter are subreapers, so no descendant can leave.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::check;

pub fn become_subreaper() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(Pid::INIT))?)
}

/// Gives a new interpreter a session of its own, which is how the host knows its processes. When
/// memory runs out, the kernel is to kill these before the host.
pub fn start_session() -> io::Result<()> {
    rustix::process::setsid()?;
    std::fs::write("/proc/self/oom_score_adj", "1000")
}

/// Puts a paused copy out of reach of a script that signals its own process group.
pub fn leave_process_group() -> io::Result<()> {
    Ok(rustix::process::setpgid(None, None)?)
}

#[derive(PartialEq)]
pub enum Children {
    None,
    AllRunning,
    SomeEnded,
}

/// Reaps none of them.
pub fn children() -> Children {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    match rustix::process::waitid(WaitId::All, options) {
        Ok(Some(_)) => Children::SomeEnded,
        Ok(None) => Children::AllRunning,
        Err(_) => Children::None,
    }
}

/// It is readable when a child has ended. SIGCHLD is blocked until it is dropped.
pub struct ChildExits(OwnedFd);

fn mask_sigchld(how: libc::c_int) -> libc::sigset_t {
    // SAFETY: a zeroed set is empty, and each call writes only the set or this thread's mask.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
        set
    }
}

impl ChildExits {
    pub fn watch() -> io::Result<Self> {
        let set = mask_sigchld(libc::SIG_BLOCK);
        // SAFETY: `signalfd` returns a new descriptor. Under a host that ignores SIGCHLD, the
        // kernel would otherwise reap the children itself.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
            Ok(Self(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, flags))?)))
        }
    }

    /// The id and wait status of each child that has ended.
    pub fn reap(&self) -> impl Iterator<Item = (u32, i32)> {
        rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]).ok();
        std::iter::from_fn(|| {
            let (child, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
            Some((child.as_raw_pid() as u32, status.as_raw()))
        })
    }
}

impl AsFd for ChildExits {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for ChildExits {
    fn drop(&mut self) {
        mask_sigchld(libc::SIG_UNBLOCK);
    }
}

/// Kills children until none is left: as each dies, its own become this process's.
pub fn end_descendants() {
    loop {
        let listed = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        // Only this process reaps them, so these ids cannot have passed to strangers.
        for child in listed.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)) {
            // It fails for a setuid program, which a script can run outside the sandbox.
            rustix::process::kill_process(child, Signal::KILL).ok();
        }
        if rustix::process::wait(WaitOptions::empty()).err() == Some(Errno::CHILD) {
            return;
        }
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    }
}
