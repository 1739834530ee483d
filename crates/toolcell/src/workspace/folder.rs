//! Temporary folders: made privately, kept from cleaners of old files, and removed at the end.
//!
//! The host holds a lock on its root folder while it lives. The lock tells other runtimes not to
//! remove the folder as abandoned, and systemd's cleaner also skips a locked folder.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{CWD, FlockOperation};
use toolcell_protocol::folders::{entries, is_own, kept_prefix, remove, remove_abandoned};

use crate::linux::files::open_folder;

const ROOT_PREFIX: &str = "toolcell-";
/// The name of a file that is made in a root folder once the folder is locked. A folder without
/// this file is never removed as abandoned, whatever its name.
const MARKER: &str = "toolcell-runtime";

#[derive(Debug)]
pub struct Folder {
    pub path: PathBuf,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    /// A runtime's top folder. It holds the folder's lock, if the file system has locks.
    Root(Mutex<Option<OwnedFd>>),
    /// A folder inside the given root, which it keeps from being removed.
    Inner(Arc<Folder>),
    /// A folder beside the root, which is removed only if it is empty.
    Kept,
}

fn private_folder(prefix: &str, within: &Path) -> io::Result<PathBuf> {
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

    /// Makes the folder again if a cleaner of temporary files has removed it.
    pub fn restore(&self) -> io::Result<()> {
        if let Kind::Inner(root) = &self.kind {
            root.restore()?;
        }
        if is_own(&self.path) {
            return Ok(());
        }
        // The folder's name is no longer secret, so another user may have created that path. An
        // existing folder is accepted only if it is this user's own.
        let made = DirBuilder::new().mode(0o700).create(&self.path);
        made.or_else(|error| if is_own(&self.path) { Ok(()) } else { Err(error) })?;
        if let Kind::Root(lock) = &self.kind {
            *lock.lock() = lock_and_mark(&self.path);
        }
        Ok(())
    }

    /// Removes the root folders that this user's killed hosts have left beside this one.
    pub fn sweep_siblings(&self) -> io::Result<()> {
        let within = parent(&self.path);
        let is_named = |name: &PathBuf| name.to_string_lossy().starts_with(ROOT_PREFIX);
        for name in entries(&open_folder(CWD, within)?)?.filter(is_named) {
            let root = within.join(name);
            if is_own(&root)
                && root.join(MARKER).exists()
                && let Some(_lock) = lock(&root)
            {
                warn_of_failure(&root, remove_abandoned(&root));
            }
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !is_own(&self.path) {
            return;
        }
        if let Kind::Root(_) = self.kind {
            fs::remove_file(self.path.join(MARKER)).ok();
        }
        // `remove_dir` is tried first because it needs no descriptor, and the host may have none
        // left.
        if fs::remove_dir(&self.path).is_err() && !matches!(self.kind, Kind::Kept) {
            warn_of_failure(&self.path, remove(&self.path));
        }
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn lock(root: &Path) -> Option<OwnedFd> {
    let opened = open_folder(CWD, root).ok()?;
    rustix::fs::flock(&opened, FlockOperation::NonBlockingLockExclusive).ok().map(|()| opened)
}

/// Locks a root and makes its marker file. A root that cannot be locked gets no marker, because
/// other runtimes could then remove it as abandoned while it is in use.
fn lock_and_mark(root: &Path) -> Option<OwnedFd> {
    lock(root).inspect(|_| drop(File::create(root.join(MARKER))))
}

fn warn_of_failure(path: &Path, removed: io::Result<()>) {
    if let Err(error) = removed {
        tracing::warn!(path = %path.display(), %error, "a temporary folder could not be removed");
    }
}
