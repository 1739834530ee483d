//! Measures the memory, threads and processor time of processes. Limits are enforced by sampling,
//! because the kernel's own do not fit: `RLIMIT_AS` counts address space that is merely reserved,
//! `RLIMIT_NPROC` is per user, and cgroups need privileges.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use super::Pid;
use super::procfs::{self, field, read, stat, threads};

/// A process and its descendants.
pub struct Census {
    /// The process itself comes first.
    pub pids: Vec<Pid>,
    /// The number of processes that have not exited. A zombie holds no more than an id, so it
    /// counts only in `threads`.
    pub processes: usize,
    pub threads: usize,
}

/// Counts `root` and its descendants, and stops after `most` processes.
pub fn census(root: Pid, most: usize) -> Census {
    let pids = Vec::from_iter(procfs::tree(root).take(most));
    let stats = Vec::from_iter(pids.iter().copied().filter_map(stat));
    let processes = stats.iter().filter(|stat| !stat.exiting || stat.threads > 1).count();
    Census { pids, processes, threads: stats.iter().map(|stat| stat.threads).sum() }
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

/// A process's anonymous memory, with regard to the pages that it shares.
#[derive(Default)]
pub struct ExactMemory {
    /// Each shared page is divided among the processes that map it.
    pub proportional: u64,
    /// What its death would free.
    pub unshared: u64,
}

/// The time that this takes grows with the process's memory.
pub fn exact_memory(pid: Pid) -> io::Result<ExactMemory> {
    let rollup = read(pid, "smaps_rollup").unwrap_or_default();
    let proportional = kilobytes(&rollup, &["Pss_Anon", "Pss_Shmem"]);
    Ok(ExactMemory {
        proportional: proportional.map_or_else(|| anonymous_memory(pid), Ok)?,
        unshared: kilobytes(&rollup, &["Private_Dirty"]).unwrap_or(0),
    })
}

/// The sum of these fields, in bytes.
fn kilobytes(text: &str, keys: &[&str]) -> Option<u64> {
    keys.iter().map(|key| Some(field(text, key)?.parse::<u64>().ok()? * 1024)).sum()
}

/// `None` in place of an error that only says that the process has ended.
fn unless_gone<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        read => read.map(Some),
    }
}

/// The processor time of all the process's threads. Reading it takes two system calls, where a
/// census takes about twenty.
pub fn processor_time(pid: Pid) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call writes only the value that it is given.
    let is_known = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The machine's memory, or less if a cgroup of the host limits it.
pub fn available_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    let mut limit = machine.totalram * u64::from(machine.mem_unit);
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group).ancestors() {
            let text = fs::read_to_string(format!("{mount}{}/{file}", group.display()));
            limit = limit.min(text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(limit));
        }
    }
    limit
}

#[test]
fn memory_is_read_from_a_status_with_or_without_its_parts() {
    assert_eq!(resident("VmRSS:\t9 kB\nRssAnon:\t2 kB\nRssShmem:\t1 kB\n"), Some(3072));
    assert_eq!(resident("Name:\tpython3\nVmSize:\t20 kB\nVmRSS:\t9 kB\n"), Some(9216));
    assert_eq!(resident("Name:\tpython3\n"), None);
}
