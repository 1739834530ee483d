//! Changes the descriptors of a paused copy, as the host tells it to. It never allocates.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{FileType, FlockOperation, Mode, OFlags, SeekFrom, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, FdFlags, fcntl_getfd, ioctl_fionread};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, sockopt};
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe};
use toolcell_protocol::copy::{Lock, LockKind, RENEWED_SOCKET_LIMIT};

use super::check;

fn borrow(descriptor: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the host has seen it open, and no other thread runs that could close it.
    unsafe { BorrowedFd::borrow_raw(descriptor) }
}

/// Points `target` at something else. It stays as inheritable as it was.
pub fn duplicate(from: RawFd, target: RawFd) -> io::Result<()> {
    let closes_on_exec = fcntl_getfd(borrow(target))?.contains(FdFlags::CLOEXEC);
    let flags = if closes_on_exec { libc::O_CLOEXEC } else { 0 };
    // SAFETY: whatever owns the number goes on owning it.
    check(unsafe { libc::dup3(from, target, flags) }).map(drop)
}

/// Like `duplicate`, and `target` also keeps its blocking mode.
fn substitute(target: RawFd, new: impl AsFd) -> io::Result<()> {
    fcntl_setfl(&new, fcntl_getfl(borrow(target))?)?;
    duplicate(new.as_fd().as_raw_fd(), target)
}

pub fn renew_pipe(reader: RawFd, writer: Option<RawFd>) -> io::Result<()> {
    let (old, (new_reader, new_writer)) = (borrow(reader), pipe()?);
    // Past a user's quota of pipe buffers it fails, which matters only if the contents do not fit.
    fcntl_setpipe_size(&new_writer, fcntl_getpipe_size(old)?).ok();
    let unread = ioctl_fionread(old)? as usize;
    if unread > 0 && rustix::pipe::tee(old, &new_writer, unread, SpliceFlags::NONBLOCK)? < unread {
        return Err(Errno::NOSPC.into());
    }
    substitute(reader, new_reader)?;
    writer.map_or(Ok(()), |writer| substitute(writer, new_writer))
}

#[inline(never)] // Its buffer would otherwise cost every copy the faults of 16 pages of stack.
pub fn renew_socket_pair(ends: [RawFd; 2]) -> io::Result<()> {
    let kind = sockopt::socket_type(borrow(ends[0]))?;
    let new = rustix::net::socketpair(AddressFamily::UNIX, kind, SocketFlags::empty(), None)?;
    for (old, new_peer) in ends.map(borrow).into_iter().zip([&new.1, &new.0]) {
        if let unread @ 1.. = ioctl_fionread(old)? as usize {
            let mut bytes = [0; RENEWED_SOCKET_LIMIT];
            let (read, _) = rustix::net::recv(old, &mut bytes, RecvFlags::PEEK)?;
            if rustix::net::send(new_peer, &bytes[..read], SendFlags::DONTWAIT)? < unread {
                return Err(Errno::NOSPC.into());
            }
        }
    }
    substitute(ends[0], new.0).and_then(|()| substitute(ends[1], new.1))
}

pub fn renew_eventfd(descriptor: RawFd, count: u64, is_semaphore: bool) -> io::Result<()> {
    let new =
        eventfd(0, if is_semaphore { EventfdFlags::SEMAPHORE } else { EventfdFlags::empty() })?;
    rustix::io::write(&new, &count.to_ne_bytes())?;
    substitute(descriptor, new)
}

fn open_again(descriptor: RawFd, flags: OFlags) -> io::Result<OwnedFd> {
    let mut path = io::Cursor::new([0; 32]);
    write!(path, "/proc/self/fd/{descriptor}")?;
    Ok(rustix::fs::open(&path.get_ref()[..path.position() as usize], flags, Mode::empty())?)
}

/// Puts something in the descriptor's place that can be neither read nor written.
pub fn close(descriptor: RawFd) -> io::Result<()> {
    let stand_in = match FileType::from_raw_mode(rustix::fs::fstat(borrow(descriptor))?.st_mode) {
        // It still has the file's size. SQLite would take an empty journal as finished, and delete it.
        FileType::RegularFile | FileType::Directory => open_again(descriptor, OFlags::PATH)?,
        // It is never ready, as a server would retry its `accept` without pause.
        FileType::Socket if sockopt::socket_acceptconn(borrow(descriptor)) == Ok(true) => {
            eventfd(0, EventfdFlags::NONBLOCK)?
        }
        // A pipe without a reader is always ready, so whoever waits for it gets to the error.
        _ => pipe()?.1,
    };
    duplicate(stand_in.as_raw_fd(), descriptor)
}

pub fn rewind(descriptor: RawFd, flags: i32, offset: u64) -> io::Result<()> {
    if fcntl_getfl(borrow(descriptor))?.contains(OFlags::PATH) {
        let lasting = OFlags::RWMODE | OFlags::APPEND | OFlags::NONBLOCK | OFlags::SYNC;
        let flags = OFlags::from_bits_retain(flags as u32) & lasting;
        duplicate(open_again(descriptor, flags)?.as_raw_fd(), descriptor)?;
    }
    // The stopped script may have taken one. The call fails where a file system has none.
    rustix::fs::flock(borrow(descriptor), FlockOperation::Unlock).ok();
    Ok(rustix::fs::seek(borrow(descriptor), SeekFrom::Start(offset)).map(drop)?)
}

pub fn lock(descriptor: RawFd, Lock { kind, is_exclusive, start, length }: Lock) -> io::Result<()> {
    let (whole, part) =
        if is_exclusive { (libc::LOCK_EX, libc::F_WRLCK) } else { (libc::LOCK_SH, libc::F_RDLCK) };
    let range =
        libc::flock { l_type: part as _, l_whence: 0, l_start: start, l_len: length, l_pid: 0 };
    // SAFETY: they take integers, and read one structure.
    check(unsafe {
        match kind {
            LockKind::Flock => libc::flock(descriptor, whole | libc::LOCK_NB),
            LockKind::Posix => libc::fcntl(descriptor, libc::F_SETLK, &range),
            LockKind::OpenFile => libc::fcntl(descriptor, libc::F_OFD_SETLK, &range),
        }
    })
    .map(drop)
}

pub fn is_sqlite(descriptor: RawFd) -> bool {
    let mut head = [0; 16];
    rustix::io::pread(borrow(descriptor), &mut head, 0).is_ok() && head == *b"SQLite format 3\0"
}

/// The instance is the original's, whose entries went with its descriptors. An entry that cannot be
/// added was for a descriptor that had been closed already.
pub fn watch(epoll: RawFd, descriptor: RawFd, events: u32, data: u64) {
    let mut event = libc::epoll_event { events, u64: data };
    for operation in [libc::EPOLL_CTL_DEL, libc::EPOLL_CTL_ADD] {
        // SAFETY: it reads one structure.
        unsafe { libc::epoll_ctl(epoll, operation, descriptor, &mut event) };
    }
}
