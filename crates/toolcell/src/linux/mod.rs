//! The parts of the host that are specific to Linux. A port to another system replaces this folder.
//!
//! | Part | Gives the rest of the library |
//! |---|---|
//! | [`program`], [`process_tree`] | Children that die with the host, and all signals to them |
//! | [`sandbox`] | Confinement |
//! | [`usage`], [`pages`] | The memory, threads and processor time of processes |
//! | [`descriptors`], [`files`] | Descriptor reservations, and opening without following links |
//! | [`forkable`], [`outside`] | What a fork would not copy, of a template and of a session |

pub mod descriptors;
pub mod files;
pub mod forkable;
mod lifeline;
pub mod outside;
pub mod pages;
pub mod process_tree;
mod procfs;
pub mod program;
pub mod sandbox;
pub mod usage;

pub use toolcell_protocol::Pid;
