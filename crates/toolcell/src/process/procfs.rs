//! What the kernel says of a process. Nothing here trusts the process itself.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};

use super::descriptors::despite_shortage;

pub type Pid = u32;

/// Reads a file of `/proc/<pid>`. Names and paths in it need not be UTF-8.
pub fn read(pid: Pid, file: impl Display) -> io::Result<String> {
    let path = format!("/proc/{pid}/{file}");
    despite_shortage(|| {
        let mut bytes = Vec::with_capacity(4096);
        // `take` hides the file, whose size of 0 would only mislead and cost two more system calls.
        File::open(&path)?.take(u64::MAX).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    })
}

/// `None` in place of an error that only says that the process has ended.
fn unless_gone<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        read => read.map(Some),
    }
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

/// Every process.
pub fn all() -> io::Result<Vec<Pid>> {
    numbered_in("/proc")
}

fn numbered_in(folder: &str) -> io::Result<Vec<u32>> {
    despite_shortage(|| {
        let entries = fs::read_dir(folder)?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
    })
}

/// Empty if the process is gone.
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

/// Resident memory that no file backs, in bytes. Pages shared with forks count in full. It is 0 for
/// a process that has ended.
pub fn anonymous_memory(pid: Pid) -> io::Result<u64> {
    let of = |thread| unless_gone(read(thread, "status")).map(|status| resident(&status?));
    if let Some(bytes) = of(pid)? {
        return Ok(bytes);
    }
    // Once the main thread has exited, only the others show the memory.
    for thread in threads(pid) {
        if let Some(bytes) = of(thread)? {
            return Ok(bytes);
        }
    }
    match stat(pid) {
        Some(stat) if !stat.exiting => {
            Err(io::Error::other("/proc shows neither RssAnon nor VmRSS"))
        }
        _ => Ok(0),
    }
}

/// gVisor gives only `VmRSS`, which also counts mapped files, and so errs on the safe side.
fn resident(status: &str) -> Option<u64> {
    kilobytes(status, &["RssAnon", "RssShmem"]).or_else(|| kilobytes(status, &["VmRSS"]))
}

/// The same, with each shared page divided among its users. It takes time in step with the size.
pub fn proportional_memory(pid: Pid) -> io::Result<u64> {
    let rollup = read(pid, "smaps_rollup").unwrap_or_default();
    kilobytes(&rollup, &["Pss_Anon", "Pss_Shmem"]).map_or_else(|| anonymous_memory(pid), Ok)
}

/// The sum of these fields, in bytes.
fn kilobytes(text: &str, keys: &[&str]) -> Option<u64> {
    keys.iter().map(|key| Some(field(text, key)?.parse::<u64>().ok()? * 1024)).sum()
}

pub struct Stat {
    pub name: String,
    pub asleep: bool,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub exiting: bool,
    pub threads: usize,
}

/// `None` if the process is gone. It takes a thread's id too.
pub fn stat(pid: Pid) -> Option<Stat> {
    const PF_EXITING: u32 = 4;
    let text = read(pid, "stat").ok()?;
    // A process chooses its own name, so only the last bracket ends it.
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
    })
}

#[test]
fn memory_is_read_from_a_status_with_or_without_its_parts() {
    assert_eq!(resident("VmRSS:\t9 kB\nRssAnon:\t2 kB\nRssShmem:\t1 kB\n"), Some(3072));
    assert_eq!(resident("Name:\tpython3\nVmSize:\t20 kB\nVmRSS:\t9 kB\n"), Some(9216));
    assert_eq!(resident("Name:\tpython3\n"), None);
}
