//! Keeps a script's calls back until the user has allowed them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use toolcell::{Call, CallFuture, Catalog, ReadyFuture, ToolError, Tools};

use super::text;
use crate::{Globs, Servers};

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Once,
    ForScript,
    ForSession,
    Declined,
    /// The user closed the question without answering. The script's later calls of that tool are
    /// refused without asking again.
    Dismissed,
    CannotAsk,
    TooLarge,
}

impl Answer {
    pub fn from(result: &ElicitResult) -> Self {
        match (&result.action, result.content.as_ref().and_then(|form| form["allow"].as_str())) {
            (ElicitationAction::Accept, Some("script")) => Self::ForScript,
            (ElicitationAction::Accept, Some("session")) => Self::ForSession,
            (ElicitationAction::Accept, _) => Self::Once,
            (ElicitationAction::Decline, _) => Self::Declined,
            _ => Self::Dismissed,
        }
    }
}

/// A request for the user's approval of one tool call. It is open for as long as the call waits.
pub struct Question {
    message: String,
    answer: Mutex<Option<oneshot::Sender<Answer>>>,
    /// Cancelled when the call no longer waits.
    pub over: CancellationToken,
}

impl Question {
    pub fn form(&self) -> ElicitRequestParams {
        let allow = json!({
            "type": "string",
            "title": "Allow",
            "enum": ["once", "script", "session"],
            "enumNames": ["Only this call", "This tool, in this script", "This tool, in this session"],
            "default": "once",
        });
        let schema = json!({"type": "object", "properties": {"allow": allow}});
        serde_json::from_value(
            json!({"mode": "form", "message": self.message, "requestedSchema": schema}),
        )
        .expect("the form is valid")
    }

    /// Only the first answer counts, and none once the call has stopped waiting.
    pub fn answer(&self, answer: Answer) {
        self.answer.lock().take().map(|sender| sender.send(answer));
    }

    fn is_open(&self) -> bool {
        self.answer.lock().as_ref().is_some_and(|sender| !sender.is_closed())
    }
}

/// The tools that the user has allowed for one session, and the session's open questions.
#[derive(Default)]
pub struct Approvals {
    allowed: Mutex<HashSet<String>>,
    /// Each question, with a flag that is set once it is claimed for an elicitation request.
    questions: Mutex<Vec<(Weak<Question>, bool)>>,
    asked: Notify,
}

impl Approvals {
    /// Waits for an open question that is not claimed. If `claim` is true, the question is claimed,
    /// so that it is not returned again.
    pub async fn next(&self, claim: bool) -> Arc<Question> {
        loop {
            let asked = self.asked.notified();
            let next = self.questions.lock().iter_mut().find_map(|(question, is_claimed)| {
                let question = question.upgrade().filter(|q| q.is_open() && !*is_claimed)?;
                *is_claimed = claim;
                Some(question)
            });
            match next {
                Some(question) => return question,
                None => asked.await,
            }
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.questions.lock().iter().flat_map(|(q, _)| q.upgrade()).any(|q| q.is_open())
    }

    async fn ask(&self, call: &Call) -> Answer {
        let ((sender, answer), over) = (oneshot::channel(), CancellationToken::new());
        let _over = over.clone().drop_guard();
        // The arguments are parsed exactly as for the server, so that the user sees what is sent.
        let arguments =
            Value::Object(serde_json::from_str(call.arguments.get()).unwrap_or_default());
        let Some(message) = text::question(&call.tool, &arguments) else { return Answer::TooLarge };
        drop(arguments);
        let question = Arc::new(Question { message, answer: Mutex::new(Some(sender)), over });
        {
            let mut questions = self.questions.lock();
            questions.retain(|(question, _)| question.strong_count() > 0);
            questions.push((Arc::downgrade(&question), false));
        }
        self.asked.notify_waiters();
        answer.await.unwrap_or(Answer::Dismissed)
    }
}

/// The servers as one script's `Tools`, which hold back each call that needs the user's approval.
#[derive(Clone)]
pub struct Guarded {
    pub servers: Servers,
    pub allow: Globs,
    pub approvals: Arc<Approvals>,
    pub can_ask: bool,
    pub spelling: toolcell::Spelling,
    /// The answers that hold for this script. The lock lets one question be open at a time, so
    /// that an answer can cover the calls that wait behind it.
    pub answers: Arc<tokio::sync::Mutex<HashMap<String, Answer>>>,
}

impl Guarded {
    fn runs_unasked(&self, tool: &str) -> bool {
        self.servers.catalog().get(tool).is_some_and(|tool| tool.read_only)
            || self.allow.matches(tool)
            || self.approvals.allowed.lock().contains(tool)
    }

    async fn decide(&self, call: &Call) -> Answer {
        let mut standing = self.answers.lock().await;
        let answer = match standing.get(&call.tool) {
            _ if self.runs_unasked(&call.tool) => Answer::Once,
            Some(answer) => *answer,
            None if self.can_ask => self.approvals.ask(call).await,
            None => Answer::CannotAsk,
        };
        match answer {
            Answer::ForSession => _ = self.approvals.allowed.lock().insert(call.tool.clone()),
            Answer::ForScript | Answer::Dismissed => _ = standing.insert(call.tool.clone(), answer),
            Answer::Once | Answer::Declined | Answer::CannotAsk | Answer::TooLarge => {}
        }
        answer
    }
}

impl Tools for Guarded {
    fn catalog(&self) -> Catalog {
        self.servers.catalog()
    }

    fn ready(&self, name: Option<&str>) -> Option<ReadyFuture> {
        self.servers.ready(name)
    }

    fn call(&self, call: Call) -> CallFuture {
        if self.runs_unasked(&call.tool) {
            return self.servers.call(call);
        }
        call.hold_back();
        let guarded = self.clone();
        Box::pin(async move {
            crate::server::count_values(&call)?;
            let refusal = match call.wait_on_person(guarded.decide(&call)).await {
                Answer::Declined | Answer::Dismissed => text::declined(&call.tool),
                Answer::CannotAsk => text::cannot_ask(&call.tool, guarded.spelling),
                Answer::TooLarge => text::too_large_to_ask(&call.tool, guarded.spelling),
                Answer::Once | Answer::ForScript | Answer::ForSession => match call.release() {
                    true => return guarded.servers.call(call).await,
                    false => String::new(),
                },
            };
            Err(ToolError::Unsent(refusal))
        })
    }
}
