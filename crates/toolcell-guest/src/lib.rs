//! What runs inside Python. The host embeds this library, and a new `python3` loads it from memory,
//! so nothing is installed there.
//!
//! Rust has the channel, the template's loop, forks, confinement and descriptors. The modules in
//! `python/` do what needs Python's objects. Rust calls them through `python/session.py`, and they
//! call Rust through `native.rs`.

mod calls;
mod channel;
mod interpreter;
mod linux;
mod native;
mod python;
mod rollback;
mod session;
mod template;
mod warm_up;

/// Makes this process the template, and never returns. Its standard input is the channel.
///
/// # Safety
///
/// Python's main thread must call it, once, while it holds the interpreter lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toolcell_main() -> ! {
    let (session, filter) = template::run();
    interpreter::run(&session, filter)
}
