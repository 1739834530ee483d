//! Everything of the host's that only Linux has. A port to another system replaces this folder.
//!
//! | Part | Gives the rest of the library |
//! |---|---|
//! | [`program`], [`process_tree`] | Children that cannot outlive the host, and the only way to signal one |
//! | [`sandbox`] | Confinement |
//! | [`usage`] | What processes hold and have used |
//! | [`descriptors`], [`files`] | Reservations of descriptors, and opening without following links |
//! | [`copying`] | Whether a fork of a process would be faithful to it |

pub mod copying;
pub mod descriptors;
pub mod files;
mod lifeline;
pub mod process_tree;
mod procfs;
pub mod program;
pub mod sandbox;
pub mod usage;

pub use toolcell_protocol::Pid;
