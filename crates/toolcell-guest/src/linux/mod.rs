//! Everything of the guest's that only Linux has. A port to another system replaces this folder.

pub mod confinement;
pub mod descriptors;
pub mod fork;
pub mod memory;
pub mod process_tree;
mod processor;
pub mod repairs;
pub mod shared_memory;
pub mod socket;
pub mod threads;
pub mod writes;

use std::io;

/// The result of a C function that returns a negative number and sets errno when it fails.
fn check<T: Default + PartialOrd>(returned: T) -> io::Result<T> {
    if returned < T::default() { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

/// Ends the process without any clean-up of C's or Python's, which belongs to the template.
pub fn exit(code: i32) -> ! {
    // SAFETY: it takes any code.
    unsafe { libc::_exit(code) }
}
