//! Decides which open files a copy may go on using, after the stopped script has had them.
//!
//! A library keeps state about a file in memory. If the file has changed since the copy was made, a
//! write could corrupt it, so the descriptor must be closed.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use toolcell_protocol::copy::{Lock, LockKind, ToCopy};

use super::descriptor::{self, Descriptor, Info};
use crate::linux::Pid;

/// How the files that belong to an SQLite or duckdb database are named after it.
pub const COMPANION_SUFFIXES: [&str; 4] = ["-journal", "-wal", "-shm", ".wal"];
/// In WAL mode, every SQLite connection locks this byte of the `-shm` file. A transaction also locks
/// bytes below it.
const SQLITE_CONNECTION_LOCK: i64 = 128;

/// A file's size and change time.
#[derive(Clone, Copy, PartialEq)]
struct Stamp(u64, (i64, i64));

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self(file.size(), (file.ctime(), file.ctime_nsec()))
    }

    /// Whether any later write gets another time. File times move in clock ticks, and on some file
    /// systems in steps of two seconds.
    fn is_past(self) -> bool {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        match self.1 {
            (seconds, 0) => seconds + 2 < now.tv_sec,
            time => time < (now.tv_sec, now.tv_nsec),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// A folder, or plain text that is only appended to. It stays whatever happens to it.
    Stateless,
    /// It is mapped for writing, and stays as long as its size does.
    Mapped,
    Other,
}

/// A file or a folder, as it was when the copy was made.
pub struct OpenFile {
    pub number: RawFd,
    pub path: PathBuf,
    usage: Usage,
    flags: i32,
    offset: u64,
    locks: Vec<Lock>,
    stamp: Stamp,
    /// Whether a write is sure to change the stamp.
    is_stamp_reliable: bool,
    /// duckdb commits to this file alone, and opens it only when it needs it.
    log_stamp: Option<Stamp>,
}

/// What the copy has found out for [`used`].
#[derive(Default)]
pub struct Findings {
    pub failed: HashSet<RawFd>,
    pub sqlite_files: HashSet<RawFd>,
}

impl OpenFile {
    /// `info` must be the original's, because only that lists its POSIX locks.
    pub fn new(
        Descriptor { number, path, metadata }: Descriptor,
        info: &Info,
        usage: Usage,
    ) -> Self {
        let mut file = Self {
            number,
            path,
            usage,
            flags: info.flags(),
            offset: info.number("pos", 10).unwrap_or(0),
            locks: info.locks(),
            stamp: Stamp::of(&metadata),
            is_stamp_reliable: false,
            log_stamp: None,
        };
        file.log_stamp = file.stamp_of_log();
        file
    }

    /// Whether the copy should close it until the takeover. While the copy has a file open, a script
    /// that closes it could neither execute it nor get rid of its `flock`. But if another descriptor
    /// is a duplicate, opening each again would give them offsets of their own. And SQLite's files
    /// would lose the flag that marks them.
    pub fn is_better_closed(&self, may_have_duplicate: bool) -> bool {
        !(may_have_duplicate || self.may_be_sqlite())
            || self.locks.iter().any(|lock| lock.kind != LockKind::Posix)
    }

    /// Waits for the clock's next tick, if the file was changed in this one.
    pub async fn settle(&mut self) {
        for _ in 0..12 {
            self.is_stamp_reliable = self.stamp.is_past();
            if self.is_stamp_reliable || self.usage != Usage::Other || self.stamp.1.1 == 0 {
                return;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// What puts back its offset and its locks, and finds out what [`used`] needs.
    pub fn repairs(&self) -> impl Iterator<Item = ToCopy> {
        let rewind =
            ToCopy::Rewind { descriptor: self.number, flags: self.flags, offset: self.offset };
        let locks = self.locks.iter().map(|lock| ToCopy::Lock(self.number, *lock));
        let check = self.may_be_sqlite().then_some(ToCopy::CheckSqlite(self.number));
        std::iter::once(rewind).chain(locks).chain(check)
    }

    fn stamp_of_log(&self) -> Option<Stamp> {
        let mut log = self.locks.first().map(|_| self.path.clone().into_os_string())?;
        log.push(".wal");
        fs::symlink_metadata(log).ok().map(|log| Stamp::of(&log))
    }

    /// Whether it has been kept only because it seemed to be an idle SQLite connection's.
    pub fn is_changed_database(&self, copy: Pid) -> bool {
        let now = fs::metadata(descriptor::link(copy, self.number));
        self.suffix().is_empty() && !now.is_ok_and(|now| self.is_intact(&now))
    }

    /// SQLite opens its files with these flags, and Python's `open` does not.
    fn may_be_sqlite(&self) -> bool {
        self.flags & libc::O_NOFOLLOW != 0 && self.flags & libc::O_ACCMODE != libc::O_WRONLY
    }

    /// The path of the database that it may be a part of.
    fn database(&self) -> Option<&[u8]> {
        let path = self.path.as_os_str().as_bytes();
        let stem =
            COMPANION_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes()));
        let is_locked = self.locks.iter().any(|lock| lock.kind == LockKind::Posix);
        (self.usage == Usage::Other && (is_locked || self.may_be_sqlite()))
            .then(|| stem.unwrap_or(path))
    }

    /// The last part of its name, if it is a companion of a database.
    fn suffix(&self) -> &[u8] {
        self.database().map_or(&[], |database| &self.path.as_os_str().as_bytes()[database.len()..])
    }

    fn is_intact(&self, now: &Metadata) -> bool {
        match self.usage {
            Usage::Stateless => true,
            Usage::Mapped => now.size() == self.stamp.0,
            Usage::Other => {
                self.is_stamp_reliable
                    && (Stamp::of(now), self.stamp_of_log()) == (self.stamp, self.log_stamp)
            }
        }
    }
}

/// Whether these files were those of SQLite connections with no transaction or unfinished query, as
/// their locks tell. Such a connection notices by itself what has changed.
///
/// A script that opens and closes the file drops those locks, so the guest checks once more.
fn are_idle_sqlite(parts: &[&OpenFile], findings: &Findings) -> bool {
    let is_in_wal_mode = parts.iter().any(|part| part.suffix() == b"-shm");
    let is_idle = |part: &&OpenFile| match part.suffix() {
        b"" => {
            findings.sqlite_files.contains(&part.number)
                && part.locks.iter().all(|lock| is_in_wal_mode && !lock.is_exclusive)
        }
        b"-shm" => matches!(part.locks[..], [Lock { start: SQLITE_CONNECTION_LOCK, .. }]),
        suffix => suffix == b"-wal",
    };
    parts.iter().any(|part| part.suffix().is_empty()) && parts.iter().all(is_idle)
}

/// The descriptors that the `copy` must close. The files of a database stay or go together.
pub fn used(files: &[OpenFile], copy: Pid, findings: &Findings) -> HashSet<RawFd> {
    let now = |file: &OpenFile| {
        let now = fs::metadata(descriptor::link(copy, file.number));
        now.ok().filter(|_| !findings.failed.contains(&file.number))
    };
    let mut groups = std::collections::HashMap::<_, Vec<_>>::new();
    for file in files {
        groups.entry(file.database().ok_or(file.number)).or_default().push(file);
    }
    groups.retain(|_, parts| {
        let are_intact = parts.iter().all(|part| now(part).is_some_and(|now| part.is_intact(&now)));
        // A commit to a file that has been deleted would be lost.
        let are_linked = || parts.iter().all(|part| now(part).is_some_and(|now| now.nlink() > 0));
        !(are_intact || (are_idle_sqlite(parts, findings) && are_linked()))
    });
    groups.into_values().flatten().map(|file| file.number).collect()
}
