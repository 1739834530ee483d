//! Arranges the process's memory so that forks cost less.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use toolcell_protocol::mappings::{self, Mapping};

const HUGE_PAGE: usize = 2 << 20;

/// Gives the heap's free pages back to the kernel. An idle session then holds less, and a fork has
/// fewer pages to share.
pub fn trim() {
    // SAFETY: it takes any amount to keep.
    unsafe { libc::malloc_trim(0) };
}

/// Takes now the copy-on-write faults of these pages, without changing their contents.
pub fn prefault(pages: &[Range<usize>]) {
    for range in pages {
        // SAFETY: it writes nothing, and fails for a range that is not mapped.
        unsafe { libc::madvise(range.start as _, range.len(), libc::MADV_POPULATE_WRITE) };
    }
}

/// Maps new memory, and returns null if that fails. An arena goes right after the last one, in a
/// range far below the libraries. The address is only a hint, which the kernel may ignore.
pub fn map_after_last(size: usize) -> *mut c_void {
    const LEAST_ARENA: usize = 256 << 10;
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 37);
    let hint = if size < LEAST_ARENA { 0 } else { NEXT.fetch_add(size, Relaxed) };
    let (access, kind) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    // SAFETY: without `MAP_FIXED`, it replaces no mapping.
    unsafe { mmap_anonymous(hint as _, size, access, kind) }.unwrap_or_default()
}

/// Moves the process's heaps onto huge pages, where the kernel can. The first write splits such a
/// page, but a fork still shares its parts in one step and not one by one.
pub fn use_huge_pages() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let is_heap = |it: &Mapping| it.is_writable && !it.is_shared && it.inode == 0;
    for Range { start, end } in mappings::parse(&maps).filter(is_heap).map(|it| it.range) {
        for page in (start.next_multiple_of(HUGE_PAGE)..end - end % HUGE_PAGE).step_by(HUGE_PAGE) {
            let mut residence = [0u8; HUGE_PAGE / 4096];
            // SAFETY: the first call writes a byte for each page, and pages have at least 4 KiB. The
            // second changes no contents.
            unsafe {
                libc::mincore(page as _, HUGE_PAGE, residence.as_mut_ptr());
                // A huge page for a range that is mostly unused would waste memory.
                if residence.iter().filter(|byte| *byte & 1 == 1).count() > residence.len() * 3 / 4
                {
                    libc::madvise(page as _, HUGE_PAGE, libc::MADV_COLLAPSE);
                }
            }
        }
    }
}
