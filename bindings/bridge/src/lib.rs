//! What the Python and Node packages share: the library on a thread of its own, and a mailbox.
//!
//! A package submits a [`Request`] together with a listener, which is an object of the host's
//! language, and gets [`Event`]s for that listener. The library's thread never enters the host's
//! language: it posts the events to a [`Mailbox`], which the host empties on its own event loop.

mod agent;
mod engine;
mod error;
mod event;
mod exec;
mod exit;
mod mailbox;
mod request;
mod settings;
mod tools;

pub use agent::{Agent, AgentOptions};
pub use engine::Engine;
pub use error::Error;
pub use event::{Answer, Event, Outcome, Status, name_of};
pub use exec::Script;
pub use exit::close_all;
pub use mailbox::{Listener, Mailbox};
pub use request::{Request, Work};
pub use tools::Toolset;
