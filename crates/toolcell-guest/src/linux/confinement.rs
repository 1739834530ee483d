//! Applies the sandbox and the limits that the host has built.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};
use toolcell_protocol::{BACKGROUND_NICENESS, Filter};

use super::check;

pub fn limit_files(size: u64) {
    for (resource, limit) in [(Resource::Fsize, size), (Resource::Core, 0)] {
        // It fails only where the host's own limit is lower, and that one then holds.
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).ok();
    }
}

pub fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_no_new_privs(true)?;
    Ok(rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}

/// On Linux, each thread has a priority of its own.
pub fn lower_thread_priority() {
    rustix::process::nice(BACKGROUND_NICENESS).ok();
}

/// Confines the calling thread, and all that it starts from now on.
pub fn restrict_files(landlock_ruleset: impl AsRawFd) -> io::Result<()> {
    // SAFETY: it takes two integers.
    check(unsafe {
        libc::syscall(libc::SYS_landlock_restrict_self, landlock_ruleset.as_raw_fd(), 0)
    })
    .map(drop)
}

pub fn install_filter(filter: &Filter) -> io::Result<()> {
    seccomp(filter, 0).map(drop)
}

/// Returns the descriptor on which the host hears of the calls that the filter passes on.
pub fn install_brokered_filter(filter: &Filter) -> io::Result<OwnedFd> {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let listener = match seccomp(filter, flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        // Kernels such as RHEL 9's lack the second flag. It only makes EINTR rarer.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => seccomp(filter, flags),
        installed => installed,
    };
    // SAFETY: with this flag, the call returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener? as i32) })
}

fn seccomp(filter: &Filter, flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let instruction = |&(code, jt, jf, k): &_| libc::sock_filter { code, jt, jf, k };
    let mut instructions = Vec::from_iter(filter.iter().map(instruction));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: instructions.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which has the stated length.
    check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })
}
