//! What the Python and Node packages share: the library on a thread of its own, and a mailbox.
//!
//! That thread never enters the host's language. It posts messages and rings a bell, and the host
//! reads them in batches on its own loop. So no exit of the host can catch it in a callback.
//!
//! The host gives each request a ticket number, which every message about that request bears.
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
pub use mailbox::{Kind, Mailbox, Message, Ticket};
pub use runner::{ExecRequest, Runner, json};
pub use tools::Toolset;
