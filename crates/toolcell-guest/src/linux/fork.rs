//! The ways in which a guest forks. Each returns true in the child.

use std::io;

use super::{check, exit};

/// Runs C libraries' fork handlers, but not Python's.
pub fn fork() -> io::Result<bool> {
    Ok(fork_returning_id()? == 0)
}

fn fork_returning_id() -> io::Result<libc::pid_t> {
    // SAFETY: the host has checked that no other thread is left, or else the child only exits.
    check(unsafe { libc::fork() })
}

fn reap(child: libc::pid_t) {
    // SAFETY: it writes nothing. It fails if a script's own SIGCHLD handling got there first.
    while check(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) })
        .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
    {}
}

/// For the template. Libraries such as OpenBLAS end their idle threads in a fork handler.
pub fn stop_idle_threads() {
    match fork_returning_id() {
        Ok(0) => exit(0),
        Ok(child) => reap(child),
        Err(_) => {} // The threads stay, and the host names them.
    }
}

/// Forks a child of this process's parent, and runs no fork handlers. A child of its own would hang
/// a script's `os.wait()`.
pub fn fork_sibling() -> io::Result<bool> {
    let flags = libc::CLONE_PARENT | libc::SIGCHLD;
    // SAFETY: the child uses the C library only as `Parked` allows, which also renews its thread id.
    Ok(check(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })? == 0)
}
