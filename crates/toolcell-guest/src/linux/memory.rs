//! The C library's heap.

/// Gives the heap's free pages back to the kernel. An idle session then holds less, and a fork has
/// fewer pages to share.
pub fn trim() {
    // SAFETY: it takes any amount to keep.
    unsafe { libc::malloc_trim(0) };
}
