//! Opens paths without following links, and makes in-memory files, with calls that only Linux has.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{MemfdFlags, Mode, OFlags, ResolveFlags};

/// Opens a path, and fails if any of its components is a symbolic link.
pub fn open_exactly(
    from: impl AsFd,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(from, path, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)?)
}

/// Opens a folder for listing, and fails if any component of the path is a symbolic link.
pub fn open_folder(from: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    open_exactly(from, path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())
}

/// Makes an anonymous in-memory file with these contents.
pub fn in_memory(name: &str, contents: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file.into())
}
