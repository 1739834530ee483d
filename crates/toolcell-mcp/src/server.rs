//! Supervises one MCP server: starts it, lists and calls its tools, and restarts it on demand.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{CallToolRequestParams, PaginatedRequestParams};
use rmcp::service::ServiceError;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell::{Call, Reply, Tool, ToolError};

use crate::config::{Launch, ServerConfig};
use crate::connection::{Connection, Link};
use crate::failure::Failure;
use crate::{Globs, Status, reply};

/// The most JSON values in one call's arguments, and in all large calls in flight to one server.
/// The limit bounds memory, because rmcp holds about 300 bytes for each value.
const MOST_VALUES: usize = 2_000_000;
/// A call with fewer JSON values than this takes no permits, so it never queues behind other calls.
const FEW_VALUES: usize = 4096;

pub fn count_values(call: &Call) -> Result<usize, ToolError> {
    match call.count_values() {
        values @ ..=MOST_VALUES => Ok(values),
        values => Err(ToolError::Unsent(format!(
            "the arguments have {values} values, over the limit of {MOST_VALUES} for an MCP call. \
             Send them in parts, or as one string."
        ))),
    }
}

#[derive(Clone)]
enum State {
    Starting,
    Ready(Arc<Link>),
    Down(Failure),
}

/// What all servers of one configuration share.
#[derive(Clone)]
pub struct Common {
    pub message_limit: usize,
    pub deny: Globs,
    /// Counts the changes of any server's tools.
    pub changes: watch::Sender<u64>,
    pub stop: CancellationToken,
}

pub struct Server {
    pub name: String,
    /// The tools that the server last listed. They are kept after a crash, so that a call of one of
    /// them can restart the server.
    pub tools: Mutex<BTreeMap<String, Tool>>,
    state: watch::Sender<State>,
    /// Has [`MOST_VALUES`] permits. A large call in flight holds one for each of its JSON values.
    values: Semaphore,
    common: Common,
}

impl Server {
    pub fn start(config: ServerConfig, common: Common, tasks: &TaskTracker) -> Arc<Self> {
        let state = config.launch.as_ref().map_or_else(
            |cause| State::Down(Failure::BadEntry(cause.clone())),
            |_| State::Starting,
        );
        let server = Arc::new(Self {
            name: config.name,
            tools: Mutex::default(),
            state: watch::Sender::new(state),
            values: Semaphore::new(MOST_VALUES),
            common,
        });
        if let Ok(launch) = config.launch {
            tasks.spawn(server.clone().supervise(launch));
        }
        server
    }

    pub fn prefix(&self) -> String {
        format!("{}--", self.name)
    }

    pub fn status(&self) -> Status {
        match &*self.state.borrow() {
            State::Starting => Status::Starting,
            State::Ready(link) => {
                Status::Ready { tools: self.tools.lock().len(), protocol: link.protocol() }
            }
            State::Down(cause) => Status::Failed(cause.to_string()),
        }
    }

    pub fn is_starting(&self) -> bool {
        matches!(*self.state.borrow(), State::Starting)
    }

    pub async fn settled(&self) {
        self.when(|state| !matches!(state, State::Starting)).await;
    }

    async fn when(&self, holds: impl FnMut(&State) -> bool) -> State {
        let mut changes = self.state.subscribe();
        let reached = self.common.stop.run_until_cancelled(changes.wait_for(holds)).await;
        reached.and_then(Result::ok).map_or(State::Down(Failure::ShutDown), |state| state.clone())
    }

    async fn supervise(self: Arc<Self>, launch: Launch) {
        while let State::Starting = self.when(|state| matches!(state, State::Starting)).await {
            let start = async {
                let connection =
                    Connection::open(&self.name, &launch.transport, self.common.message_limit)
                        .await?;
                match self.list(&connection.link, &launch).await {
                    Ok(()) => Ok(connection),
                    Err(error) => Err(connection.end(Failure::List(error.into())).await),
                }
            };
            let timeout = launch.start_timeout;
            let Some(started) =
                self.common.stop.run_until_cancelled(tokio::time::timeout(timeout, start)).await
            else {
                return;
            };
            let cause = match started {
                Ok(Ok(connection)) => self.serve(connection, &launch).await,
                Ok(Err(cause)) => cause,
                Err(_) => Failure::Timeout(timeout),
            };
            tracing::debug!(server = self.name, %cause, "an MCP server is down");
            self.state.send_replace(State::Down(cause));
        }
    }

