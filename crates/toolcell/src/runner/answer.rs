//! Answers a script's tool calls, searches and wakes, and sends the answers to the guest.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use toolcell_protocol::{Answer, CallError, CallId};

use super::options::{WakeHandler, WakeRequest};
use crate::channel::Channel;
use crate::result::CallStatus;
use crate::settings::{Setting, Settings};
use crate::tools::{Call, Catalog, Media, Reply, ToolError, Tools};
use crate::units::{seconds, size};

/// Arguments of this many bytes or more are validated on a blocking thread, so that they do not
/// stall the async threads.
const QUICK_TO_CHECK: usize = 1 << 16;

/// What became of a call.
pub struct Answered {
    /// The exception that the call raises in the script, if any.
    pub error: Option<CallError>,
    pub status: CallStatus,
    pub reply: Reply,
}

impl Answered {
    fn ok(reply: Reply) -> Self {
        Self { error: None, status: CallStatus::Ok, reply }
    }

    fn failed(status: CallStatus, reply: Reply) -> Self {
        Self { error: Some(CallError::ToolError), status, reply }
    }

    pub fn refused(text: impl Into<String>) -> Self {
        Self::failed(CallStatus::Unsent, Reply::text(text))
    }
}

/// What a script asks of the runtime itself.
pub enum Request {
    Search(String),
    Wake(WakeRequest),
}

pub async fn serve(
    request: Request,
    catalog: Catalog,
    on_wake: Option<WakeHandler<WakeRequest>>,
) -> Answered {
    let served = match (request, on_wake) {
        (Request::Search(query), _) => tokio::task::spawn_blocking(move || catalog.search(&query))
            .await
            .map_err(|error| error.to_string()),
        (Request::Wake(wake), Some(on_wake)) => {
            let woken = AssertUnwindSafe(async { on_wake(wake).await }).catch_unwind();
            woken.await.unwrap_or(Err("the host's handler panicked".into())).map(|()| String::new())
        }
        (Request::Wake(_), None) => {
            Err("only a background script can wake the agent. Print the news instead.".into())
        }
    };
    served.map_or_else(Answered::refused, |text| Answered::ok(Reply::text(text)))
}

pub async fn ask(
    tools: Arc<dyn Tools>,
    catalog: Catalog,
    call: Call,
    settings: Arc<Settings>,
) -> Answered {
    let (name, state) = (call.tool.clone(), call.state.clone());
    let waits_on_person = catalog.get(&name).is_some_and(|tool| tool.waits_on_person);
    let is_quick = call.arguments.get().len() < QUICK_TO_CHECK;
    let check = move || {
        let refusal = AssertUnwindSafe(|| catalog.refusal(&call.tool, call.arguments.get()));
        std::panic::catch_unwind(refusal).ok().flatten().map_or(Ok(call), Err)
    };
    let checked = match is_quick {
        true => check(),
        false => tokio::task::spawn_blocking(check).await.unwrap_or_else(|e| Err(e.to_string())),
    };
    let call = match checked {
        Ok(call) => call,
        Err(refusal) => return Answered::refused(refusal),
    };

    let handler = AssertUnwindSafe(async { tools.call(call).await }).catch_unwind();
    let mut handler = std::pin::pin!(handler);
    // An async handler's body begins at its first poll, so that is the dispatch.
    let answered = match poll_fn(|cx| Poll::Ready(state.dispatch(|| handler.poll_unpin(cx)))).await
    {
        None => return Answered::refused("the script was stopped"),
        Some(Poll::Ready(answered)) => answered,
        Some(Poll::Pending) if waits_on_person => state.wait_on_person(handler).await,
        Some(Poll::Pending) => tokio::select! {
            biased;
            answered = handler => answered,
            () = state.timed_out(settings.tool_timeout) => {
                let (status, effect) = match state.end() {
                    true => (CallStatus::Unknown, "It may still take effect."),
                    false => (CallStatus::Unsent, "It was never sent."),
                };
                let (waited, setting) = (seconds(settings.tool_timeout), settings.name(Setting::ToolTimeout));
                let text = format!("Calling tool ['{name}'] timed out (no response after {waited}).\n{effect} {setting} sets the wait.");
                return Answered { error: Some(CallError::TimeoutError), status, reply: Reply::text(text) };
            }
        },
    };
    match answered
        .unwrap_or_else(|_| Err(ToolError::Unanswered(format!("the handler of {name} panicked"))))
    {
        Ok(reply) => Answered::ok(reply),
        Err(ToolError::Failed(mut reply)) => {
            if reply.text.is_empty() && reply.structured.is_none() {
                reply.text = format!("{name} failed, and gave no message");
            }
            Answered::failed(CallStatus::Error, *reply)
        }
        Err(ToolError::Unsent(text)) => Answered::refused(text),
        Err(ToolError::Unanswered(text)) => {
            Answered::failed(CallStatus::Unknown, Reply::text(text))
        }
    }
}

pub fn send(channel: &mut Channel, call: CallId, answered: Answered, settings: &Settings) {
    let Reply { mut text, structured, media } = answered.reply;
    let structured = structured.map(|structured| structured.to_string());
    // Structured content most often repeats the text, so only the larger of the two counts towards
    // the reply limit.
    let bytes = text.len().max(structured.as_ref().map_or(0, String::len))
        + media.iter().map(|part| part.data.len()).sum::<usize>();
    let limit = settings.reply_limit.min(i32::MAX as usize / 2);
    if bytes > limit {
        let refusal = format!(
            "the tool answered with {bytes} bytes, over the limit of {} ({}). The call took effect. Ask for less at a time.",
            size(limit as u64),
            settings.name(Setting::ReplyLimit)
        );
        let error = Some(CallError::ToolError);
        let answer = Answer { call, error, structured: None, media: Vec::new(), text: "" };
        return channel.send_answer(answer, refusal);
    }
    if text.is_empty() {
        let label = |part: &Media| format!("[{}, {} bytes]", part.mime_type, part.data.len());
        text = structured
            .clone()
            .unwrap_or_else(|| media.iter().map(label).collect::<Vec<_>>().join("\n"));
    }
    let media = media.iter().map(|part| toolcell_protocol::Media {
        mime_type: if part.mime_type.is_empty() {
            "application/octet-stream"
        } else {
            &part.mime_type
        },
        data: &part.data,
    });
    let (error, structured) = (answered.error, structured.as_deref());
    channel.send_answer(Answer { call, error, structured, media: media.collect(), text: "" }, text);
}
