//! What the host library and its Python processes agree on: the messages between them, their
//! framing, and the descriptors and folders that both use.
//!
//! The *template* is a Python process that never runs a script. An *interpreter* is a fork of it
//! that serves one runner, and its *copy* is a paused fork of that. Each has a socket to the host.

pub mod copy;
pub mod descriptors;
pub mod folders;
mod frame;
pub mod libraries;
pub mod mappings;
mod messages;

pub use frame::{Frame, FrameError, encode, encode_head, missing_bytes, read_small, write_small};
pub use messages::*;
