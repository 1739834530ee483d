//! The `code_execution` tool of one agent, over runners.
//!
//! `state` decides, `text` words the replies, and `driver` connects both to runners.

mod definition;
mod driver;
mod events;
mod files;
mod input;
mod logs;
mod pacer;
mod state;
mod text;
mod types;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

pub use types::{CodeExecutionOptions, Definition, Event, EventKind, ModelReply, Wake};

use crate::pool::Pool;
use crate::{Tools, Workspace};
use driver::Driver;
use state::{CallId, State, TurnId};

/// The `code_execution` tool of one agent. Hand the model its [`definition`](Self::definition),
/// pass the model's input to [`call`](Self::call), and pass back the reply.
///
/// Dropping it disposes of it.
///
/// ```
/// # use toolcell::{CodeExecutionOptions, Functions, Runtime, Settings};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let runtime = Runtime::new(Settings::default());
/// let tool = runtime.code_execution(Functions::new(), CodeExecutionOptions::default())?;
/// assert_eq!(tool.definition().name, "code_execution");
///
/// let turn = tool.turn();
/// let reply = turn.call(serde_json::json!({"code": "print(6 * 7)"})).await;
/// assert_eq!(reply.text, "42");
/// # runtime.close().await; Ok(()) }
/// ```
pub struct CodeExecution(Arc<Driver>);

impl CodeExecution {
    pub(crate) fn new(
        pool: &Arc<Pool>,
        tools: Arc<dyn Tools>,
        options: CodeExecutionOptions,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Driver::new(pool, tools, options)?)))
    }

    /// It stays the same, byte for byte, while the settings and the tools do.
    pub fn definition(&self) -> Definition {
        Definition::new(&self.0.pool.settings, &self.0.tools.catalog(), "", definition::LENGTH)
    }

    /// Answers the model's input: an object, or its JSON text. Bad input gets a reply too.
    pub fn call(&self, input: Value) -> PendingCall {
        self.call_with(input, self.0.tools.clone())
    }

    /// The same, with other tools for a script that this call starts.
    pub fn call_with(&self, input: Value, tools: Arc<dyn Tools>) -> PendingCall {
        PendingCall::new(&self.0, None, input, tools)
    }

    /// A scope for the calls of one turn of the model.
    pub fn turn(&self) -> Turn {
        Turn { driver: self.0.clone(), id: self.0.with_state(State::open_turn) }
    }

    /// Whether any script is running.
    pub fn busy(&self) -> bool {
        self.0.with_state(|state| state.running().next().is_some())
    }

    /// Its scripts' working directory. Hold the value to keep a temporary one past `dispose`.
    pub fn workspace(&self) -> Workspace {
        self.0.workspace()
    }

    /// Stops every script, those in the background too, and refuses every later call.
    pub fn dispose(&self) {
        self.0.dispose();
    }
}

impl Drop for CodeExecution {
    fn drop(&mut self) {
        self.dispose();
    }
}

/// One turn of the model. When it ends or is reset, the foreground script that one of its calls
/// waits on is aborted. Dropping it ends it.
pub struct Turn {
    driver: Arc<Driver>,
    id: TurnId,
}

impl Turn {
    /// As [`CodeExecution::call`]. Once the turn has ended, it is refused.
    pub fn call(&self, input: Value) -> PendingCall {
        self.call_with(input, self.driver.tools.clone())
    }

    /// As [`CodeExecution::call_with`].
    pub fn call_with(&self, input: Value, tools: Arc<dyn Tools>) -> PendingCall {
        PendingCall::new(&self.driver, Some(self.id), input, tools)
    }

    /// Once this returns, the script dispatches no call, and the next turn's can run.
    pub fn end(&self) {
        self.driver.event(|state| state.end_turn(self.id));
    }

    /// Ends the calls made so far, as [`Self::end`] would, and lets the turn run again.
    pub fn reset(&self) {
        self.driver.event(|state| state.reset_turn(self.id));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}

/// The reply to a call, once it has come. Dropping it aborts the foreground script that it waits
/// on, and that ending then leads the next reply.
#[must_use = "a call does nothing until it is polled"]
pub struct PendingCall {
    driver: Arc<Driver>,
    id: CallId,
    reply: BoxFuture<'static, ModelReply>,
    script_id: Option<String>,
}

impl PendingCall {
    fn new(
        driver: &Arc<Driver>,
        turn: Option<TurnId>,
        input: Value,
        tools: Arc<dyn Tools>,
    ) -> Self {
        let id = driver.with_state(|state| state.open_call(turn));
        let reply = driver.clone().answer(id, input, tools).boxed();
        Self { driver: driver.clone(), id, reply, script_id: None }
    }

    /// The script that a `run` or a `wait` waits on, once there is one.
    pub fn script_id(&self) -> Option<&str> {
        self.script_id.as_deref()
    }

    /// Stops waiting, and lets the script go on. A later `wait` has all of its output.
    pub fn let_go(self) {
        self.driver.with_state(|state| state.let_go(self.id));
    }
}

impl Future for PendingCall {
    type Output = ModelReply;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<ModelReply> {
        let poll = self.reply.poll_unpin(cx);
        self.script_id = match &poll {
            Poll::Ready(reply) => reply.script_id.clone(),
            Poll::Pending => {
                self.driver.with_state(|state| state.resumable(self.id)).map(|id| id.to_string())
            }
        };
        poll
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.driver.event(|state| state.drop_call(self.id));
    }
}
