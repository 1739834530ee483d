//! The descriptor table. A script can close or replace any descriptor, so the guest's own are plain
//! numbers, and each use can fail.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use toolcell_protocol::descriptors::{CHANNEL, STANDARD_STREAMS, is_reserved};

use super::check;

/// Makes `target` a duplicate that child programs do not inherit.
pub fn replace(target: RawFd, with: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: no Rust value owns the guest's fixed descriptors.
    check(unsafe { libc::dup3(with.as_raw_fd(), target, libc::O_CLOEXEC) }).map(drop)
}

pub fn duplicate(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0))?)) }
}

/// For a new template, whose standard input is the channel. Both output streams go to its standard
/// error, and all else that the host left inheritable is closed.
pub fn set_up() -> io::Result<()> {
    let [input, output, error] = STANDARD_STREAMS;
    for descriptor in open_descriptors().filter(|descriptor| *descriptor > 2) {
        // SAFETY: no Rust value owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    replace(CHANNEL, &0)?;
    replace(input, &File::open("/dev/null")?)?;
    replace(output, &2)?;
    replace(error, &2)?;
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: it allocates its own buffer. Each line then keeps its place among Python's.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
    restore_standard_streams()
}

pub fn restore_standard_streams() -> io::Result<()> {
    for (stream, kept) in (0..).zip(STANDARD_STREAMS) {
        // SAFETY: no Rust value owns a standard stream, and the request reads one integer.
        unsafe {
            check(libc::dup2(kept, stream))?;
            check(libc::ioctl(stream, libc::FIONBIO, &0))?;
        }
    }
    Ok(())
}

/// Flushes what C code has printed or written through `stdio`.
pub fn flush_c_streams() {
    // SAFETY: a null stands for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// The descriptor and inode of each file that a script has open for writing. Pipes and sockets are
/// left out, as flushing them could wait for ever.
pub fn written_files() -> Vec<(RawFd, u64)> {
    let written = |descriptor| {
        let status = status(descriptor)?;
        let is_file = matches!(status.st_mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFCHR);
        // SAFETY: it takes only integers.
        let mode = || unsafe { libc::fcntl(descriptor, libc::F_GETFL) } & libc::O_ACCMODE;
        (is_file && mode() != libc::O_RDONLY).then_some((descriptor, status.st_ino))
    };
    open_descriptors().filter(|descriptor| !is_reserved(*descriptor)).filter_map(written).collect()
}

/// Whether any is open beside the reserved ones and these sockets. The type is checked because a
/// script may have closed one, and opened a file under the same number.
pub fn has_foreign(own_sockets: &[RawFd]) -> bool {
    let is_socket = |descriptor| {
        status(descriptor).is_some_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFSOCK)
    };
    !open_descriptors().all(|it| is_reserved(it) || (own_sockets.contains(&it) && is_socket(it)))
}

fn status(descriptor: RawFd) -> Option<libc::stat> {
    // SAFETY: the structure is all integers, and `fstat` writes only that.
    unsafe {
        let mut status = std::mem::zeroed();
        check(libc::fstat(descriptor, &mut status)).ok().map(|_| status)
    }
}

/// The sandbox does not let a process list /proc/self/fd, so this polls the whole table.
fn open_descriptors() -> impl Iterator<Item = RawFd> {
    // It is the usual size of the table. `poll` fails for more than the limit on open files.
    const BATCH: RawFd = 256;
    (0..table_size()).step_by(BATCH as usize).flat_map(|first| {
        let mut batch: [_; BATCH as usize] = std::array::from_fn(|place| libc::pollfd {
            fd: first + place as RawFd,
            events: 0,
            revents: 0,
        });
        // SAFETY: it writes only within the batch. If it fails, all count as open, which is safe.
        unsafe { libc::poll(batch.as_mut_ptr(), BATCH as _, 0) };
        batch.into_iter().filter(|polled| polled.revents != libc::POLLNVAL).map(|polled| polled.fd)
    })
}

/// `select` ignores a descriptor past the end of the kernel's table, and leaves its bit set. For one
/// within the table it fails, counts it, or clears its bit.
fn table_size() -> RawFd {
    let is_past_the_end = |descriptor: &RawFd| {
        let mut set = vec![0u64; *descriptor as usize / 64 + 1];
        let last = set.len() - 1;
        set[last] = 1;
        let (none, mut no_wait) = (std::ptr::null_mut(), libc::timeval { tv_sec: 0, tv_usec: 0 });
        // SAFETY: the set has a bit for each descriptor up to this one.
        let ready = unsafe {
            libc::select(descriptor + 1, none, none, set.as_mut_ptr().cast(), &mut no_wait)
        };
        ready == 0 && set[last] == 1
    };
    (8..=24).map(|power| 1 << power).find(is_past_the_end).unwrap_or(1 << 16)
}
