//! Files that only Linux can open or make in this way.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{MemfdFlags, Mode, OFlags, ResolveFlags};

/// Opens a path that has no symbolic link in it.
pub fn open_exactly(
    from: impl AsFd,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(from, path, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)?)
}

/// Opens a folder for listing, by a path that has no symbolic link in it.
pub fn open_folder(from: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    open_exactly(from, path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())
}

/// A file with these contents that is on no disk.
pub fn in_memory(name: &str, contents: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file.into())
}
