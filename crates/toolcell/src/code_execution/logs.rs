//! The log files of an agent's scripts, of which only the newest are kept.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{FlockOperation, flock};

use crate::Workspace;

const FOLDER: &str = ".toolcell";
/// How many logs of scripts that have ended are kept, and how many full ones' worth of bytes.
const KEPT: usize = 100;
const KEPT_FULL: u64 = 2;
/// A script can fill the folder with files of its own.
const MOST_LISTED: usize = 10_000;

pub struct Logs {
    workspace: Workspace,
    log_limit: u64,
    /// The newest that this agent has made. Others may share its workspace.
    own: Mutex<VecDeque<PathBuf>>,
}

impl Logs {
    pub fn new(workspace: Workspace, log_limit: u64) -> Self {
        Self { workspace, log_limit, own: Mutex::default() }
    }

    pub fn create(&self, script: &str) -> io::Result<(PathBuf, File)> {
        self.remove_oldest();
        let (path, file) = self.workspace.create_new(format!("{FOLDER}/{script}.log"))?;
        let mut own = self.own.lock();
        own.truncate(2 * KEPT);
        own.push_front(path.clone());
        Ok((path, file))
    }

    /// Removes this agent's logs, as far as they are old.
    pub fn clear(&self) {
        for log in self.own.lock().iter().filter(|log| self.is_old(log)) {
            self.workspace.remove_file(log).ok();
        }
    }

    /// It goes by the folder, so a workspace that many agents use in turn is bounded too.
    fn remove_oldest(&self) {
        let is_log = |name: &Path| {
            let name = name.to_string_lossy();
            (name.starts_with("py-") || name.starts_with("bg-")) && name.ends_with(".log")
        };
        let mut logs = Vec::new();
        let listed = self.workspace.within(FOLDER).walk(MOST_LISTED, is_log, |name, stat| {
            let written = (stat.st_mtime, stat.st_mtime_nsec);
            logs.push((written, stat.st_size as u64, Path::new(FOLDER).join(name)));
        });
        listed.ok();
        logs.retain(|(.., log)| self.is_old(log));
        logs.sort();
        let mut bytes = 0u64;
        for (count, (_, size, log)) in logs.iter().rev().enumerate() {
            // A full log is a few lines over its limit.
            bytes = bytes.saturating_add(self.log_limit.min(*size));
            if count >= KEPT || bytes > self.log_limit.saturating_mul(KEPT_FULL) {
                self.workspace.remove_file(log).ok();
            }
        }
    }

    /// A journal locks its log until the model has heard of the script's end.
    fn is_old(&self, log: &Path) -> bool {
        self.workspace.open(log).is_ok_and(|file| {
            let is_free = flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok();
            // Closing would not unlock it while a child that is just being spawned has a copy.
            is_free && flock(&file, FlockOperation::Unlock).is_ok()
        })
    }
}
