//! Registers descriptors with tokio.

use std::os::fd::{AsRawFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::{AsyncFd, AsyncFdRegisterError};

/// Registers the descriptor of `owner`. The `Into<OwnedFd>` bound shows that `T` owns the
/// descriptor, which the registration needs in order to be safe.
pub fn watch<T: AsRawFd + Into<OwnedFd>>(
    owner: T,
    interest: Interest,
) -> Result<AsyncFd<T>, AsyncFdRegisterError<T>> {
    // SAFETY: the descriptor stays open while the `AsyncFd` owns it, and no caller replaces it.
    unsafe { AsyncFd::register_with_interest(owner, interest) }
}
