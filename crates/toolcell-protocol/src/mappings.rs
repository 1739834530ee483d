//! Parses `/proc/<pid>/maps`.

use std::ops::Range;

/// One range of a process's address space.
pub struct Mapping<'a> {
    /// Its addresses.
    pub range: Range<usize>,
    /// Whether the process may write to it.
    pub is_writable: bool,
    /// Whether its writes reach the file, or other processes.
    pub is_shared: bool,
    /// It is 0 for private memory that no file backs.
    pub inode: u64,
    /// The file's path, a name such as `[heap]`, or nothing.
    pub name: &'a str,
}

/// Returns the mappings in the order of their addresses.
pub fn parse(maps: &str) -> impl Iterator<Item = Mapping<'_>> {
    maps.lines().filter_map(|line| {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        let permissions = fields.next()?;
        Some(Mapping {
            range: start?..end?,
            is_writable: permissions.contains('w'),
            is_shared: permissions.ends_with('s'),
            inode: fields.nth(2)?.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_start(),
        })
    })
}
