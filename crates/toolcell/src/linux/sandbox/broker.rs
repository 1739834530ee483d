//! Answers the system calls that neither Landlock nor a filter can judge.
//!
//! A call may continue only if the decision rests on its register arguments alone. A call that
//! names a file is carried out here instead, because the caller could change the path in its memory
//! after a check.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio_util::task::AbortOnDropHandle;

use super::metadata::{self, Scope};
use crate::linux::{Pid, procfs};
use crate::reactor;

pub fn spawn(listener: OwnedFd, template: Pid, scope: Scope) -> io::Result<AbortOnDropHandle<()>> {
    let listener = reactor::watch(listener, Interest::READABLE)?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok(mut ready) = listener.readable().await {
            // Receiving a notification blocks if none is pending, even on a non-blocking
            // descriptor, so the listener is polled first.
            let mut state = [PollFd::new(&listener, PollFlags::IN)];
            match rustix::event::poll(&mut state, Some(&Timespec::default()))
                .map(|_| state[0].revents())
            {
                Ok(events) if events.contains(PollFlags::IN) => {
                    answer(listener.get_ref(), template, &scope)
                }
                Ok(events) if events.contains(PollFlags::HUP) => return,
                Ok(events) if events.is_empty() => ready.clear_ready(),
                _ => {}
            }
            tokio::task::coop::consume_budget().await;
        }
    })))
}

fn answer(listener: &OwnedFd, template: Pid, scope: &Scope) {
    let listener = listener.as_raw_fd();
    // SAFETY: the structure is all integers, and the kernel wants it zeroed.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } < 0 {
        return;
    }
    // SAFETY: this request reads one `u64`.
    let still_waits =
        || unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) } == 0;

    let (number, arguments) = (call.data.nr.into(), call.data.args);
    let check_target = |target: u64| {
        check_target(template, call.pid, target as i32)
            .map(|()| libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE)
    };
    let verdict = match number {
        libc::SYS_kill
        | libc::SYS_tkill
        | libc::SYS_tgkill
        | libc::SYS_rt_sigqueueinfo
        | libc::SYS_rt_tgsigqueueinfo
        | libc::SYS_prlimit64
        | libc::SYS_sched_setaffinity
        | libc::SYS_sched_setparam
        | libc::SYS_sched_setscheduler => check_target(arguments[0]),
        libc::SYS_setpriority | libc::SYS_ioprio_set => check_target(arguments[1]),
        _ => metadata::change(call.pid, number, arguments, scope, still_waits).map(|()| 0),
    };
    let error = verdict.err().map_or(0, |errno| -errno.raw_os_error());
    let response =
        seccomp_notif_resp { id: call.id, val: 0, error, flags: verdict.unwrap_or(0) as u32 };
    // SAFETY: this request reads one `seccomp_notif_resp`. It fails if the caller has died.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
}

/// Whether the caller may act on a process, a thread or, if negative, a process group.
fn check_target(template: Pid, caller: Pid, target: i32) -> Result<(), Errno> {
    // A target of 0 is the caller or its own process group. That group holds only the runner's
    // processes, because each runner has a Unix session to itself.
    if target == 0 || target == caller as i32 {
        return Ok(());
    }
    let own = interpreter_of(template, caller).ok_or(Errno::PERM)?;
    let is_own = match target {
        -1 => false,
        ..0 => {
            let is_member =
                |pid| procfs::stat(pid).is_some_and(|stat| stat.group == target.unsigned_abs());
            procfs::tree(own).any(is_member)
        }
        _ => interpreter_of(template, target as Pid) == Some(own),
    };
    match is_own {
        true => Ok(()),
        // Code that stops its children expects ESRCH for a child that is already gone.
        false if target != -1 && procfs::stat(target.unsigned_abs()).is_none() => Err(Errno::SRCH),
        false => Err(Errno::PERM),
    }
}

/// The child of the template that this process or thread descends from, or is.
fn interpreter_of(template: Pid, mut pid: Pid) -> Option<Pid> {
    loop {
        let status = procfs::read(pid, "status").ok()?;
        let number = |key| procfs::field(&status, key)?.parse().ok();
        pid = number("PPid")?;
        if pid == template {
            return number("Tgid");
        }
    }
}
