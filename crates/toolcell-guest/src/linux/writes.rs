//! Notices writes that failed, also where a library or a finalizer swallowed the error.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_REACHED_LIMIT: AtomicBool = AtomicBool::new(false);

/// The kernel sends SIGXFSZ for a write past the file size limit. Python ignores it.
pub fn watch_file_limit() {
    extern "C" fn note(_: libc::c_int) {
        HAS_REACHED_LIMIT.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(libc::SIGXFSZ, note as extern "C" fn(_) as libc::sighandler_t) };
}

/// Since the last call.
pub fn has_reached_file_limit() -> bool {
    HAS_REACHED_LIMIT.load(Relaxed) && HAS_REACHED_LIMIT.swap(false, Relaxed)
}

pub fn is_disk_full(folder: &OsStr) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail == 0)
}
