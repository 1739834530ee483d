//! All that a package can ask of the library's thread.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use toolcell::{AbortHandle, Runner, Turn, Workspace};

use crate::agent::PendingReply;
use crate::{Agent, Engine, Error, Listener, Mailbox, Outcome, Script, Toolset};

/// Each request ends in one [`Event::Done`](crate::Event::Done).
#[expect(missing_docs, reason = "each variant's comment describes its fields")]
pub enum Request<'a, L> {
    /// Starts Python and the spares.
    Start,
    /// Ends every script and server.
    Close,
    /// Starts the servers of an MCP configuration, and hides the tools that match `deny`.
    Servers { config: PathBuf, deny: Vec<String> },
    /// Runs a script. The runner is claimed before `submit` returns.
    Exec { runner: &'a Runner, tools: &'a Arc<Toolset>, script: Script },
    /// Answers a model's input, which is JSON. The listener gets the tool calls of any script that
    /// this starts, and the agent's wakes and progress until a later call.
    Call { agent: &'a Agent<L>, turn: Option<&'a Turn>, input: String },
    /// Lists a workspace.
    List(Workspace),
    /// Reads a file of a workspace.
    Read(Workspace, PathBuf),
    /// Writes a file of a workspace.
    Write(Workspace, PathBuf, Vec<u8>),
}

pub(crate) type Task = BoxFuture<'static, Result<Outcome, Error>>;

/// Controls the script of a request that is under way. For other requests it does nothing.
pub struct Work(Option<Stoppable>);

enum Stoppable {
    Exec(AbortHandle),
    Call(Arc<PendingReply>),
}

impl Work {
    /// Lets a deferred script begin.
    pub fn begin(&self) {
        if let Some(Stoppable::Exec(exec)) = &self.0 {
            exec.begin();
        }
    }

    /// Stops the script before this returns.
    pub fn abort(&self, reason: &str) {
        match &self.0 {
            Some(Stoppable::Exec(exec)) => exec.abort(reason),
            Some(Stoppable::Call(reply)) => reply.cancel(),
            None => {}
        }
    }
}

impl Engine {
    /// Begins a request, whose events go to `listener` by way of `mailbox`. The listener gets
    /// [`Event::Released`](crate::Event::Released) even if this fails.
    pub fn submit<L: Listener>(
        self: &Arc<Self>,
        request: Request<L>,
        mailbox: &Arc<Mailbox<L>>,
        listener: L,
    ) -> Result<Work, Error> {
        let (ticket, mut work) = (mailbox.ticket(listener), Work(None));
        let task = match request {
            Request::Start => {
                let runtime = self.runtime.clone();
                async move { Ok(runtime.start().await.map(|_| Outcome::Nothing)?) }.boxed()
            }
            Request::Close => self.close().map(|()| Ok(Outcome::Nothing)).boxed(),
            Request::Servers { config, deny } => {
                let servers = self.start_servers(config, deny)?;
                async move { servers.wait().map(|()| Ok(Outcome::Servers(servers.clone()))).await }
                    .boxed()
            }
            Request::Exec { runner, tools, script } => {
                let (exec, task) = script.run(runner, tools, self.runtime.settings(), &ticket)?;
                work.0 = Some(Stoppable::Exec(exec));
                task
            }
            Request::Call { agent, turn, input } => {
                let reply = agent.call(input, turn, &ticket);
                work.0 = Some(Stoppable::Call(reply.clone()));
                reply.wait().boxed()
            }
            Request::List(files) => blocking(move || files.list().map(Outcome::Files)),
            Request::Read(files, path) => blocking(move || files.read(path).map(Outcome::Contents)),
            Request::Write(files, path, data) => {
                blocking(move || files.write(path, data).map(|()| Outcome::Nothing))
            }
        };
        self.spawn(task, ticket);
        Ok(work)
    }
}

fn blocking(work: impl FnOnce() -> io::Result<Outcome> + Send + 'static) -> Task {
    async { Ok(tokio::task::spawn_blocking(work).await.map_err(|_| Error::Panicked)??) }.boxed()
}
