//! Finds the state that a fork would lose or share with its original: threads, children, open files
//! and shared memory.

use std::fs;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use toolcell_protocol::descriptors::is_reserved;
use toolcell_protocol::mappings::{self, Mapping};

use super::Pid;
use super::procfs::{self, Stat};
use crate::cause::Obstacle;

/// The threads beside the main one.
#[derive(Default)]
pub struct Threads {
    /// Whether jemalloc's background thread exists. jemalloc's fork handlers make it safe to fork
    /// without that thread.
    pub allocator: bool,
    pub others: Vec<(Pid, Stat)>,
}

impl Threads {
    pub fn of(pid: Pid) -> Self {
        let mut threads = Self::default();
        for thread in procfs::threads(pid).into_iter().filter(|thread| *thread != pid) {
            match procfs::stat(thread) {
                Some(stat) if stat.name == "jemalloc_bg_thd" => threads.allocator = true,
                stat => threads.others.extend(stat.map(|stat| (thread, stat))),
            }
        }
        threads
    }

    /// Whether the other threads may still be exiting, so that it is worth waiting longer. A thread
    /// stays in `/proc` for a moment after it is joined.
    pub fn may_end(&self, since: Instant) -> bool {
        let asleep = self.others.iter().all(|(_, stat)| stat.asleep);
        !self.others.is_empty()
            && since.elapsed() < Duration::from_millis(if asleep { 25 } else { 500 })
    }

    pub fn check(&self) -> Result<(), Obstacle> {
        match self.others.first() {
            None => Ok(()),
            Some((_, stat)) => Err(Obstacle::Thread(stat.name.clone())),
        }
    }
}

/// A file that is open for reading. A fork shares its offset.
pub struct Reader {
    pub descriptor: RawFd,
    pub offset: u64,
    pub path: PathBuf,
}

/// Checks the children and descriptors of a process that has no other thread, and returns the files
/// that it has open for reading. `own` lists the sockets of the guest's event loop, which are
/// exempt.
pub fn check(pid: Pid, own: &[RawFd]) -> Result<Vec<Reader>, Obstacle> {
    if let Some(&child) = procfs::children_of_thread(pid, pid)?.first() {
        let name = procfs::stat(child).map(|stat| stat.name).unwrap_or_default();
        return Err(Obstacle::Child(name));
    }
    let mut readers = Vec::new();
    for descriptor in procfs::numbered(pid, "fd")? {
        let descriptor = descriptor as RawFd;
        if !is_reserved(descriptor) {
            let is_own = own.contains(&descriptor);
            readers.extend(check_descriptor(pid, descriptor, is_own)??);
        }
    }
    Ok(readers)
}

pub fn check_memory(pid: Pid) -> Result<(), Obstacle> {
    // With data libraries loaded there are 1,500 mappings, and listing them takes 2 ms.
    if procfs::has_writable_shared_mapping(pid) == Some(false) {
        return Ok(());
    }
    let maps = procfs::read(pid, "maps")?;
    match mappings::parse(&maps).find(|mapping| mapping.is_writable && mapping.is_shared) {
        None => Ok(()),
        Some(Mapping { name, .. }) => {
            Err(Obstacle::SharedMemory((!name.starts_with("/dev/zero")).then(|| name.into())))
        }
    }
}

fn check_descriptor(
    pid: Pid,
    descriptor: RawFd,
    is_own: bool,
) -> io::Result<Result<Option<Reader>, Obstacle>> {
    let link = format!("/proc/{pid}/fd/{descriptor}");
    let (path, file) = (fs::read_link(&link)?, fs::metadata(&link)?);
    // The type is checked because a script may have closed a socket of the guest's event loop, and
    // opened a file under the same number.
    if is_own && file.file_type().is_socket() {
        return Ok(Ok(None));
    }
    let info = procfs::read(pid, format_args!("fdinfo/{descriptor}"))?;
    let number = |key, radix| {
        let value =
            procfs::field(&info, key).and_then(|value| u64::from_str_radix(value, radix).ok());
        value.ok_or(io::ErrorKind::InvalidData)
    };
    let (flags, offset) = (number("flags", 8)? as i32, number("pos", 10)?);
    // Major 1 is /dev/null, /dev/urandom and the like, which have no state.
    let stateless = file.file_type().is_char_device() && rustix::fs::major(file.rdev()) == 1;
    Ok(if stateless || flags & libc::O_PATH != 0 {
        Ok(None)
    } else if !path.is_absolute() || !(file.is_file() || file.is_dir()) {
        Err(Obstacle::PipeOrSocket(path))
    } else if flags & libc::O_ACCMODE != libc::O_RDONLY {
        Err(Obstacle::WrittenFile(path))
    } else if procfs::field(&info, "lock").is_some() {
        Err(Obstacle::LockedFile(path))
    } else {
        Ok(Some(Reader { descriptor, offset, path }))
    })
}

/// Checks that the template can be forked, after giving its exiting threads time to end.
pub async fn check_template(pid: Pid) -> Result<(), Obstacle> {
    let began = Instant::now();
    while Threads::of(pid).may_end(began) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    check_template_now(pid)
}

/// Checks at once that the template can be forked. Its forks run at the same time, so even a file
/// that is open for reading is an obstacle: they would share its offset.
pub fn check_template_now(pid: Pid) -> Result<(), Obstacle> {
    Threads::of(pid).check()?;
    check_memory(pid)?;
    match check(pid, &[])?.first() {
        None => Ok(()),
        Some(reader) => Err(Obstacle::OpenFile(reader.path.clone())),
    }
}
