//! Finds the pages that a script has written to, from what its outdated rollback copy holds alone.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use toolcell_protocol::mappings::{self, Mapping};

use super::{Pid, procfs};

/// Larger mappings hold data or only reserve addresses, and take long to look through.
const LARGEST_MAPPING: usize = 128 << 20;

/// The addresses of the private pages that no other process shares, or `None` if they have more than
/// `most_bytes`. This blocks for a few milliseconds.
pub fn unshared(pid: Pid, most_bytes: usize) -> Option<Vec<Range<usize>>> {
    const PRESENT_AND_EXCLUSIVE: u64 = 1 << 63 | 1 << 56;
    const OF_A_FILE: u64 = 1 << 61;
    let page_size = rustix::param::page_size();
    let maps = procfs::read(pid, "maps").ok()?;
    let pagemap = File::open(format!("/proc/{pid}/pagemap")).ok()?;
    let (mut found, mut bytes_left) = (Vec::<Range<usize>>::new(), most_bytes);
    let is_wanted = |it: &Mapping| it.is_writable && it.range.len() <= LARGEST_MAPPING;
    for Mapping { range, .. } in mappings::parse(&maps).filter(is_wanted) {
        let mut entries = vec![0; range.len() / page_size * 8];
        pagemap.read_exact_at(&mut entries, (range.start / page_size * 8) as u64).ok()?;
        for (page, entry) in range.step_by(page_size).zip(entries.as_chunks().0) {
            let flags = u64::from_ne_bytes(*entry) & (PRESENT_AND_EXCLUSIVE | OF_A_FILE);
            if flags == PRESENT_AND_EXCLUSIVE {
                bytes_left = bytes_left.checked_sub(page_size)?;
                match found.last_mut().filter(|last| last.end == page) {
                    Some(last) => last.end += page_size,
                    None => found.push(page..page + page_size),
                }
            }
        }
    }
    Some(found)
}
