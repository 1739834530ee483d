//! A runtime, and the thread that does its work.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolcell::{Runner, RunnerOptions, Runtime, Spelling, Workspace};
use toolcell_mcp::{Config, Globs, Servers};

use crate::mailbox::Ticket;
use crate::request::Task;
use crate::{Error, Event, Listener, exit, settings};

/// A runtime on a thread of its own. The thread ends once the engine is dropped and its requests
/// are done.
pub struct Engine {
    pub(crate) runtime: Runtime,
    executor: Handle,
    servers: Arc<Mutex<Vec<Servers>>>,
    _running: DropGuard,
}

async fn close(runtime: Runtime, servers: Arc<Mutex<Vec<Servers>>>) {
    runtime.close().await;
    let servers = servers.lock().clone();
    join_all(servers.iter().map(Servers::close)).await;
}

impl Engine {
    /// `settings` is a JSON object, with the names and units of this spelling.
    pub fn new(settings: &str, spelling: Spelling) -> Result<Arc<Self>, Error> {
        let settings = settings::parse(settings, spelling)?;
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let runtime = {
            let _within = executor.enter();
            Runtime::new(settings)
        };
        let dropped = CancellationToken::new();
        let engine = Self {
            runtime: runtime.clone(),
            executor: executor.handle().clone(),
            servers: Arc::default(),
            _running: dropped.clone().drop_guard(),
        };
        let closing = close(runtime, engine.servers.clone());
        let work = move || {
            executor.block_on(async {
                dropped.cancelled().await;
                closing.await;
            });
            exit::unregister();
        };
        let thread = std::thread::Builder::new().name("toolcell".into()).spawn(work)?;
        exit::register(engine.runtime.clone(), engine.executor.clone(), thread.thread().id());
        Ok(Arc::new(engine))
    }

    /// The runner has no tools of its own, as each script brings them. The caller must keep the
    /// engine for as long as it uses the runner.
    pub fn runner(&self, label: String, folder: Option<PathBuf>) -> Result<Runner, Error> {
        let options = RunnerOptions { label, workspace: workspace(folder)? };
        Ok(self.runtime.runner_with(toolcell::Functions::new(), options)?)
    }

    /// Runs the task on the engine's thread and posts its outcome. The thread lasts until then.
    pub(crate) fn spawn<L: Listener>(self: &Arc<Self>, task: Task, ticket: Arc<Ticket<L>>) {
        let engine = self.clone();
        self.executor.spawn(async move {
            let done = AssertUnwindSafe(task).catch_unwind().await;
            ticket.post_last(Event::Done(done.unwrap_or(Err(Error::Panicked)).into()));
            drop(engine);
        });
    }

    pub(crate) fn close(&self) -> impl Future<Output = ()> + use<> {
        close(self.runtime.clone(), self.servers.clone())
    }

    pub(crate) fn start_servers(&self, path: PathBuf, deny: Vec<String>) -> Result<Servers, Error> {
        let config = Config { deny: Globs::new(deny), ..Config::load(path)? };
        let _within = self.executor.enter();
        let servers = Servers::start(config, self.runtime.settings());
        self.servers.lock().push(servers.clone());
        Ok(servers)
    }
}

pub(crate) fn workspace(path: Option<PathBuf>) -> Result<Option<Workspace>, Error> {
    path.map(|path| Workspace::at(&path).map_err(|error| Error::Workspace(path, error))).transpose()
}
