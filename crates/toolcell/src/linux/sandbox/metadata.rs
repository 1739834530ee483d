//! Changes a file's mode, owner, times or length on behalf of a script.
//!
//! The file is opened first. Then that open file is checked and changed, so no rename or link can
//! come between the two.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid};
use rustix::io::{Errno, Result};
use rustix::process::{getegid, geteuid};
use toolcell_protocol::folders::descriptor_path;

use crate::linux::Pid;

pub struct Scope {
    pub writable: Vec<PathBuf>,
    pub file_limit: u64,
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    Times(Timestamps),
    Length(u64),
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::FAULT)
}

/// Carries out a system call for `thread`. `still_waits` tells whether the thread is still blocked
/// in the call, which proves that its id has not been reused by another process.
pub fn change(
    thread: Pid,
    call: c_long,
    arguments: [u64; 6],
    scope: &Scope,
    still_waits: impl Fn() -> bool,
) -> Result<()> {
    let caller = Caller(thread);
    let [a, b, c, d, e, _] = arguments;
    let (file, change) = match call {
        libc::SYS_fchmod => (caller.descriptor(a as i32), Change::Mode(b)),
        libc::SYS_fchmodat => (caller.open(a as i32, b, 0), Change::Mode(c)),
        libc::SYS_fchown => (caller.descriptor(a as i32), Change::Owner(b, c)),
        libc::SYS_fchownat => (caller.open(a as i32, b, e as i32), Change::Owner(c, d)),
        libc::SYS_utimensat if b == 0 => {
            (caller.descriptor(a as i32), Change::Times(caller.times(c)?))
        }
        libc::SYS_utimensat => {
            (caller.open(a as i32, b, d as i32), Change::Times(caller.times(c)?))
        }
        libc::SYS_truncate => (caller.open(AT_FDCWD, a, 0), Change::Length(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (caller.open(AT_FDCWD, a, 0), Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (caller.open(AT_FDCWD, a, 0), Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (caller.open(AT_FDCWD, a, AT_SYMLINK_NOFOLLOW), Change::Owner(b, c)),
        _ => return Err(Errno::PERM),
    };
    let file = file?;
    let path = fs::read_link(descriptor_path(&file)).map_err(errno)?;
    if !still_waits() || !scope.writable.iter().any(|folder| path.starts_with(folder)) {
        return Err(Errno::ACCESS);
    }
    apply(&file, change, scope)
}

/// Makes the change. The host may be root, so this refuses what only root's capabilities would
/// allow, such as changing another user's file.
fn apply(file: &OwnedFd, change: Change, scope: &Scope) -> Result<()> {
    let stat = rustix::fs::fstat(file)?;
    let kind = FileType::from_raw_mode(stat.st_mode);
    let is_root = geteuid().is_root();
    if is_root && stat.st_uid != 0 {
        return Err(Errno::PERM);
    }
    match change {
        Change::Mode(_) if kind.is_symlink() => Err(Errno::OPNOTSUPP),
        Change::Mode(mode) => {
            let without_set_id = mode as u32 & if kind.is_dir() { 0o3777 } else { 0o1777 };
            rustix::fs::chmod(descriptor_path(file), Mode::from(without_set_id))
        }
        Change::Owner(user, group) => {
            let given = |id: u64| Some(id as u32).filter(|id| *id != u32::MAX);
            let (user, group) = (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
            if is_root
                && (user.is_some_and(|user| !user.is_root())
                    || group.is_some_and(|group| group != getegid()))
            {
                return Err(Errno::PERM);
            }
            rustix::fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)
        }
        Change::Times(times) => rustix::fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH),
        Change::Length(length) if !kind.is_file() || (length as i64) < 0 => Err(Errno::INVAL),
        Change::Length(length) if length > scope.file_limit => Err(Errno::FBIG),
        Change::Length(length) => {
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            rustix::fs::ftruncate(
                rustix::fs::open(descriptor_path(file), flags, Mode::empty())?,
                length,
            )
        }
    }
}

/// The thread that made the call.
struct Caller(Pid);

impl Caller {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        let memory = File::open(format!("/proc/{}/mem", self.0)).map_err(errno)?;
        memory.read_at(buffer, address).map_err(|_| Errno::FAULT)
    }

    fn times(&self, address: u64) -> Result<Timestamps> {
        let mut words = [[0; 8]; 4];
        let [a, b, c, d] = match address {
            0 => [0, libc::UTIME_NOW, 0, libc::UTIME_NOW],
            _ if self.read(address, words.as_flattened_mut())? == 32 => {
                words.map(i64::from_ne_bytes)
            }
            _ => return Err(Errno::FAULT),
        };
        Ok(Timestamps {
            last_access: Timespec { tv_sec: a, tv_nsec: b },
            last_modification: Timespec { tv_sec: c, tv_nsec: d },
        })
    }

    fn descriptor(&self, descriptor: i32) -> Result<OwnedFd> {
        let link = match descriptor {
            AT_FDCWD => format!("/proc/{}/cwd", self.0),
            _ => format!("/proc/{}/fd/{descriptor}", self.0),
        };
        rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(|_| Errno::BADF)
    }

    /// Finds the file as the caller's own lookup would.
    fn open(&self, folder: i32, address: u64, flags: i32) -> Result<OwnedFd> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let read = self.read(address, &mut buffer)?;
        let length = buffer[..read].iter().position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?;
        let path = Path::new(OsStr::from_bytes(&buffer[..length]));
        if length == 0 && flags & AT_EMPTY_PATH != 0 {
            return self.descriptor(folder);
        }
        // For a chmod that does not follow links, the C library passes `/proc/self/fd/N`. That
        // means the caller's descriptor, but opening the path here would find the host's.
        if let Some(descriptor) =
            path.to_str().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok())
        {
            return self.descriptor(descriptor);
        }
        let mut open = OFlags::PATH | OFlags::CLOEXEC;
        open.set(OFlags::NOFOLLOW, flags & AT_SYMLINK_NOFOLLOW != 0);
        let folder = self.descriptor(if path.is_absolute() { AT_FDCWD } else { folder })?;
        rustix::fs::openat2(folder, path, open, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
    }
}
