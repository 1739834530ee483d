//! Sorts a session's pipes and sockets into those that lead to itself, which the copy renews, and
//! those that lead outside, which it closes.
//!
//! The copy must let go of both kinds at once. Otherwise a script that closes its end would not end
//! the stream for the other side.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use toolcell_protocol::copy::{RENEWED_SOCKET_LIMIT, ToCopy};

use super::descriptor;
use crate::linux::descriptors::despite_shortage;
use crate::linux::{Pid, procfs};

/// The most descriptors of descendants that are looked at.
const MOST_INSPECTED: usize = 100_000;

/// The descriptors of each pipe and socket, by its inode.
#[derive(Default)]
pub struct Streams {
    /// A pipe's readers, and its writers.
    pipes: BTreeMap<u64, [Vec<RawFd>; 2]>,
    sockets: BTreeMap<u64, Vec<RawFd>>,
}

impl Streams {
    pub fn add_pipe(&mut self, inode: u64, number: RawFd, is_writer: bool) {
        self.pipes.entry(inode).or_default()[usize::from(is_writer)].push(number);
    }

    pub fn add_socket(&mut self, inode: u64, number: RawFd) {
        self.sockets.entry(inode).or_default().push(number);
    }

    /// Adds the renewals to `steps`, and returns the descriptors to close, each with a name.
    pub fn plan(self, original: Pid, steps: &mut Vec<ToCopy>) -> Vec<(RawFd, String)> {
        let mut closed = Vec::new();
        let duplicates = |numbers: &[RawFd]| {
            Vec::from_iter(
                numbers.iter().skip(1).map(|&to| ToCopy::Duplicate { from: numbers[0], to }),
            )
        };
        let held =
            if self.pipes.is_empty() { HashMap::new() } else { pipes_of_descendants(original) };
        for (inode, [readers, writers]) in self.pipes {
            let lacks_one_end = readers.is_empty() != writers.is_empty();
            if let Some(&holder) = held.get(&(inode, writers.is_empty())).filter(|_| lacks_one_end)
            {
                let name = format!(
                    "pipe to {}",
                    procfs::stat(holder).map(|it| it.name).unwrap_or_default()
                );
                closed.extend([readers, writers].concat().into_iter().map(|it| (it, name.clone())));
            } else if let Some(&reader) = readers.first() {
                steps.push(ToCopy::RenewPipe { reader, writer: writers.first().copied() });
                steps.extend([duplicates(&readers), duplicates(&writers)].concat());
            }
            // With no reader, it is the session's output or it is broken. Neither has any state.
        }

        let peers = BTreeMap::from_iter(
            self.sockets.keys().filter_map(|&inode| Some((inode, renewable_peer(inode).ok()??))),
        );
        for (inode, numbers) in &self.sockets {
            match peers.get(inode).filter(|peer| peers.get(peer) == Some(inode)) {
                Some(peer) if inode < peer => {
                    let others = &self.sockets[peer];
                    steps.push(ToCopy::RenewSocketPair([numbers[0], others[0]]));
                    steps.extend([duplicates(numbers), duplicates(others)].concat());
                }
                Some(_) => {}
                None => closed
                    .extend(numbers.iter().map(|&it| (it, format!("socket (descriptor {it})")))),
            }
        }
        closed
    }
}

/// A descendant that holds each end of a pipe, by the pipe's inode and whether it is the writing end.
fn pipes_of_descendants(original: Pid) -> HashMap<(u64, bool), Pid> {
    let links = |pid| {
        let numbers = procfs::numbered(pid, "fd").into_iter().flatten();
        numbers.map(move |number| (pid, descriptor::link(pid, number as RawFd)))
    };
    let pipe = |(pid, link): (Pid, String)| {
        let pipe = fs::metadata(&link).ok().filter(|file| file.file_type().is_fifo())?;
        // The link's own permissions are the descriptor's access mode.
        let is_writer = fs::symlink_metadata(link).ok()?.mode() & libc::S_IWUSR != 0;
        Some(((pipe.ino(), is_writer), pid))
    };
    procfs::tree(original).skip(1).flat_map(links).take(MOST_INSPECTED).filter_map(pipe).collect()
}

/// The inode of a Unix socket's peer, if a new socket could stand in for it. Only the kernel's
/// `sock_diag` interface knows the peer. It answers with an error for any other kind of socket.
fn renewable_peer(inode: u64) -> io::Result<Option<u64>> {
    const SOCK_DIAG_BY_FAMILY: u32 = 20;
    const SHOW_PEER_AND_QUEUES: u32 = 0x04 | 0x10;
    const PEER: u32 = 2;
    const QUEUES: u32 = 4;
    const SHUTDOWN: u32 = 6;
    // `nlmsghdr` and `unix_diag_req`, as the words of a little-endian machine.
    let kind = SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16;
    let request =
        [40, kind, 0, 0, libc::AF_UNIX as u32, !0, inode as u32, SHOW_PEER_AND_QUEUES, !0, !0];
    let answer = despite_shortage(|| {
        let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
        let socket =
            rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
        rustix::net::send(
            &socket,
            request.map(u32::to_le_bytes).as_flattened(),
            SendFlags::empty(),
        )?;
        let mut answer = [0; 128];
        let (length, _) = rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
        Ok(Vec::from_iter(
            answer[..length].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)),
        ))
    })?;
    // `nlmsghdr` and `unix_diag_msg` are followed by attributes, each headed by its length and kind.
    let [_, SOCK_DIAG_BY_FAMILY, _, _, types, _, _, _, ref attributes @ ..] = answer[..] else {
        return Ok(None);
    };
    let attribute = |wanted| {
        let mut rest = attributes;
        while *rest.first()? >> 16 != wanted {
            rest = rest.get((rest[0] as u16 as usize).div_ceil(4).max(1)..)?;
        }
        rest.get(1).copied()
    };
    // The bounds between waiting datagrams would be lost.
    let is_stream = types.to_le_bytes()[1] == libc::SOCK_STREAM as u8;
    let most_unread = if is_stream { RENEWED_SOCKET_LIMIT as u32 } else { 0 };
    let is_renewable = attribute(QUEUES).is_some_and(|unread| unread <= most_unread)
        && attribute(SHUTDOWN).is_some_and(|shutdown| shutdown as u8 == 0);
    Ok(attribute(PEER).filter(|_| is_renewable).map(u64::from))
}
