//! The ways in which a guest forks. Each returns true in the child.

use std::io;
use std::sync::OnceLock;

use super::{check, exit, process_tree};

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

/// Libraries such as OpenBLAS end their idle threads in a fork handler.
pub fn stop_idle_threads() {
    match fork_returning_id() {
        Ok(0) => exit(0),
        Ok(child) => reap(child),
        Err(_) => {} // The threads stay, and the host names them.
    }
}

/// Forks a child of this process's parent. A child of its own would hang a script's `os.wait()`.
pub fn fork_sibling(has_allocator_thread: bool) -> io::Result<bool> {
    if let Some(address) = thread_id_address().filter(|_| !has_allocator_thread) {
        let flags = libc::CLONE_PARENT
            | libc::CLONE_CHILD_SETTID
            | libc::CLONE_CHILD_CLEARTID
            | libc::SIGCHLD;
        // SAFETY: there is no other thread, and the kernel updates the C library's thread id as
        // `fork` has it do. The address goes in both places where an architecture may expect it.
        return Ok(check(unsafe {
            libc::syscall(libc::SYS_clone, flags, 0, 0, address, address)
        })? == 0);
    }
    // An allocator's background thread needs the fork handlers, so this forks twice. The orphan falls
    // to the template, as this process is no subreaper meanwhile. It takes three times as long.
    process_tree::set_subreaper(false)?;
    let middle = fork_returning_id();
    match middle {
        Ok(0) if matches!(fork(), Ok(true)) => return Ok(true),
        Ok(0) => exit(0),
        Ok(middle) => reap(middle),
        Err(_) => {}
    }
    process_tree::set_subreaper(true).and(middle).map(|_| false)
}

/// Where the C library keeps the main thread's id, if the kernel tells.
fn thread_id_address() -> Option<usize> {
    static ADDRESS: OnceLock<Option<usize>> = OnceLock::new();
    *ADDRESS.get_or_init(|| {
        let mut address: *const u32 = std::ptr::null();
        // SAFETY: the request writes one pointer, to a word that lasts as long as the thread.
        let stored = unsafe {
            libc::prctl(libc::PR_GET_TID_ADDRESS, &mut address, 0, 0, 0);
            address.as_ref()
        };
        (stored == Some(&std::process::id())).then_some(address as usize)
    })
}
