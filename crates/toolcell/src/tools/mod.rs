//! What scripts may call.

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

/// The answer to one call, once it has come.
pub type CallFuture = Pin<Box<dyn Future<Output = Result<Reply, ToolError>> + Send>>;

/// Ends when tools are ready for a script.
pub type ReadyFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A catalog of tools and their handler. [`Functions`] implements it for a host's own functions.
pub trait Tools: Send + Sync + 'static {
    /// Asked before each script. Return a clone of the last one if nothing has changed, and it is
    /// not sent again.
    fn catalog(&self) -> Catalog;

    /// Handles a call to a tool of that catalog. Neither this nor the future may block.
    ///
    /// The future is dropped when nobody waits for it any more: at an abort, at the call's timeout,
    /// or when the script cancels the call or ends.
    fn call(&self, call: Call) -> CallFuture;

    /// What this script must wait for before the catalog is asked, such as a server's start. The
    /// script's time limit has not begun, so the future needs a bound of its own.
    fn ready(&self, _script: &str) -> Option<ReadyFuture> {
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

    fn ready(&self, script: &str) -> Option<ReadyFuture> {
        T::ready(self, script)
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

    /// For a handler that cannot pass the call on at once, as it must queue it or ask first. The
    /// call counts as unsent until [`Self::release`].
    pub fn hold_back(&self) {
        self.state.hold_back();
    }

    /// Whether a call that was held back may go ahead. It may not once its script has been stopped.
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
    /// What the model would have read. If it is empty, the structured content takes its place.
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
    /// Such as `image/png`.
    pub mime_type: String,
    /// The bytes themselves, not base64. Only in JSON are they that.
    #[serde(serialize_with = "base64_text")]
    pub data: Vec<u8>,
}

impl Media {
    /// The data as model APIs take it.
    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.data)
    }
}

fn base64_text<S: serde::Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(data))
}

/// Raises `ToolError` in the script. The variant decides the call's [`CallStatus`](crate::CallStatus).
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
