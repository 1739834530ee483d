//! What `/proc` tells of a process's open descriptors.

use std::fs::{self, Metadata};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use toolcell_protocol::copy::{Lock, LockKind, ToCopy};
use toolcell_protocol::descriptors::is_reserved;

use crate::linux::{Pid, procfs};

pub struct Descriptor {
    pub number: RawFd,
    /// A file's path, or a name such as `pipe:[123]`.
    pub path: PathBuf,
    pub metadata: Metadata,
}

/// The contents of a descriptor's `fdinfo` file.
pub struct Info(String);

pub fn link(pid: Pid, number: RawFd) -> String {
    format!("/proc/{pid}/fd/{number}")
}

/// The process's descriptors, but for the guest's own.
pub fn numbers(pid: Pid) -> io::Result<Vec<RawFd>> {
    let numbers = procfs::numbered(pid, "fd")?.into_iter().map(|number| number as RawFd);
    Ok(numbers.filter(|number| !is_reserved(*number)).collect())
}

impl Descriptor {
    pub fn of(pid: Pid, number: RawFd) -> io::Result<Self> {
        let link = link(pid, number);
        Ok(Self { number, path: fs::read_link(&link)?, metadata: fs::metadata(&link)? })
    }

    pub fn is_stateless(&self, info: &Info) -> bool {
        // Major 1 is /dev/null, /dev/urandom and the like.
        let is_device = self.metadata.file_type().is_char_device();
        (is_device && rustix::fs::major(self.metadata.rdev()) == 1)
            || info.flags() & libc::O_PATH != 0
    }
}

impl Info {
    pub fn of(pid: Pid, number: RawFd) -> io::Result<Self> {
        procfs::read(pid, format_args!("fdinfo/{number}")).map(Self)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn number(&self, key: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(procfs::field(&self.0, key)?, radix).ok()
    }

    pub fn flags(&self) -> i32 {
        self.number("flags", 8).unwrap_or(0) as i32
    }

    /// The words of each line that begins with `key`.
    fn lines(&self, key: &str) -> impl Iterator<Item = Vec<&str>> {
        let lines = self.0.lines().filter_map(move |line| line.strip_prefix(key));
        lines.map(|line| line.split_whitespace().collect())
    }

    pub fn locks(&self) -> Vec<Lock> {
        let parse = |words: Vec<&str>| {
            let [_, kind, _, mode, _, _, start, last] = words[..] else { return None };
            let kind = match kind {
                "POSIX" => LockKind::Posix,
                "OFDLCK" => LockKind::OpenFile,
                "FLOCK" => LockKind::Flock,
                _ => return None,
            };
            let start = start.parse().ok()?;
            let length = last.parse().map_or(0, |last: i64| last - start + 1);
            Some(Lock { kind, is_exclusive: mode == "WRITE", start, length })
        };
        self.lines("lock:").filter_map(parse).collect()
    }

    /// The entries of an epoll instance.
    pub fn watches(&self, epoll: RawFd) -> impl Iterator<Item = ToCopy> {
        self.lines("tfd:").filter_map(move |words| {
            let [descriptor, _, events, _, data, ..] = words[..] else { return None };
            Some(ToCopy::Watch {
                epoll,
                descriptor: descriptor.parse().ok()?,
                events: u32::from_str_radix(events, 16).ok()?,
                data: u64::from_str_radix(data, 16).ok()?,
            })
        })
    }
}
