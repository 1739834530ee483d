//! Admits, tracks and logs the tool calls of one script.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::FutureExt;
use serde_json::value::RawValue;
use tokio::task::{AbortHandle, JoinSet};
use toolcell_protocol::CallId;
use tracing::Instrument;

use super::Shared;
use super::answer::{self, Answered, Request};
use super::options::{CallEvent, Hooks};
use crate::cause::ChannelError;
use crate::channel::Channel;
use crate::lifecycle::ExecId;
use crate::result::{CallRecord, CallStatus};
use crate::tools::{Call, CallState, Catalog, Tools};
use crate::units::milliseconds_since;

const LOGGED_CALLS: usize = 1000;
const LOGGED_BYTES: usize = 200;

/// The tool calls of one script. Dropping this value cancels the calls in flight.
pub struct Calls {
    exec: ExecId,
    shared: Arc<Shared>,
    tools: Arc<dyn Tools>,
    catalog: Catalog,
    hooks: Hooks,
    tasks: JoinSet<(CallId, Answered)>,
    in_flight: HashMap<CallId, InFlight>,
    argument_bytes: usize,
    log: VecDeque<CallRecord>,
    count: u64,
}

struct InFlight {
    bytes: usize,
    task: AbortHandle,
    /// `None` for a search or a wake, because requests to the runtime itself are not logged.
    logged: Option<Logged>,
}

struct Logged {
    /// The call's index among all tool calls of the script, from 0.
    index: u64,
    tool: String,
    began: Instant,
    state: Arc<CallState>,
}

impl Calls {
    pub fn new(
        exec: ExecId,
        shared: Arc<Shared>,
        tools: Arc<dyn Tools>,
        catalog: Catalog,
        hooks: Hooks,
    ) -> Self {
        Self {
            exec,
            shared,
            tools,
            catalog,
            hooks,
            tasks: JoinSet::new(),
            in_flight: HashMap::new(),
            argument_bytes: 0,
            log: VecDeque::new(),
            count: 0,
        }
    }

    pub fn waits_on_person(&self) -> bool {
        let mut calls = self.in_flight.values().flat_map(|call| &call.logged);
        calls.any(|call| call.state.waits_on_person())
    }

    /// `bytes` is the size of the call's frame.
    pub fn call(
        &mut self,
        id: CallId,
        tool: &str,
        arguments: &str,
        bytes: usize,
        channel: &Channel,
    ) -> Result<(), ChannelError> {
        self.admit(id, bytes, channel)?;
        let arguments = serde_json::from_str::<Box<RawValue>>(arguments).ok();
        let arguments = arguments
            .filter(|json| json.get().starts_with('{'))
            .ok_or(ChannelError::BadArguments)?;
        let state = CallState::new(self.shared.clone(), self.exec);
        let call = Call { tool: tool.to_owned(), arguments, state };
        let logged = self.log(&call);
        let span = tracing::info_span!(
            parent: &self.hooks.span, "tool_call", tool = logged.tool, number = logged.index + 1
        );
        let settings = self.shared.settings.clone();
        let answer = answer::ask(self.tools.clone(), self.catalog.clone(), call, settings);
        self.spawn(id, bytes, Some(logged), answer.instrument(span));
        Ok(())
    }

    pub fn request(
        &mut self,
        id: CallId,
        request: Request,
        bytes: usize,
        channel: &Channel,
    ) -> Result<(), ChannelError> {
        self.admit(id, bytes, channel)?;
        let answer = answer::serve(request, self.catalog.clone(), self.hooks.on_wake.clone());
        self.spawn(id, bytes, None, answer);
        Ok(())
    }

    /// Fails if the call exceeds the limits on calls in flight, or reuses an id. A correct guest
    /// never does that: it queues excess calls, and frees a slot only once it has read the answer.
    fn admit(&self, id: CallId, bytes: usize, channel: &Channel) -> Result<(), ChannelError> {
        let limits = &self.shared.call_limits;
        let has_room = self.in_flight.len() + channel.unsent_answers() < limits.count
            && self.argument_bytes + bytes <= limits.total_size
            && !self.in_flight.contains_key(&id);
        if has_room { Ok(()) } else { Err(ChannelError::TooManyCalls) }
    }

