//! Reads what the kernel reports of a process in `/proc`. Nothing here trusts the process itself.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;

use super::Pid;
use super::descriptors::despite_shortage;

/// Reads a file of `/proc/<pid>`. Names and paths in it need not be UTF-8.
pub fn read(pid: Pid, file: impl Display) -> io::Result<String> {
    let path = format!("/proc/{pid}/{file}");
    despite_shortage(|| {
        let mut bytes = Vec::with_capacity(4096);
        // `File::read_to_end` spends two system calls on finding the file's size, which in `/proc`
        // is reported as 0. Reading through `take` skips them.
        File::open(&path)?.take(u64::MAX).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    })
}

/// The first word after `key` in a file of `Key: value` lines.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next())
}

/// The numbered entries of a folder such as `task` or `fd`.
pub fn numbered(pid: Pid, folder: &str) -> io::Result<Vec<u32>> {
    numbered_in(&format!("/proc/{pid}/{folder}"))
}

/// The id of every process that `/proc` shows.
pub fn all() -> io::Result<Vec<Pid>> {
    numbered_in("/proc")
}

fn numbered_in(folder: &str) -> io::Result<Vec<u32>> {
    despite_shortage(|| {
        let entries = fs::read_dir(folder)?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
    })
}

/// The ids of the process's threads, or none if the process is gone.
pub fn threads(pid: Pid) -> Vec<Pid> {
    numbered(pid, "task").unwrap_or_default()
}

pub fn children_of_thread(pid: Pid, thread: Pid) -> io::Result<Vec<Pid>> {
    let listed = read(pid, format_args!("task/{thread}/children"))?;
    Ok(listed.split_whitespace().filter_map(|child| child.parse().ok()).collect())
}

pub fn children(pid: Pid) -> Vec<Pid> {
    threads(pid).into_iter().flat_map(|thread| children_of_thread(pid, thread)).flatten().collect()
}

/// A process and then its descendants, each listed only when the caller asks for more.
pub fn tree(root: Pid) -> impl Iterator<Item = Pid> {
    let (mut left, mut last) = (vec![root], None);
    std::iter::from_fn(move || {
        left.extend(last.map(children).unwrap_or_default());
        last = left.pop();
        last
    })
}

/// The text of `maps`, or nothing if the kernel can tell that no mapping is writable and shared. With
/// data libraries loaded there are 1,500 mappings, and listing them takes 2 ms.
pub fn maps_if_shared(pid: Pid) -> io::Result<String> {
    match has_writable_shared_mapping(pid) {
        Some(false) => Ok(String::new()),
        _ => read(pid, "maps"),
    }
}

/// `None` if the kernel cannot search the mappings, as before Linux 6.11.
fn has_writable_shared_mapping(pid: Pid) -> Option<bool> {
    // `struct procmap_query` has 13 words, and begins with its size and the flags of the search.
    const PROCMAP_QUERY: libc::c_ulong = 0xc068_6611;
    const WRITABLE: u64 = 0x02;
    const SHARED: u64 = 0x08;
    const COVERING_OR_NEXT: u64 = 0x10;
    let mut query = [0u64; 13];
    (query[0], query[1]) = (size_of_val(&query) as u64, WRITABLE | SHARED | COVERING_OR_NEXT);
    let maps = File::open(format!("/proc/{pid}/maps")).ok()?;
    // SAFETY: the kernel writes only within the structure, as it is given no buffer for a name.
    match unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &mut query) } {
        0 => Some(true),
        _ => (io::Error::last_os_error().raw_os_error() == Some(libc::ENOENT)).then_some(false),
    }
}

pub struct Stat {
    pub name: String,
    pub asleep: bool,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub exiting: bool,
    pub threads: usize,
    /// It has one once it has ended, until it is reaped.
    pub wait_status: Option<i32>,
}

/// Reads `/proc/<pid>/stat` of a process or a thread. Returns `None` if it is gone.
pub fn stat(pid: Pid) -> Option<Stat> {
    const PF_EXITING: u32 = 4;
    let text = read(pid, "stat").ok()?;
    // A process can put `)` in its own name, so only the last `)` ends the name.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
    Some(Stat {
        name: name.to_owned(),
        asleep: *fields.first()? == "S",
        parent: number(1)?,
        group: number(2)?,
        session: number(3)?,
        exiting: number(6)? & PF_EXITING != 0,
        threads: number(17)? as usize,
        wait_status: number(49)
            .filter(|_| fields[0] == "Z" && fields[17] == "1")
            .map(|it| it as i32),
    })
}
