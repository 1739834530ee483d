//! The tools that scripts may call: the `Tools` trait, and its calls, replies and errors.

mod call_state;
mod catalog;
mod check;
mod functions;
mod search;
mod signature;

use std::pin::Pin;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub(crate) use call_state::{CallState, Caller};
pub(crate) use catalog::OWN_TOOL;
pub use catalog::{Catalog, Tool, python_name};
pub use functions::Functions;

/// A future for the answer to one tool call.
pub type CallFuture = Pin<Box<dyn Future<Output = Result<Reply, ToolError>> + Send>>;

/// A future that resolves when the tools are ready for a script.
pub type ReadyFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A catalog of tools and their handler. [`Functions`] implements it for a host's own functions.
pub trait Tools: Send + Sync + 'static {
    /// Returns the current catalog. The runner calls this before each script. If nothing has
    /// changed, return a clone of the last catalog, so that it is not sent to the interpreter
    /// again.
    fn catalog(&self) -> Catalog;

    /// Handles a call to a tool of the catalog. Neither this method nor its future may block.
    ///
    /// The future is dropped when nobody waits for it any more: at an abort, at the call's timeout,
    /// or when the script cancels the call or ends.
    fn call(&self, call: Call) -> CallFuture;

    /// Returns what a script must wait for before `catalog` is called, such as a server's start.
    /// `name` is a name that the script uses, which may be a tool's exact name, its function's, or
    /// neither. `None` stands for all tools, so its future must cover those of all names.
    ///
    /// The script's time limit has not begun yet, so the future needs a timeout of its own.
    fn ready(&self, _name: Option<&str>) -> Option<ReadyFuture> {
        None
    }
}

impl<T: Tools + ?Sized> Tools for Arc<T> {
    fn catalog(&self) -> Catalog {
        T::catalog(self)
    }

    fn call(&self, call: Call) -> CallFuture {
        T::call(self, call)
    }

    fn ready(&self, name: Option<&str>) -> Option<ReadyFuture> {
        T::ready(self, name)
    }
}

/// A script's call of a tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The tool's exact name.
    pub tool: String,
    /// A JSON object, exactly as the script gave it.
    pub arguments: Box<RawValue>,
    pub(crate) state: Arc<CallState>,
}

impl Call {
    /// The arguments as a value of the handler's own type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        serde_json::from_str(self.arguments.get()).map_err(|error| {
            ToolError::failed(format!("invalid arguments for {}: {error}", self.tool))
        })
    }

    /// About how many values the arguments have, which decides the memory that parsing them takes.
    #[doc(hidden)] // For `toolcell-mcp`.
    pub fn count_values(&self) -> usize {
        check::values(self.arguments.get())
    }

    /// Marks the call as unsent until [`Self::release`]. A handler calls this when it cannot pass
    /// the call on at once, because it must queue the call or ask the user first.
    pub fn hold_back(&self) {
        self.state.hold_back();
    }

    /// Marks a held-back call as sent, and returns true. Returns false if the call has ended or its
    /// script has been stopped, and the handler must then not pass the call on.
    #[must_use]
    pub fn release(&self) -> bool {
        self.state.dispatch(|| ()).is_some()
    }

    /// Stops the script's clock and the call's timeout until the answer has come.
    pub async fn wait_on_person<T>(&self, answer: impl Future<Output = T>) -> T {
        self.state.wait_on_person(answer).await
    }
}

/// What a tool answers.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// The reply's text, which a model would read if it called the tool directly. If the text is
    /// empty, the script gets the structured content as its text.
    pub text: String,
    /// The script's `.structured`.
    pub structured: Option<serde_json::Value>,
    /// The script's `.images` and `.blobs`.
    pub media: Vec<Media>,
}

impl Reply {
    /// A reply of text alone.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// A binary part of a [`Reply`], or an image that a script showed.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Media {
    /// The MIME type, such as `image/png`.
    pub mime_type: String,
    /// The raw bytes. They are encoded as base64 only when the value is serialized.
    #[serde(serialize_with = "base64_text")]
    pub data: Vec<u8>,
}

impl Media {
    /// The data in base64, as model APIs take it.
    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.data)
    }
}

fn base64_text<S: serde::Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(data))
}

/// A failed call, which raises `ToolError` in the script. The variant decides the call's
/// [`CallStatus`](crate::CallStatus).
#[derive(Clone, Debug, thiserror::Error)]
pub enum ToolError {
    /// The tool answered with a failure.
    #[error("{}", .0.text)]
    Failed(Box<Reply>),
    /// The call never reached the tool.
    #[error("{0}")]
    Unsent(String),
    /// The call was sent and its answer was lost, so it may have taken effect.
    #[error("{0}")]
    Unanswered(String),
}

impl ToolError {
    /// A failure with this message.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed(Box::new(Reply::text(message)))
    }
}