    fn spawn(
        &mut self,
        id: CallId,
        bytes: usize,
        logged: Option<Logged>,
        answer: impl Future<Output = Answered> + Send + 'static,
    ) {
        let task = self.tasks.spawn(answer.map(move |answer| (id, answer)));
        self.in_flight.insert(id, InFlight { bytes, task, logged });
        self.argument_bytes += bytes;
    }

    fn log(&mut self, call: &Call) -> Logged {
        if self.log.len() == LOGGED_CALLS {
            self.log.pop_front();
        }
        let tool = start_of(&call.tool);
        self.log.push_back(CallRecord {
            tool: tool.clone(),
            arguments: start_of(call.arguments.get()),
            duration_ms: 0.0,
            status: CallStatus::Unsent,
        });
        self.count += 1;
        if let Some(on_call) = &self.hooks.on_call {
            let tool = tool.clone();
            on_call(CallEvent { number: self.count, tool, status: None, duration_ms: 0.0 });
        }
        Logged { index: self.count - 1, tool, began: Instant::now(), state: call.state.clone() }
    }

    /// Ends a call that the script has cancelled. An answer is still sent, because the guest needs
    /// one to free the call's slot.
    pub fn cancel(&mut self, id: CallId, channel: &mut Channel) {
        if self.end(id, None) {
            answer::send(channel, id, Answered::refused(""), &self.shared.settings);
        }
    }

    /// Queues the answers of all finished calls on the channel.
    pub fn poll_answers(&mut self, cx: &mut Context, channel: &mut Channel) -> Poll<()> {
        let mut next = ready!(self.tasks.poll_join_next(cx));
        if next.is_none() {
            return Poll::Pending;
        }
        while let Some(joined) = next {
            if let Ok((id, answered)) = joined
                && self.end(id, Some(answered.status))
            {
                answer::send(channel, id, answered, &self.shared.settings);
            }
            next = self.tasks.try_join_next();
        }
        Poll::Ready(())
    }

    /// Cancels what is still in flight, and returns the log and the number of calls.
    pub fn finish(mut self) -> (Vec<CallRecord>, u64) {
        self.cancel_all();
        (self.log.into(), self.count)
    }

    pub fn cancel_all(&mut self) {
        while let Some(joined) = self.tasks.try_join_next() {
            if let Ok((id, answered)) = joined {
                self.end(id, Some(answered.status));
            }
        }
        for id in Vec::from_iter(self.in_flight.keys().copied()) {
            self.end(id, None);
        }
        self.tasks.abort_all();
    }

    /// Returns false if the call had ended already.
    fn end(&mut self, id: CallId, status: Option<CallStatus>) -> bool {
        let Some(call) = self.in_flight.remove(&id) else { return false };
        call.task.abort();
        self.argument_bytes -= call.bytes;
        let Some(Logged { index, tool, began, state }) = call.logged else { return true };
        let unanswered = if state.end() { CallStatus::Unknown } else { CallStatus::Unsent };
        let (status, duration_ms) = (status.unwrap_or(unanswered), milliseconds_since(began));
        if let Some(place) = index.checked_sub(self.count - self.log.len() as u64) {
            let record = &mut self.log[place as usize];
            (record.status, record.duration_ms) = (status, duration_ms);
        }
        if let Some(on_call) = &self.hooks.on_call {
            on_call(CallEvent { number: index + 1, tool, status: Some(status), duration_ms });
        }
        true
    }
}

fn start_of(text: &str) -> String {
    let end = (0..=LOGGED_BYTES.min(text.len())).rfind(|end| text.is_char_boundary(*end));
    text[..end.unwrap_or(0)].to_owned()
}
