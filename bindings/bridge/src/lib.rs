//! What the Python and Node packages share: the library on a thread of its own, and a mailbox.
//!
//! That thread never enters the host's language. It posts messages and notifies the host, which
//! reads them in batches on its own event loop. So the host cannot exit in the midst of a callback.
//!
//! The host gives each request a ticket number, which every message about that request carries.
//! Values cross as JSON text, with binary parts beside it.

mod agent;
mod engine;
mod exit;
mod mailbox;
mod runner;
mod settings;
mod tools;

pub use agent::{Agent, CallHandle};
pub use engine::Engine;
pub use exit::close_all;
pub use mailbox::{Kind, Mailbox, Message, Status, Ticket};
pub use runner::{ExecRequest, Runner, json};
pub use tools::Toolset;
