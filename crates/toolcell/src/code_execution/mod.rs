//! The `code_execution` tool of one agent, over runners.

mod actions;
mod board;
mod definition;
mod files;
mod input;
mod logs;
mod pacer;
mod script;
mod text;
mod types;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use types::{CodeExecutionOptions, Definition, Event, EventKind, ModelReply, Wake};

use crate::pool::Pool;
use crate::runner::Role;
use crate::{Runner, RunnerOptions, Tools, Workspace};
use board::{Board, Caller};
use logs::Logs;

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
pub struct CodeExecution(Arc<Agent>);

struct Agent {
    pool: Arc<Pool>,
    tools: Arc<dyn Tools>,
    options: CodeExecutionOptions,
    /// Only its runners keep a temporary one.
    workspace: Workspace,
    logs: Arc<Logs>,
    board: Mutex<Board>,
    /// Notified when the board has changed, or a turn has ended.
    changed: Notify,
}

impl Agent {
    fn text_limit(&self) -> usize {
        text::limit(&self.pool.settings)
    }

    /// Waits until `look` finds what it wants on the board.
    async fn when<T>(&self, mut look: impl FnMut(&mut Board) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.board.lock()) {
                return found;
            }
            changed.await;
        }
    }

    fn call(
        self: &Arc<Self>,
        input: Value,
        tools: Arc<dyn Tools>,
        turn: Arc<CancellationToken>,
    ) -> PendingCall {
        let caller = Arc::new(Caller { turn, ..Caller::default() });
        PendingCall { reply: self.clone().answer(input, tools, caller.clone()).boxed(), caller }
    }
}

impl CodeExecution {
    pub(crate) fn new(
        pool: &Arc<Pool>,
        tools: Arc<dyn Tools>,
        mut options: CodeExecutionOptions,
    ) -> io::Result<Self> {
        let first =
            RunnerOptions { label: options.label.clone(), workspace: options.workspace.take() };
        let runner = Runner::new(pool, tools.clone(), first, Role::Foreground)?;
        let (workspace, mut board) = (runner.workspace().borrowed(), Board::default());
        board.foreground = Some(runner);
        Ok(Self(Arc::new(Agent {
            pool: pool.clone(),
            tools,
            options,
            logs: Arc::new(Logs::new(workspace.clone(), pool.settings.log_limit)),
            workspace,
            board: Mutex::new(board),
            changed: Notify::new(),
        })))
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
        self.0.call(input, tools, Arc::default())
    }

    /// A scope for the calls of one turn of the model.
    pub fn turn(&self) -> Turn {
        Turn { agent: self.0.clone(), scope: Mutex::default() }
    }

    /// Whether any script is running.
    pub fn busy(&self) -> bool {
        self.0.board.lock().running().next().is_some()
    }

    /// Its scripts' working directory. Hold the value to keep a temporary one past `dispose`.
    pub fn workspace(&self) -> Workspace {
        self.0.board.lock().foreground.as_ref().map_or(self.0.workspace.clone(), Runner::workspace)
    }

    /// Stops every script, those in the background too, and refuses every later call.
    pub fn dispose(&self) {
        let mut board = self.0.board.lock();
        let (foreground, stopped) =
            (board.foreground.take(), Vec::from_iter(board.running().map(|e| e.cancel())));
        drop(board);
        drop(foreground);
        stopped.iter().for_each(|script| script.abort(text::DISPOSED_REASON));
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
    agent: Arc<Agent>,
    scope: Mutex<Arc<CancellationToken>>,
}

impl Turn {
    /// As [`CodeExecution::call`]. Once the turn has ended, it is refused.
    pub fn call(&self, input: Value) -> PendingCall {
        self.call_with(input, self.agent.tools.clone())
    }

    /// As [`CodeExecution::call_with`].
    pub fn call_with(&self, input: Value, tools: Arc<dyn Tools>) -> PendingCall {
        self.agent.call(input, tools, self.scope.lock().clone())
    }

    /// Once this returns, the script dispatches no call, and the next turn's can run.
    pub fn end(&self) {
        let scope = self.scope.lock().clone();
        self.close(&scope, text::TURN_ENDED);
    }

    /// Ends the calls made so far, as [`Self::end`] would, and lets the turn run again.
    pub fn reset(&self) {
        let mut scope = self.scope.lock();
        if !scope.is_cancelled() {
            let old = std::mem::take(&mut *scope);
            drop(scope);
            self.close(&old, text::TURN_RESET);
        }
    }

    fn close(&self, scope: &Arc<CancellationToken>, reason: &str) {
        let board = self.agent.board.lock();
        scope.cancel();
        let awaited = board.running().filter(|entry| {
            !entry.script.is_background
                && entry.callers.iter().any(|caller| Arc::ptr_eq(&caller.turn, scope))
        });
        let stopped: Vec<_> = awaited.map(|entry| entry.abort.clone()).collect();
        drop(board);
        stopped.iter().for_each(|script| script.abort(reason));
        self.agent.changed.notify_waiters();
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
    reply: BoxFuture<'static, ModelReply>,
    caller: Arc<Caller>,
}

impl PendingCall {
    /// The script that it waits on, once there is one.
    pub fn script_id(&self) -> Option<&str> {
        self.caller.script.get().map(String::as_str)
    }

    /// Stops waiting, and lets the script go on. A later `wait` has all of its output.
    pub fn let_go(self) {
        self.caller.has_let_go.store(true, Relaxed);
    }
}

impl Future for PendingCall {
    type Output = ModelReply;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<ModelReply> {
        self.reply.poll_unpin(cx)
    }
}
