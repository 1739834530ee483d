//! Reads and writes the channel's socket.
//!
//! An event loop such as uvloop makes the socket non-blocking, so waiting never relies on its mode.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use bytes::BytesMut;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use toolcell_protocol::descriptors::CHANNEL;

use super::check;

pub fn channel() -> BorrowedFd<'static> {
    // SAFETY: if a script has closed it, calls fail with EBADF, which all callers handle.
    unsafe { BorrowedFd::borrow_raw(CHANNEL) }
}

/// Waits until any of these is ready, and returns which are.
pub fn wait<const N: usize>(
    descriptors: [BorrowedFd; N],
    until: PollFlags,
) -> io::Result<[bool; N]> {
    let mut polled = descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, until));
    rustix::event::poll(&mut polled, None)?;
    Ok(polled.map(|polled| !polled.revents().is_empty()))
}

/// Writes all, whatever signals come: half a frame would cost the session.
pub fn send(
    socket: BorrowedFd,
    mut bytes: &[u8],
    mut descriptor: Option<BorrowedFd>,
) -> io::Result<()> {
    while !bytes.is_empty() {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, rights) = (SendAncillaryBuffer::new(&mut space), descriptor);
        if rights.is_some() {
            control.push(SendAncillaryMessage::ScmRights(rights.as_slice()));
        }
        match rustix::net::sendmsg(
            socket,
            &[IoSlice::new(bytes)],
            &mut control,
            SendFlags::NOSIGNAL,
        ) {
            Ok(sent) => (bytes, descriptor) = (&bytes[sent..], None),
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(wait([socket], PollFlags::OUT)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Reads once into the spare capacity of `bytes`, and returns how much. It fails with `WouldBlock`
/// if nothing is there and it is not to wait, and with `UnexpectedEof` once the host is gone.
pub fn receive(
    bytes: &mut BytesMut,
    descriptors: &mut VecDeque<OwnedFd>,
    waits: bool,
) -> io::Result<usize> {
    let room = bytes.spare_capacity_mut();
    let mut buffer = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
    let mut control = [0u64; 8];
    let flags = libc::MSG_CMSG_CLOEXEC | if waits { 0 } else { libc::MSG_DONTWAIT };
    // rustix reads only into initialized memory, and clearing a large result's would double its cost.
    // SAFETY: the kernel writes within the two buffers and says how far. Each descriptor is new.
    let read = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&mut buffer, 1);
        (message.msg_control, message.msg_controllen) =
            (control.as_mut_ptr().cast(), size_of_val(&control));
        let read = check(libc::recvmsg(CHANNEL, &mut message, flags))? as usize;
        bytes.set_len(bytes.len() + read);
        if let Some(rights) = libc::CMSG_FIRSTHDR(&message).as_ref() {
            let count = (rights.cmsg_len - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
            let first = libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message)).cast::<RawFd>();
            descriptors.extend((0..count).map(|place| OwnedFd::from_raw_fd(*first.add(place))));
        }
        read
    };
    if read == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(read) }
}
