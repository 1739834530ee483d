//! The two folders of one runner: its workspace and its scratch folder.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::{Folder, Hold, Workspace};

/// The age at which a temporary folder's times are refreshed. Cleaners of temporary files remove
/// what is days old, so this is ample.
const TOUCH_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Home {
    pub workspace: Workspace,
    /// The folder that scripts get as `HOME` and `TMPDIR`.
    scratch: Workspace,
}

/// The device and inode of each folder. The sandbox grants inodes, so an interpreter cannot use a
/// folder that was made again under the same name.
pub type Identity = [(u64, u64); 2];

impl Home {
    pub fn new(root: &Arc<Folder>, workspace: Workspace) -> io::Result<Self> {
        Ok(Self { workspace, scratch: root.inner("scratch-")?.into() })
    }

    pub fn folders(&self) -> [&Path; 2] {
        [self.workspace.path(), self.scratch.path()]
    }

    /// Makes either folder again if something outside has removed it.
    pub fn restore(&self) -> io::Result<()> {
        self.workspace.restore().and_then(|()| self.scratch.restore())
    }

    /// Returns the folders' identity, or `None` if one is gone. It also refreshes the times of
    /// temporary folders, so that a cleaner does not take them for unused.
    pub fn identify(&self) -> Option<Identity> {
        Some([identify(&self.workspace)?, identify(&self.scratch)?])
    }
}

fn identify(folder: &Workspace) -> Option<(u64, u64)> {
    let found = rustix::fs::lstat(folder.path()).ok()?;
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(found.st_mtime.max(0) as u64);
    if !matches!(folder.hold, Hold::Named) && changed.elapsed().is_ok_and(|age| age > TOUCH_AFTER) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        rustix::fs::utimensat(CWD, folder.path(), &times, AtFlags::SYMLINK_NOFOLLOW).ok();
    }
    Some((found.st_dev, found.st_ino))
}
