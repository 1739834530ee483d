//! The messages to and from a paused rollback copy. Once it has taken over, it is an interpreter.
//!
//! They are small and own no memory, because a paused copy must not allocate any.

// Each variant's comment describes its fields.
#![allow(missing_docs)]

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

use crate::Pid;

/// The most unread bytes that a socket may hold to be renewed.
pub const RENEWED_SOCKET_LIMIT: usize = 64 << 10;

/// The first five come right after the fork. They keep the copy from sharing state with its original.
/// If one fails, the copy exits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ToCopy {
    /// Replace a pipe with a new one that has the same contents.
    RenewPipe {
        reader: RawFd,
        writer: Option<RawFd>,
    },
    /// Replace a pair of Unix sockets in the same way.
    RenewSocketPair([RawFd; 2]),
    RenewEventFd {
        descriptor: RawFd,
        count: u64,
        is_semaphore: bool,
    },
    /// Point `to` at what `from` has become.
    Duplicate {
        from: RawFd,
        to: RawFd,
    },
    /// Keep the contents of shared memory, and put them back at `Resume`.
    SaveMemory {
        start: usize,
        length: usize,
        is_anonymous: bool,
    },

    /// Make every use of a descriptor fail, and keep its number taken. A file can be opened again.
    Close(RawFd),
    /// It is answered by `Confirmed`. The first one lets the original's threads go on.
    Confirm,

    /// Put back a file's offset, and drop any `flock`. If the file was closed, first open it again
    /// with these flags. It may be answered by `Failed`.
    Rewind {
        descriptor: RawFd,
        flags: i32,
        offset: u64,
    },
    /// It may be answered by `Failed`.
    Lock(RawFd, Lock),
    /// It is answered by `IsSqlite` if the file begins as an SQLite database does.
    CheckSqlite(RawFd),
    /// Add a descriptor to an epoll instance again.
    Watch {
        epoll: RawFd,
        descriptor: RawFd,
        events: u32,
        data: u64,
    },
    /// Take over. [`ToInterpreter::TookOver`](crate::ToInterpreter::TookOver) must follow at once.
    Resume,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub kind: LockKind,
    pub is_exclusive: bool,
    pub start: i64,
    /// 0 stands for the rest of the file.
    pub length: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LockKind {
    /// It belongs to the process, and a fork does not inherit it.
    Posix,
    /// These two belong to the open file, which a fork shares.
    OpenFile,
    Flock,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum FromCopy {
    /// Its first message.
    Paused(Paused),
    /// From the original, in place of `Paused`.
    ThreadsNotParked,
    Confirmed,
    Failed(RawFd),
    IsSqlite(RawFd),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Paused {
    pub pid: Pid,
    /// If the original has other threads, they are parked until the copy closes this descriptor.
    pub gate: Option<RawFd>,
    /// False if it has only the guest's own, which saves the host from listing them.
    pub has_descriptors: bool,
}
