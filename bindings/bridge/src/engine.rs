//! A runtime, and the thread that does its work.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolcell::{Runtime, Spelling, Workspace};
use toolcell_mcp::{Config, Globs, Servers};

use crate::{Kind, Ticket, exit, settings};

/// A runtime on a thread of its own. The thread ends once the engine and its runners are dropped.
pub struct Engine {
    pub(crate) runtime: Runtime,
    executor: Handle,
    servers: Arc<Mutex<Vec<Servers>>>,
    _running: DropGuard,
}

pub(crate) type Done = (String, Vec<Vec<u8>>);

async fn close(runtime: Runtime, servers: Arc<Mutex<Vec<Servers>>>) {
    runtime.close().await;
    let servers = servers.lock().clone();
    join_all(servers.iter().map(Servers::close)).await;
}

impl Engine {
    /// An error begins with the name of the setting that is wrong.
    pub fn new(settings: &str, spelling: Spelling) -> Result<Arc<Self>, String> {
        let settings = settings::parse(settings, spelling)?;
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let executor = executor.map_err(|error| error.to_string())?;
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
        let thread = std::thread::Builder::new().name("toolcell".into());
        let thread = thread.spawn(work).map_err(|error| error.to_string())?;
        exit::register(engine.runtime.clone(), engine.executor.clone(), thread.thread().id());
        Ok(Arc::new(engine))
    }

    /// Runs the work on the engine's thread and posts its outcome. The thread lasts until then.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        ticket: Arc<Ticket>,
        work: impl Future<Output = Result<Done, String>> + Send + 'static,
    ) {
        let engine = self.clone();
        self.executor.spawn(async move {
            let done = AssertUnwindSafe(work).catch_unwind().await;
            match done.unwrap_or(Err("toolcell has a bug, and panicked".into())) {
                Ok((text, blobs)) => ticket.post(Kind::Done, text, blobs),
                Err(cause) => ticket.post(Kind::Failed, cause, Vec::new()),
            }
            drop(engine);
        });
    }

    /// Does file work off the host's loop.
    pub fn spawn_blocking(
        self: &Arc<Self>,
        ticket: Arc<Ticket>,
        work: impl FnOnce() -> std::io::Result<Done> + Send + 'static,
    ) {
        self.spawn(ticket, async {
            tokio::task::spawn_blocking(work)
                .await
                .unwrap_or_else(|e| Err(e.into()))
                .map_err(|e| e.to_string())
        });
    }

    /// Starts Python and the spares.
    pub fn start(self: &Arc<Self>, ticket: Arc<Ticket>) {
        let runtime = self.runtime.clone();
        self.spawn(ticket, async move {
            runtime.start().await.map(|_| Done::default()).map_err(|error| error.to_string())
        });
    }

    /// Ends every script and server.
    pub fn close(self: &Arc<Self>, ticket: Arc<Ticket>) {
        let closing = close(self.runtime.clone(), self.servers.clone());
        self.spawn(ticket, async {
            closing.await;
            Ok(Done::default())
        });
    }

    /// Starts the servers of an MCP configuration. Its result, once all have started or failed,
    /// maps the names of those that failed to the cause.
    pub fn servers(
        self: &Arc<Self>,
        path: PathBuf,
        deny: Vec<String>,
        ticket: Arc<Ticket>,
    ) -> Result<Servers, String> {
        let config =
            Config::load(path).map_err(|error| format!("cannot use the configuration {error}"))?;
        let _within = self.executor.enter();
        let servers =
            Servers::start(Config { deny: Globs::new(deny), ..config }, self.runtime.settings());
        self.servers.lock().push(servers.clone());
        let starting = servers.clone();
        self.spawn(ticket, async move {
            starting.wait().await;
            let failures = starting.failures().map(|(name, cause)| (name.to_owned(), cause.into()));
            Ok((Value::from(Map::from_iter(failures)).to_string(), Vec::new()))
        });
        Ok(servers)
    }
}

pub(crate) fn workspace(path: Option<PathBuf>) -> Result<Option<Workspace>, String> {
    let open = |path: PathBuf| {
        Workspace::at(&path)
            .map_err(|error| format!("cannot use the workspace {}: {error}", path.display()))
    };
    path.map(open).transpose()
}
