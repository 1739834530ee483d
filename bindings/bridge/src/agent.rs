//! A `CodeExecution` whose replies go to a mailbox.

use std::future::poll_fn;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use serde_json::Value;
use toolcell::{CodeExecution, CodeExecutionOptions, ModelReply, PendingCall, Turn};

use crate::engine::{self, Done, Engine};
use crate::runner::{json, take_data};
use crate::{Kind, Ticket, Toolset, settings};

/// One agent's tool. It dereferences to the library's `CodeExecution`.
pub struct Agent {
    tool: CodeExecution,
    tools: Arc<Toolset>,
    listener: Arc<Mutex<Weak<Ticket>>>,
    /// Keeps `listener` alive until `dispose`. Each script also holds it, to post its last event.
    held_listener: Mutex<Option<Arc<Ticket>>>,
    engine: Arc<Engine>,
}

impl Deref for Agent {
    type Target = CodeExecution;

    fn deref(&self) -> &Self::Target {
        &self.tool
    }
}

/// A call that has not been answered.
#[derive(Default)]
pub struct CallHandle {
    call: Mutex<Option<PendingCall>>,
    task: AtomicWaker,
}

impl CallHandle {
    /// Drops the pending call at once, which aborts its foreground script. The request then fails.
    pub fn cancel(&self) {
        drop(self.call.lock().take());
        self.task.wake();
    }
}

impl Agent {
    /// Wakes and events are posted only if they are wanted.
    pub fn new(
        engine: &Arc<Engine>,
        tools: Arc<Toolset>,
        label: String,
        workspace: Option<PathBuf>,
        default_wait: Option<f64>,
        [wants_wakes, wants_events]: [bool; 2],
    ) -> Result<Self, String> {
        let listener = Arc::<Mutex<Weak<Ticket>>>::default();
        let (woken, told) = (listener.clone(), listener.clone());
        let tell = move |event| {
            told.lock()
                .upgrade()
                .iter()
                .for_each(|to| to.post(Kind::Event, json(&event), Vec::new()))
        };
        let options = CodeExecutionOptions {
            label,
            workspace: engine::workspace(workspace)?,
            default_wait: default_wait.map(settings::duration).transpose()?,
            on_wake: wants_wakes.then(|| Ticket::waker(move || woken.lock().upgrade())),
            on_event: wants_events.then(|| Arc::new(tell) as _),
        };
        let tool = engine.runtime.code_execution(tools.with(None), options);
        Ok(Self {
            tool: tool.map_err(|error| error.to_string())?,
            tools,
            listener,
            held_listener: Mutex::default(),
            engine: engine.clone(),
        })
    }

    /// Posts all later wakes and events under this ticket.
    pub fn listen(&self, ticket: Arc<Ticket>) {
        *self.listener.lock() = Arc::downgrade(&ticket);
        *self.held_listener.lock() = Some(ticket);
    }

    /// Disposes of the tool and releases its listener. The host's hooks often refer to the tool, and
    /// would otherwise keep it from being collected.
    pub fn dispose(&self) {
        self.tool.dispose();
        self.held_listener.lock().take();
    }

    /// The tool's definition, as JSON.
    pub fn definition(&self) -> String {
        json(self.tool.definition())
    }

    /// Answers the model's input. The ticket lasts until any script that this call starts has ended,
    /// because that script's tool calls are posted under it.
    pub fn call(&self, input: String, turn: Option<&Turn>, ticket: Arc<Ticket>) -> Arc<CallHandle> {
        let mut tools = self.tools.with(Some(ticket.clone()));
        tools.listener = self.held_listener.lock().clone();
        let (input, tools) = (Value::String(input), Arc::new(tools));
        let call = match turn {
            Some(turn) => turn.call_with(input, tools),
            None => self.tool.call_with(input, tools),
        };
        let handle = Arc::new(CallHandle { call: Mutex::new(Some(call)), ..CallHandle::default() });
        let held = handle.clone();
        self.engine.spawn(
            ticket,
            poll_fn(move |cx| {
                held.task.register(cx.waker());
                let mut call = held.call.lock();
                let Some(pending) = call.as_mut() else {
                    return Poll::Ready(Err("cancelled".into()));
                };
                let reply = std::task::ready!(pending.poll_unpin(cx));
                *call = None;
                Poll::Ready(Ok(describe(reply)))
            }),
        );
        handle
    }
}

/// The result's images are the last of the reply's, so their data is sent once.
fn describe(mut reply: ModelReply) -> Done {
    reply.result.iter_mut().for_each(|result| drop(take_data(&mut result.images)));
    let data = take_data(&mut reply.images);
    (json(reply), data)
}
