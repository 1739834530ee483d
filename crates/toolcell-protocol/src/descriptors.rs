//! The descriptors that a guest keeps for itself. They are fixed and high, so that a script which
//! closes a low descriptor and opens a file does not get one of them.

use std::os::fd::RawFd;

/// The socket to the host.
pub const CHANNEL: RawFd = 200;
/// Duplicates of descriptors 0, 1 and 2, from which those are put back after each script.
pub const STANDARD_STREAMS: [RawFd; 3] = [201, 202, 203];
/// The limit on open files that the guest needs.
pub const LEAST_LIMIT: u64 = 204;

/// Whether this is a standard stream, or one of the above.
pub fn is_reserved(descriptor: RawFd) -> bool {
    descriptor <= 2 || descriptor == CHANNEL || STANDARD_STREAMS.contains(&descriptor)
}
