//! Saves the contents of shared memory in a paused copy, and puts them back. It never allocates.

use std::io;

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// rustix's function may allocate at its first call.
fn page_size() -> usize {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The last range that was saved. Each has a private mapping, whose first page holds a `Saved`.
#[derive(Default)]
pub struct SavedMemory(Option<&'static Saved>);

struct Saved {
    earlier: Option<&'static Saved>,
    start: usize,
    length: usize,
    is_anonymous: bool,
}

impl SavedMemory {
    /// # Safety
    ///
    /// The range must be a writable shared mapping, until [`Self::put_back`].
    pub unsafe fn save(
        &mut self,
        start: usize,
        length: usize,
        is_anonymous: bool,
    ) -> io::Result<()> {
        let (access, kind) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the mapping is new, and has room for the structure and the contents.
        unsafe {
            let saved = mmap_anonymous(std::ptr::null_mut(), page_size() + length, access, kind)?;
            saved.cast::<Saved>().write(Saved { earlier: self.0, start, length, is_anonymous });
            let saved = *self.0.insert(&*saved.cast());
            saved.each_page(|shared, private| private.copy_from(shared, page_size()));
        }
        Ok(())
    }

    pub fn put_back(mut self) {
        while let Some(saved) = self.0 {
            self.0 = saved.earlier;
            // SAFETY: the range is still mapped, and nothing else refers to the private mapping.
            unsafe {
                saved.each_page(|shared, private| shared.copy_from(private, page_size()));
                munmap(std::ptr::from_ref(saved) as _, page_size() + saved.length).ok();
            }
        }
    }
}

impl Saved {
    /// Visits each shared page that may hold anything, with its place in the private mapping.
    #[inline(never)] // Its buffers would otherwise cost every copy page faults on the stack.
    fn each_page(&self, visit: impl Fn(*mut u8, *mut u8)) {
        const BATCH: usize = 4096;
        let page = page_size();
        let starts = [self.start, std::ptr::from_ref(self) as usize + page];
        // Reading an untouched page would allocate it. Without swap, those are the ones not resident.
        let machine = rustix::system::sysinfo();
        let skips_untouched = self.is_anonymous && machine.freeswap == machine.totalswap;
        for batch in (0..self.length).step_by(BATCH * page) {
            let length = (self.length - batch).min(BATCH * page);
            let residence = starts.map(|start| {
                let mut residence = [1u8; BATCH];
                if skips_untouched {
                    // SAFETY: it writes a byte for each page of the batch.
                    unsafe { libc::mincore((start + batch) as _, length, residence.as_mut_ptr()) };
                }
                residence
            });
            for index in
                (0..length / page).filter(|&at| (residence[0][at] | residence[1][at]) & 1 == 1)
            {
                let [shared, private] =
                    starts.map(|start| (start + batch + index * page) as *mut u8);
                // SAFETY: it changes no contents. It fails where a read would raise SIGBUS, which is
                // past the end of a file.
                let populate =
                    || unsafe { madvise(shared.cast(), page, Advice::LinuxPopulateRead) };
                if self.is_anonymous || populate() != Err(Errno::FAULT) {
                    visit(shared, private);
                }
            }
        }
    }
}
