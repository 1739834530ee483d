//! One `code_execution` request: its session, its wait, and the questions that come up meanwhile.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelledNotificationParam,
    ClientResult, ContentBlock, ElicitRequest, InputRequest, InputRequiredResult, JsonObject,
    ProgressNotificationParam, ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde_json::{Value, json};
use tokio::time::{Instant, interval_at};
use toolcell::{ModelReply, PendingCall};

use super::approval::{Answer, Guarded, Question};
use super::sessions::{Retry, Session, unguessable};
use super::text::NoSession;
use super::{Gateway, text};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// The most approval questions for one request. Clients abandon a request after ten rounds.
const MOST_ROUNDS: u32 = 8;
const QUESTION_KEY: &str = "approval";

pub fn refusal(text: impl Into<String>) -> CallToolResponse {
    CallToolResult::error(vec![ContentBlock::text(text)]).into()
}

fn can_ask(context: &RequestContext<RoleServer>) -> bool {
    let modes = context.client_capabilities().and_then(|client| client.elicitation);
    modes.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

struct Request {
    session: Arc<Session>,
    input: Value,
    /// Whether the client named no session, and so must be told of the new one.
    is_unnamed: bool,
    round: u32,
}

impl Gateway {
    pub(super) async fn execute(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> CallToolResponse {
        let request = match self.route(request) {
            Ok(request) => request,
            Err(cause) => return refusal(cause.to_string()),
        };
        let Request { session, input, is_unnamed, round } = request;
        let tools = Guarded {
            servers: self.sessions.servers.clone(),
            allow: self.sessions.options.allow.clone(),
            approvals: session.approvals.clone(),
            can_ask: can_ask(&context),
            spelling: self.sessions.spelling(),
            answers: Arc::default(),
        };
        session.touch();
        let pending = session.tool.call_with(input, Arc::new(tools));
        let followed =
            context.ct.run_until_cancelled(follow(&session, pending, round, &context)).await;
        session.touch();
        match followed {
            Some(Ok(reply)) => self.present(&session, reply, is_unnamed),
            Some(Err(question)) => question.into(),
            None => refusal("cancelled"),
        }
    }

    /// Finds the request's session and its input. A retry delivers the user's answer and becomes a
    /// `wait` for its script.
    fn route(&self, request: CallToolRequestParams) -> Result<Request, NoSession> {
        let mut input: JsonObject = request.arguments.unwrap_or_default();
        let name = match input.remove("session") {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(name)) if name.len() <= 100 => name.trim().to_owned(),
            Some(_) => return Err(NoSession::BadName),
        };
        let is_unnamed = self.is_shared && name.is_empty();
        if let Some(state) = request.request_state {
            let (session, retry) = self.sessions.resume(&state).ok_or(NoSession::StaleRetry)?;
            let response = request.input_responses.and_then(|mut all| all.remove(QUESTION_KEY));
            let result = response.and_then(|response| serde_json::from_value(response).ok());
            if let Some((question, result)) = retry.question.upgrade().zip(result) {
                question.answer(Answer::from(&result));
            }
            let input = json!({"action": "wait", "script_id": retry.script_id, "wait_ms": input.get("wait_ms")});
            return Ok(Request { session, input, is_unnamed, round: retry.round });
        }
        let session = match self.is_shared {
            true if is_unnamed && !input.get("code").is_some_and(Value::is_string) => {
                return Err(NoSession::NotGiven);
            }
            true if is_unnamed => self.sessions.get_or_make(&unguessable())?,
            true => self.sessions.get(&name).ok_or(NoSession::Unknown)?,
            false => self.sessions.get_or_make(if name.is_empty() { "default" } else { &name })?,
        };
        Ok(Request { session, input: input.into(), is_unnamed, round: 0 })
    }

    fn present(&self, session: &Session, reply: ModelReply, is_unnamed: bool) -> CallToolResponse {
        let mut lines = vec![reply.text];
        if !reply.files.is_empty() {
            lines.push(text::workspace(session.tool.workspace().path()));
        }
        if reply.result.is_some_and(|result| result.exception.as_deref() == Some("NameError")) {
            lines.extend(self.missing_servers());
        }
        lines.extend(session.approvals.is_waiting().then(|| text::AWAITS_APPROVAL.into()));
        lines.extend(is_unnamed.then(|| text::session(&session.name)));
        let images =
            reply.images.iter().map(|image| ContentBlock::image(image.base64(), &image.mime_type));
        let content = [ContentBlock::text(lines.join("\n"))].into_iter().chain(images).collect();
        // A reply with an image is never marked as an error, because Anthropic's API refuses such a
        // result, and then the whole conversation. The text still says how the script ended.
        if reply.is_error && reply.images.is_empty() {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        }
        .into()
    }
}

/// Waits for the call's reply, and meanwhile reports progress and asks for approvals. From protocol
/// 2026-07-28 a server cannot send requests to the client, so a question is returned as `Err`, and
/// the client retries the request with the answer.
async fn follow(
    session: &Session,
    mut pending: PendingCall,
    round: u32,
    context: &RequestContext<RoleServer>,
) -> Result<ModelReply, InputRequiredResult> {
    let retries = context
        .protocol_version()
        .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
    let began = Instant::now();
    let mut progress = interval_at(began + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
    loop {
        // No question is asked until the call has a script id, because a retry resumes by that id.
        let script_id = pending.script_id().map(str::to_owned);
        let advance = poll_fn(|cx| match pending.poll_unpin(cx) {
            Poll::Pending if pending.script_id() != script_id.as_deref() => Poll::Ready(None),
            polled => polled.map(Some),
        });
        let question = tokio::select! {
            biased;
            reply = advance => match reply {
                Some(reply) => return Ok(reply),
                None => continue,
            },
            question = session.approvals.next(!retries), if script_id.is_some() && can_ask(context) => question,
            now = progress.tick() => {
                if let Some(token) = context.meta.get_progress_token() {
                    let seconds = (now - began).as_secs() as f64;
                    let note = ProgressNotificationParam::new(token, seconds).with_message(text::STILL_RUNNING);
                    context.peer.notify_progress(note).await.ok();
                }
                continue;
            }
        };
        let Some(script_id) = script_id.filter(|_| retries) else {
            ask(question, context);
            continue;
        };
        pending.let_go();
        if round == MOST_ROUNDS {
            return Ok(session.tool.call(json!({"script_id": script_id, "wait_ms": 1})).await);
        }
        let form = InputRequest::Elicitation(ElicitRequest::new(question.form()));
        let retry = Retry { script_id, question: Arc::downgrade(&question), round: round + 1 };
        return Err(InputRequiredResult::new(
            Some([(QUESTION_KEY.into(), form)].into()),
            Some(session.register_retry(retry)),
        ));
    }
}

/// Sends the question to the client as an elicitation request. The question can outlast the
/// `code_execution` request, and is withdrawn when its tool call stops waiting.
fn ask(question: Arc<Question>, context: &RequestContext<RoleServer>) {
    let peer = context.peer.clone();
    let mut asking = Box::pin(async move {
        let request = ServerRequest::ElicitRequest(ElicitRequest::new(question.form()));
        let Ok(sent) =
            peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await
        else {
            return question.answer(Answer::CannotAsk);
        };
        let withdrawal = CancelledNotificationParam::new(Some(sent.id.clone()), None);
        match question.over.run_until_cancelled(sent.await_response()).await {
            Some(Ok(ClientResult::ElicitResult(result))) => question.answer(Answer::from(&result)),
            Some(_) => question.answer(Answer::CannotAsk),
            None => drop(peer.notify_cancelled(withdrawal).await),
        }
    });
    // The first poll happens in the request's own task, so that the question is sent on that
    // request's stream.
    if asking.as_mut().now_or_never().is_none() {
        tokio::spawn(asking);
    }
}
