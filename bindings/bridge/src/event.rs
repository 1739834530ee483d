//! What a request's listener is told, and what it answers.

use serde::{Deserialize, Serialize};
use toolcell::{ExecResult, Media, ModelReply, Reply, Stream, ToolError, WorkspaceFile};
use toolcell_mcp::Servers;

use crate::Error;

/// The listener answers each event that has a `number`, unless that number is cancelled.
#[expect(missing_docs, reason = "each variant's comment describes its fields")]
pub enum Event {
    /// The request has its result. A script that it started may go on.
    Done(Box<Result<Outcome, Error>>),
    /// A tool call, with its arguments as JSON. The listener must
    /// [`release`](crate::Mailbox::release) it before the handler runs.
    Call { number: u32, tool: String, arguments: String },
    /// A wake, as JSON. A failure refuses it.
    Wake { number: u32, wake: String },
    /// A piece of a script's output. No more comes until it is answered.
    Output { number: u32, stream: Stream, text: String },
    /// Nobody waits for the answer to this number any more.
    Cancel(u32),
    /// A script or one of its calls has begun or ended: the library's `Event`, as JSON.
    Progress(String),
    /// The last event for this listener.
    Released,
}

impl Event {
    pub(crate) fn number(&self) -> Option<u32> {
        match self {
            Self::Call { number, .. } | Self::Wake { number, .. } | Self::Output { number, .. } => {
                Some(*number)
            }
            _ => None,
        }
    }
}

/// The result of a request that succeeded.
pub enum Outcome {
    /// For a request that has no result.
    Nothing,
    /// Servers that have all started or failed.
    Servers(Servers),
    /// A script's result, with the tail of a background script's output.
    Exec(ExecResult, Option<String>),
    /// The answer to a model's call.
    Reply(ModelReply),
    /// A file's contents.
    Contents(Vec<u8>),
    /// The files of a workspace.
    Files(Vec<WorkspaceFile>),
}

/// How a handler of the host ended.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It returned a result.
    Ok,
    /// It raised, or returned an error.
    Failed,
    /// It may have taken effect, but has no result that can be passed on.
    Unanswered,
}

impl std::str::FromStr for Status {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// The listener's answer to an event.
pub struct Answer(pub(crate) Result<Reply, ToolError>);

impl Answer {
    /// Fails if `structured` is not JSON. Each part of `media` begins with its MIME type.
    pub fn new(
        text: String,
        status: Status,
        structured: Option<&str>,
        media: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> serde_json::Result<Self> {
        let structured = structured.map(serde_json::from_str).transpose()?;
        let media = media.into_iter().map(|(mime_type, data)| Media { mime_type, data }).collect();
        Ok(Self(match status {
            Status::Ok => Ok(Reply { text, structured, media }),
            Status::Failed => Err(ToolError::Failed(Reply { text, structured, media }.into())),
            Status::Unanswered => Err(ToolError::Unanswered(format!(
                "the tool ran, but its result could not be passed on: {text}"
            ))),
        }))
    }
}

pub(crate) fn json(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("its keys are strings")
}

/// The name that the packages give a variant of one of the library's enums, such as `timed_out`.
pub fn name_of(variant: impl Serialize) -> String {
    json(variant).replace('"', "")
}
