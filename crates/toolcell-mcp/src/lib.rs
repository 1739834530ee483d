//! MCP servers as the [`Tools`] of toolcell scripts, and a [`Gateway`] that serves those over MCP.
//!
//! Tool `t` of server `s` is named `s--t`, and a script calls it as `s__t`.
//!
//! ```no_run
//! use toolcell::{Runtime, Settings};
//! use toolcell_mcp::{Config, Servers};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let runtime = Runtime::new(Settings::default());
//! let servers = Servers::start(Config::load("mcp.json")?, runtime.settings());
//! let runner = runtime.runner(servers.clone())?;
//!
//! let script = "print(await git__git_log(repo_path='.'))";
//! print!("{}", runner.exec(script).await.stdout);
//!
//! runtime.close().await;
//! servers.close().await;
//! # Ok(()) }
//! ```

mod config;
mod connection;
mod failure;
mod gateway;
mod globs;
mod reply;
mod server;
mod stdio;

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use toolcell::{Call, CallFuture, Catalog, ReadyFuture, Settings, ToolError, Tools, python_name};

pub use config::{Config, ConfigError, Launch, ServerConfig, Transport};
pub use gateway::{Gateway, GatewayOptions, HttpOptions};
pub use globs::Globs;
use server::{Common, Server};

/// A set of MCP servers, which run side by side outside the sandbox. Clones share the servers.
///
/// If a server fails, only its own tools are unavailable. A server that exits is started again by
/// the next call of one of its tools.
#[derive(Clone)]
pub struct Servers(Arc<Shared>);

struct Shared {
    servers: Vec<Arc<Server>>,
    /// The cached catalog, with the value that `Common::changes` had when the catalog was built.
    catalog: Mutex<(u64, Catalog)>,
    tasks: TaskTracker,
    common: Common,
    _stop_on_drop: DropGuard,
}

/// How one server is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// The server has not listed its tools yet.
    Starting,
    /// The server accepts calls.
    Ready {
        /// How many of the server's tools are enabled.
        tools: usize,
        /// The protocol version that the server speaks.
        protocol: String,
    },
    /// The server could not be started, or has ended, for this cause.
    Failed(String),
}

impl Servers {
    /// Starts every server without waiting for any. Call this within a tokio runtime.
    pub fn start(config: Config, settings: &Settings) -> Self {
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        // The message limit is three times the reply limit, because a result may hold its content
        // twice, as text and as structured content, and JSON escaping enlarges both.
        let message_limit = settings.reply_limit.saturating_mul(3).max(1 << 24);
        let _stop_on_drop = stop.clone().drop_guard();
        let common = Common { message_limit, deny: config.deny, changes: Default::default(), stop };
        let start = |config| Server::start(config, common.clone(), &tasks);
        let servers = config.servers.into_iter().map(start).collect();
        tasks.close();
        Self(Arc::new(Shared { servers, catalog: Mutex::default(), tasks, common, _stop_on_drop }))
    }

    /// Waits until every server has started or failed.
    pub async fn wait(&self) {
        join_all(self.0.servers.iter().map(|server| server.settled())).await;
    }

    /// Each server's name and status, in the order of the configuration.
    pub fn statuses(&self) -> impl Iterator<Item = (&str, Status)> {
        self.0.servers.iter().map(|server| (server.name.as_str(), server.status()))
    }

    /// The name of each server that has failed, and the cause.
    pub fn failures(&self) -> impl Iterator<Item = (&str, String)> {
        self.statuses().filter_map(|(name, status)| match status {
            Status::Failed(cause) => Some((name, cause)),
            _ => None,
        })
    }

    fn changes(&self) -> tokio::sync::watch::Receiver<u64> {
        self.0.common.changes.subscribe()
    }

    /// The patterns that hide tools.
    pub fn denied(&self) -> &Globs {
        &self.0.common.deny
    }

    /// Ends every server, and waits until they are gone. Dropping the last clone ends them too.
    pub async fn close(&self) {
        self.0.common.stop.cancel();
        self.0.tasks.wait().await;
    }
}

impl Tools for Servers {
    fn catalog(&self) -> Catalog {
        let servers = &self.0.servers;
        let revision = *self.0.common.changes.borrow();
        let mut made = self.0.catalog.lock();
        if made.0 != revision {
            // If tools of two servers get the same `server--tool` name, the first server must win,
            // as it does in `call`. `Catalog::new` keeps the last duplicate, hence the reversal.
            let tools =
                servers.iter().rev().flat_map(|server| server.tools.lock().clone().into_values());
            *made = (revision, Catalog::new(tools));
        }
        made.1.clone()
    }

    /// Waits for the starting servers that could have a tool of this name.
    fn ready(&self, name: Option<&str>) -> Option<ReadyFuture> {
        let may_offer = |server: &Server| {
            name.is_none_or(|name| python_name(name).starts_with(&python_name(&server.prefix())))
        };
        let needed = self.0.servers.iter().filter(|it| it.is_starting() && may_offer(it));
        let needed = Vec::from_iter(needed.cloned());
        (!needed.is_empty()).then(|| -> ReadyFuture {
            Box::pin(
                async move { drop(join_all(needed.iter().map(|server| server.settled())).await) },
            )
        })
    }

    fn call(&self, call: Call) -> CallFuture {
        let server = self
            .0
            .servers
            .iter()
            .find(|server| server.tools.lock().contains_key(&call.tool))
            .cloned();
        Box::pin(async move {
            let server = server.ok_or_else(|| {
                ToolError::Unsent(format!("no server offers {} any more", call.tool))
            })?;
            server.call(call).await
        })
    }
}
