//! Temporary folders: made privately, kept from cleaners of old files, and removed at the end.
//!
//! A runtime has one root folder, which holds all others but the workspaces that may be kept. The
//! host locks the root while it lives. That tells other runtimes not to sweep it, and systemd's
//! cleaner also passes over a locked folder.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::{descriptor_path, entries, open_exactly, open_folder};

const ROOT_PREFIX: &str = "toolcell-";
/// Follows a root's name in the names of its kept workspaces.
const KEPT_INFIX: &str = "-workspace-";
/// Made in a root once it is locked. A folder without it is never swept, whatever its name.
const MARKER: &str = "toolcell-runtime";

#[derive(Debug)]
pub struct Folder {
    pub path: PathBuf,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    /// With its lock, if the file system has locks.
    Root(Mutex<Option<OwnedFd>>),
    /// Within this root.
    Inner(Arc<Folder>),
    /// It is removed only if it is empty.
    Kept,
}

pub fn private_folder(prefix: &str, within: &Path) -> io::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).rand_bytes(10).permissions(Permissions::from_mode(0o700));
    Ok(builder.tempdir_in(within)?.keep())
}

impl Folder {
    /// A new root, with a name that cannot be guessed.
    pub fn root() -> io::Result<Arc<Self>> {
        let path = private_folder(ROOT_PREFIX, &std::env::temp_dir().canonicalize()?)?;
        Ok(Arc::new(Self { kind: Kind::Root(Mutex::new(lock_and_mark(&path))), path }))
    }

    /// A new folder in this root.
    pub fn inner(self: &Arc<Self>, prefix: &str) -> io::Result<Arc<Self>> {
        let path = private_folder(prefix, &self.path)?;
        Ok(Arc::new(Self { path, kind: Kind::Inner(self.clone()) }))
    }

    /// A new folder beside this root, which stays if it has files.
    pub fn kept_sibling(&self) -> io::Result<Arc<Self>> {
        let path = private_folder(&kept_prefix(&self.path), parent(&self.path))?;
        Ok(Arc::new(Self { path, kind: Kind::Kept }))
    }

    /// Makes it again if a cleaner of temporary files has removed it.
    pub fn restore(&self) -> io::Result<()> {
        if let Kind::Inner(root) = &self.kind {
            root.restore()?;
        }
        if is_own_folder(&self.path) {
            return Ok(());
        }
        // Its name is known by now, so another user may have taken it.
        let made = DirBuilder::new().mode(0o700).create(&self.path);
        made.or_else(|error| if is_own_folder(&self.path) { Ok(()) } else { Err(error) })?;
        if let Kind::Root(lock) = &self.kind {
            *lock.lock() = lock_and_mark(&self.path);
        }
        Ok(())
    }

    /// Removes what killed hosts of this user have left beside this root.
    pub fn sweep_siblings(&self) -> io::Result<()> {
        let within = parent(&self.path);
        let names = entries(&open_folder(CWD, within)?)?.filter_map(|name| {
            name.into_os_string().into_string().ok().filter(|name| name.starts_with(ROOT_PREFIX))
        });
        let names = Vec::from_iter(names);
        for root in names.iter().map(|name| within.join(name)) {
            if is_own_folder(&root)
                && root.join(MARKER).exists()
                && let Some(_lock) = lock(&root)
            {
                let prefix = kept_prefix(&root);
                for kept in names.iter().filter(|name| name.starts_with(&prefix)) {
                    fs::remove_dir(within.join(kept)).ok(); // It fails for one that has files.
                }
                remove_or_warn(&root);
            }
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !is_own_folder(&self.path) {
            return;
        }
        if let Kind::Root(_) = self.kind {
            fs::remove_file(self.path.join(MARKER)).ok();
        }
        // An empty folder goes without a descriptor, of which the host may have none left.
        if fs::remove_dir(&self.path).is_err() && !matches!(self.kind, Kind::Kept) {
            remove_or_warn(&self.path);
        }
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn kept_prefix(root: &Path) -> String {
    format!("{}{KEPT_INFIX}", root.file_name().unwrap_or_default().display())
}

fn is_own_folder(path: &Path) -> bool {
    fs::symlink_metadata(path)
        .is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw())
}

fn lock(root: &Path) -> Option<OwnedFd> {
    let opened = open_folder(CWD, root).ok()?;
    rustix::fs::flock(&opened, FlockOperation::NonBlockingLockExclusive).ok().map(|()| opened)
}

/// A root that cannot be locked stays unmarked, as it would be swept while it is in use.
fn lock_and_mark(root: &Path) -> Option<OwnedFd> {
    lock(root).inspect(|_| drop(File::create(root.join(MARKER))))
}

fn remove_or_warn(path: &Path) {
    if let Err(error) = remove(path) {
        tracing::warn!(path = %path.display(), %error, "a temporary folder could not be removed");
    }
}

/// Moves each level up into the top folder, so depth costs neither stack nor descriptors.
fn remove(path: &Path) -> io::Result<()> {
    // A script may have taken the permissions away. The O_PATH descriptor rules out a link.
    let unlock = |from: &OwnedFd, name: &Path| {
        let folder = open_exactly(from, name, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        fs::set_permissions(descriptor_path(&folder), Permissions::from_mode(0o700))?;
        open_folder(folder, ".".as_ref())
    };
    let top = unlock(&open_exactly(CWD, "/".as_ref(), OFlags::PATH, Mode::empty())?, path)?;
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
