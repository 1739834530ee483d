//! The template, and the interpreters that are forked from it.

mod budget;
mod interpreter;
mod meter;
mod template;

pub use budget::Budget;
pub use interpreter::{Interpreter, Message};
pub use meter::Meter;
pub use template::{Template, WarmFailure, WarmRequest};
