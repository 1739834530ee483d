//! Finds what would make a fork of a process unfaithful to it. An error names the obstacle.

use std::fs;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use toolcell_protocol::descriptors::is_reserved;

use super::procfs::{self, Pid, Stat};

/// The threads beside the main one.
#[derive(Default)]
pub struct Threads {
    /// Whether jemalloc's is there. Its fork handlers make it safe to leave behind.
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

    /// Whether they may yet be on their way out. A thread lingers a moment after it is joined.
    pub fn may_end(&self, since: Instant) -> bool {
        let asleep = self.others.iter().all(|(_, stat)| stat.asleep);
        !self.others.is_empty()
            && since.elapsed() < Duration::from_millis(if asleep { 25 } else { 500 })
    }

    pub fn check(&self) -> Result<(), String> {
        match self.others.first() {
            None => Ok(()),
            Some((_, stat)) => Err(format!("another thread was running ({})", stat.name)),
        }
    }
}

/// A file that is open for reading. A fork shares its offset.
pub struct Reader {
    pub descriptor: RawFd,
    pub offset: u64,
    pub path: PathBuf,
}

pub fn hidden(error: io::Error) -> String {
    format!("the interpreter could not be inspected ({error})")
}

/// Checks the children and descriptors of a process that has no other thread. `own` are
/// the sockets of the guest's event loop.
pub fn check(pid: Pid, own: &[RawFd]) -> Result<Vec<Reader>, String> {
    if let Some(&child) = procfs::children_of_thread(pid, pid).map_err(hidden)?.first() {
        let name = procfs::stat(child).map(|stat| stat.name).unwrap_or_default();
        return Err(format!("a child process was running or had not been waited for ({name})"));
    }
    let mut readers = Vec::new();
    for descriptor in procfs::numbered(pid, "fd").map_err(hidden)? {
        let descriptor = descriptor as RawFd;
        if !is_reserved(descriptor) {
            let is_own = own.contains(&descriptor);
            readers.extend(check_descriptor(pid, descriptor, is_own).map_err(hidden)??);
        }
    }
    Ok(readers)
}

pub fn check_memory(pid: Pid) -> Result<(), String> {
    for mapping in procfs::read(pid, "maps").map_err(hidden)?.lines() {
        let mut fields = mapping.splitn(6, ' ');
        if let Some([_, b'w', _, b's']) = fields.nth(1).map(str::as_bytes) {
            let name = fields.last().unwrap_or_default().trim();
            let name = if name.starts_with("/dev/zero") {
                "an mmap or a multiprocessing lock"
            } else {
                name
            };
            return Err(format!("writable shared memory was mapped ({name})"));
        }
    }
    Ok(())
}

fn check_descriptor(
    pid: Pid,
    descriptor: RawFd,
    is_own: bool,
) -> io::Result<Result<Option<Reader>, String>> {
    let link = format!("/proc/{pid}/fd/{descriptor}");
    let (path, file) = (fs::read_link(&link)?, fs::metadata(&link)?);
    // A script may have closed one of the guest's own, and opened a file in its place.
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
        Err(format!(
            "a pipe, a socket, a process pool or an event loop was open ({})",
            path.display()
        ))
    } else if flags & libc::O_ACCMODE != libc::O_RDONLY {
        Err(format!("a file was open for writing ({})", path.display()))
    } else if procfs::field(&info, "lock").is_some() {
        Err(format!("a file was locked ({})", path.display()))
    } else {
        Ok(Some(Reader { descriptor, offset, path }))
    })
}

/// Gives threads that are on their way out the time to end.
pub async fn check_template(pid: Pid) -> Result<(), String> {
    let began = Instant::now();
    while Threads::of(pid).may_end(began) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    check_template_now(pid)
}

/// All forks of the template live side by side, so they cannot share even a reader's offset.
pub fn check_template_now(pid: Pid) -> Result<(), String> {
    Threads::of(pid).check()?;
    check_memory(pid)?;
    match check(pid, &[])?.first() {
        None => Ok(()),
        Some(reader) => Err(format!("a file was open ({})", reader.path.display())),
    }
}
