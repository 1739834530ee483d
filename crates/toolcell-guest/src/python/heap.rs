//! Lays out a template's Python heap so that its forks cost less.

use std::ffi::c_void;

use super::ffi::*;
use crate::linux::memory;

/// Uses up the free blocks that lie scattered among the objects on Python's heap. A fork then puts its
/// own objects side by side on new pages, and does not copy a shared page for each.
pub fn fill_gaps() {
    const MOST_BYTES_OF_A_SIZE: usize = 512 << 10;
    for size in (16..=512).step_by(16) {
        // A page of adjacent blocks shows that the allocator has gone on to unused memory. Some
        // allocators round the size up.
        let (mut left_in_row, mut last) = (4096 / size, 0);
        for _ in 0..MOST_BYTES_OF_A_SIZE / size {
            // SAFETY: it takes any size. The block is never used or freed.
            let block = unsafe { PyObject_Malloc(size) } as usize;
            let is_adjacent = (last + size..last + size + size / 4 + 1).contains(&block);
            (left_in_row, last) = (if is_adjacent { left_in_row - 1 } else { 4096 / size }, block);
            if left_in_row == 0 {
                break;
            }
        }
    }
}

/// Puts the arenas that Python takes during `work` side by side, so that they can share huge pages.
/// Otherwise the libraries that an import loads come to lie between them.
pub fn with_adjacent_arenas<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn allocate(_: *mut c_void, size: usize) -> *mut c_void {
        memory::map_after_last(size)
    }
    // SAFETY: the first call fills in the structure. Python's own function frees an arena with
    // `munmap`, which also suits these.
    let original = unsafe {
        let mut original = std::mem::MaybeUninit::uninit();
        PyObject_GetArenaAllocator(original.as_mut_ptr());
        let original = original.assume_init();
        PyObject_SetArenaAllocator(&PyObjectArenaAllocator { allocate, ..original });
        original
    };
    let done = work();
    // SAFETY: as above.
    unsafe { PyObject_SetArenaAllocator(&original) };
    done
}