    /// Returns why the server ended.
    async fn serve(&self, mut connection: Connection, launch: &Launch) -> Failure {
        let link = connection.link.clone();
        self.state.send_replace(State::Ready(link.clone()));
        let follow_changes = async {
            loop {
                link.tools_changed().await;
                if let Err(error) = self.list(&link, launch).await {
                    tracing::warn!(server = self.name, %error, "the changed tools could not be listed");
                }
            }
        };
        tokio::select! {
            () = connection.broken() => {}
            () = self.common.stop.cancelled() => {}
            () = follow_changes => {}
        }
        connection.end(Failure::Closed).await
    }

    async fn list(&self, link: &Link, launch: &Launch) -> Result<(), ServiceError> {
        let (mut by_name, mut cursors, mut cursor) = (BTreeMap::new(), HashSet::new(), None);
        while link.offers_tools() && cursors.insert(cursor.clone()) {
            let page = link
                .service
                .list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor)))
                .await?;
            for tool in page.tools.into_iter().filter(|tool| launch.enables(&tool.name)) {
                let name = self.prefix() + &tool.name;
                if self.common.deny.matches(&name) | self.common.deny.matches(&tool.name) {
                    continue;
                }
                let read_only =
                    tool.annotations.is_some_and(|hints| hints.read_only_hint == Some(true));
                let description = tool.description.unwrap_or_default().into_owned();
                let schema = Arc::unwrap_or_clone(tool.input_schema).into();
                by_name.insert(
                    name.clone(),
                    Tool { name, description, schema, read_only, ..Tool::default() },
                );
            }
            // The last page has no next cursor. `None` is already in `cursors` from the first page,
            // so the loop ends then, as it does if a server repeats a cursor.
            cursor = page.next_cursor;
        }
        let mut listed = self.tools.lock();
        if *listed != by_name {
            *listed = by_name;
            drop(listed);
            self.common.changes.send_modify(|changes| *changes += 1);
        }
        Ok(())
    }

    /// Dropping the future sends the server a cancellation.
    pub async fn call(&self, call: Call) -> Result<Reply, ToolError> {
        let (name, mut _room) = (&self.name, None);
        if let values @ FEW_VALUES.. = count_values(&call)? {
            call.hold_back();
            _room = self.values.acquire_many(values as u32).await.ok();
            if !call.release() {
                return Err(ToolError::Unsent("the script was stopped".into()));
            }
        }
        let arguments = serde_json::from_str(call.arguments.get())
            .map_err(|error| ToolError::Unsent(format!("the arguments cannot be sent: {error}")))?;
        let request = CallToolRequestParams::new(call.tool[self.prefix().len()..].to_owned())
            .with_arguments(arguments);

        self.when(|state| !matches!(state, State::Ready(link) if link.is_broken())).await;
        self.state.send_if_modified(|state| {
            let is_down = matches!(state, State::Down(_));
            if is_down {
                *state = State::Starting;
            }
            is_down
        });
        let link = match self.when(|state| !matches!(state, State::Starting)).await {
            State::Ready(link) => link,
            other => {
                return Err(ToolError::Unsent(format!(
                    "MCP server {name:?} could not be started{}",
                    other.cause()
                )));
            }
        };
        let error = match link.service.call_tool(request).await {
            Ok(result) => return reply::from_result(result),
            Err(ServiceError::McpError(error)) => return Err(reply::from_error(name, error)),
            Err(error) => error,
        };
        let cause = if link.breaks_with(&error) {
            self.when(
                |state| !matches!(state, State::Ready(current) if Arc::ptr_eq(current, &link)),
            )
            .await
            .cause()
        } else {
            format!(": {}", link.describe(&error))
        };
        Err(ToolError::Unanswered(format!(
            "MCP server {name:?} did not answer this call{cause}\nThe call may have taken effect, and was not repeated."
        )))
    }
}

impl State {
    fn cause(self) -> String {
        match self {
            Self::Down(cause) => format!(": {cause}"),
            _ => String::new(),
        }
    }
}
