//! A `CodeExecution` whose wakes, progress and replies go to listeners.

use std::future::poll_fn;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::task::{Poll, ready};

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use serde_json::Value;
use toolcell::{CodeExecution, CodeExecutionOptions, PendingCall, SettingKind, Turn};

use crate::event::json;
use crate::mailbox::Ticket;
use crate::{Engine, Error, Event, Listener, Outcome, Toolset, engine};

/// The ticket of an agent's latest call, which gets the wakes and progress of all its scripts.
type Latest<L> = Mutex<Arc<Ticket<L>>>;

/// One agent's tool.
pub struct Agent<L> {
    /// The library's tool. Calls go through [`Request::Call`](crate::Request::Call).
    pub tool: CodeExecution,
    tools: Arc<Toolset>,
    /// Only the agent's scripts hold it strongly. A listener refers to its agent, so an idle agent
    /// that held one could never be collected.
    latest: Arc<Mutex<Weak<Latest<L>>>>,
}

/// The library's options, as a package has them.
#[expect(missing_docs)]
pub struct AgentOptions {
    pub label: String,
    pub workspace: Option<PathBuf>,
    /// In seconds.
    pub default_wait: Option<f64>,
    pub wants_wakes: bool,
    pub wants_progress: bool,
}

impl<L: Listener> Agent<L> {
    /// The caller must keep the engine for as long as it uses the agent.
    pub fn new(engine: &Engine, tools: Arc<Toolset>, options: AgentOptions) -> Result<Self, Error> {
        let latest = Arc::<Mutex<Weak<Latest<L>>>>::default();
        let shared = latest.clone();
        let ticket = move || shared.lock().upgrade().map(|latest| latest.lock().clone());
        let on_wake = options.wants_wakes.then(|| Ticket::wake_handler(ticket.clone()));
        let tell =
            move |event| ticket().iter().for_each(|to| to.post(Event::Progress(json(&event))));
        let options = CodeExecutionOptions {
            label: options.label,
            workspace: engine::workspace(options.workspace)?,
            default_wait: options.default_wait.map(SettingKind::duration).transpose()?,
            on_wake,
            on_event: options.wants_progress.then(|| Arc::new(tell) as _),
        };
        let tool = engine.runtime.code_execution(tools.with::<L, _>(None, ()), options)?;
        Ok(Self { tool, tools, latest })
    }

    /// The tool's definition, as JSON.
    pub fn definition(&self) -> String {
        json(self.tool.definition())
    }

    pub(crate) fn call(
        &self,
        input: String,
        turn: Option<&Turn>,
        ticket: &Arc<Ticket<L>>,
    ) -> Arc<PendingReply> {
        let latest = {
            let mut weak = self.latest.lock();
            let latest = weak.upgrade().unwrap_or_else(|| Arc::new(Mutex::new(ticket.clone())));
            (*weak, *latest.lock()) = (Arc::downgrade(&latest), ticket.clone());
            latest
        };
        let tools = Arc::new(self.tools.with(Some(ticket.clone()), latest));
        let call = match turn {
            Some(turn) => turn.call_with(Value::String(input), tools),
            None => self.tool.call_with(Value::String(input), tools),
        };
        Arc::new(PendingReply { call: Mutex::new(Some(call)), task: AtomicWaker::new() })
    }
}

/// A call that the host's thread can cancel while the library's thread waits for it.
pub(crate) struct PendingReply {
    call: Mutex<Option<PendingCall>>,
    task: AtomicWaker,
}

impl PendingReply {
    /// Drops the call at once, which aborts its foreground script.
    pub fn cancel(&self) {
        drop(self.call.lock().take());
        self.task.wake();
    }

    pub fn wait(self: Arc<Self>) -> impl Future<Output = Result<Outcome, Error>> {
        poll_fn(move |cx| {
            self.task.register(cx.waker());
            let mut call = self.call.lock();
            let reply = ready!(call.as_mut().ok_or(Error::Cancelled)?.poll_unpin(cx));
            *call = None;
            Poll::Ready(Ok(Outcome::Reply(reply)))
        })
    }
}
