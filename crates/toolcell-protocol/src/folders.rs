//! A runtime's temporary folders. The host makes and removes them, and the template removes them if
//! the host dies.
//!
//! A runtime has one root folder, which holds all others but the workspaces that may be kept: those
//! lie beside it. Scripts control the contents, so nothing here follows a link or recurses.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;

/// How the names of a root's kept workspaces begin.
pub fn kept_prefix(root: &Path) -> String {
    format!("{}-workspace-", root.file_name().unwrap_or_default().display())
}

/// Whether it is a folder of this user's, and no link. Once a cleaner has removed a folder, another
/// user can take its name.
pub fn is_own(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir() && found.uid() == user)
}

/// Removes the root of a host that has died, and those of its kept workspaces that are empty.
pub fn remove_abandoned(root: &Path) -> io::Result<()> {
    let (within, prefix) = (root.parent().unwrap_or(root), kept_prefix(root));
    for name in entries(&open_folder(CWD, within, OFlags::RDONLY)?)? {
        if name.as_os_str().as_bytes().starts_with(prefix.as_bytes()) {
            fs::remove_dir(within.join(name)).ok(); // It fails for one that has files.
        }
    }
    if is_own(root) { remove(root) } else { Ok(()) }
}

/// Removes a folder with all that is in it.
///
/// It moves each level up into the top folder, so depth costs neither stack nor descriptors.
pub fn remove(path: &Path) -> io::Result<()> {
    // A script may have taken the permissions away. The O_PATH descriptor rules out a link.
    let unlock = |from: &OwnedFd, name: &Path| {
        let folder = open_folder(from, name, OFlags::PATH)?;
        fs::set_permissions(descriptor_path(&folder), Permissions::from_mode(0o700))?;
        open_folder(folder, ".".as_ref(), OFlags::RDONLY)
    };
    let top = unlock(&open_folder(CWD, "/".as_ref(), OFlags::PATH)?, path)?;
    let mut moved = 0u64;
    while let names = Vec::from_iter(entries(&top)?)
        && !names.is_empty()
    {
        for name in names {
            match rustix::fs::unlinkat(&top, &name, AtFlags::empty()) {
                Ok(()) => continue,
                Err(Errno::ISDIR) => {}
                Err(error) => return Err(error.into()),
            }
            let folder = unlock(&top, &name)?;
            for inner in Vec::from_iter(entries(&folder)?) {
                if rustix::fs::unlinkat(&folder, &inner, AtFlags::empty()) == Err(Errno::ISDIR) {
                    unlock(&folder, &inner)?;
                    while rustix::fs::statat(&top, moved.to_string(), AtFlags::SYMLINK_NOFOLLOW)
                        .is_ok()
                    {
                        moved += 1;
                    }
                    rustix::fs::renameat(&folder, &inner, &top, moved.to_string())?;
                }
            }
            rustix::fs::unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
        }
    }
    fs::remove_dir(path)
}

/// Opens a folder, unless the last part of its path is a link.
fn open_folder(from: impl AsFd, path: &Path, access: OFlags) -> io::Result<OwnedFd> {
    let flags = access | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(from, path, flags, Mode::empty())?)
}

/// The names in a folder.
pub fn entries(folder: &OwnedFd) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
    let entries = Dir::read_from(folder)?.map_while(Result::ok);
    let names = entries.map(|entry| PathBuf::from(OsStr::from_bytes(entry.file_name().to_bytes())));
    Ok(names.filter(|name| !matches!(name.to_str(), Some("." | ".."))))
}

/// A path to exactly the file that a descriptor has open.
pub fn descriptor_path(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(descriptor))
}
