//! The host's file descriptors, which can run out.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};
use toolcell_protocol::descriptors::LEAST_LIMIT;

use crate::cause::StartFailure;

/// How many descriptors a reservation must leave free. Running sessions need some for each script,
/// and the host needs its own.
const MARGIN: u64 = 40;

/// The sum of all reservations. Runtimes share it, as they share the descriptors.
static RESERVED: AtomicU64 = AtomicU64::new(0);

/// A claim on descriptors that are about to be opened. Counting only open ones would let a burst of
/// new sessions all pass the check, and then all fail.
pub struct Reservation(u64);

impl Reservation {
    pub fn new(count: u64) -> Result<Self, StartFailure> {
        let reserved = RESERVED.fetch_add(count, Relaxed) + count;
        let reservation = Self(count);
        if limit() >= LEAST_LIMIT && are_free(reserved + MARGIN) {
            return Ok(reservation);
        }
        Err(StartFailure::DescriptorShortage)
    }

    /// Releases all but this many.
    pub fn keep(&mut self, count: u64) {
        RESERVED.fetch_sub(self.0.saturating_sub(count), Relaxed);
        self.0 = self.0.min(count);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.keep(0);
    }
}

fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(i32::MAX as u64)
}

/// Whether `wanted` descriptor numbers are unused. The search goes down from the limit and so ends
/// early, because the kernel hands out low numbers first.
fn are_free(wanted: u64) -> bool {
    // SAFETY: this only reads a descriptor's flags, and fails if the number is free.
    let is_free = |number: &i32| unsafe { libc::fcntl(*number, libc::F_GETFD) } < 0;
    (0..limit() as i32).rev().filter(is_free).take(wanted as usize).count() as u64 == wanted
}

/// Gives the calling thread a descriptor table of its own: a copy of the descriptors below `end`.
///
/// The thread must then never use, or drop, a descriptor that another thread opened later. All its
/// signals are blocked, because a signal handler of the host could write to a descriptor by its
/// number, which may mean another file in this table.
pub fn unshare_table(end: u32) -> io::Result<()> {
    // SAFETY: `sigfillset` initializes the set, and the mask is this thread's own. `close_range`
    // closes descriptors only in the new table, where nothing owns them.
    let unshared = unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
        libc::syscall(libc::SYS_close_range, end, u32::MAX, libc::CLOSE_RANGE_UNSHARE)
    };
    if unshared < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Runs `work`, which must close every descriptor that it opens, even if the host has none left.
/// Limits must still be measured and processes killed during such a shortage.
///
/// The limit on open files applies to each descriptor table, so after EMFILE the work is tried
/// again on a thread with an empty table.
pub fn despite_shortage<T: Send>(work: impl Fn() -> io::Result<T> + Sync) -> io::Result<T> {
    match work() {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => std::thread::scope(|scope| {
            let with_own_table = || unshare_table(0).and_then(|()| work());
            let thread = std::thread::Builder::new().spawn_scoped(scope, with_own_table)?;
            thread.join().unwrap_or(Err(error))
        }),
        done => done,
    }
}
