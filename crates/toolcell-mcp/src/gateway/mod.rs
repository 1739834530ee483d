//! The gateway: one MCP server that offers the tools of other servers through two tools,
//! `code_execution` and `search_tools`.

mod approval;
mod call;
mod connections;
mod http;
mod sessions;
mod text;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorData,
    Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    SubscriptionFilter, Tool,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{Peer, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;
use toolcell::{Definition, Listener, Runtime, Tools, Workspace};

pub use http::HttpOptions;

use crate::{Globs, Servers, Status};
use sessions::Sessions;

/// Some clients truncate a tool's description at this length.
const DESCRIPTION_LENGTH: usize = 2048;
/// How long a search waits for servers that are starting.
const SEARCH_START_TIMEOUT: Duration = Duration::from_secs(10);

/// What a [`Gateway`] lets its clients do.
#[derive(Clone)]
pub struct GatewayOptions {
    /// Tools that run without asking the user, beside those that are marked read-only.
    pub allow: Globs,
    /// How many sessions there may be. Default: 1,000.
    pub session_limit: usize,
    /// One workspace for all sessions, in place of a new one for each.
    pub workspace: Option<Workspace>,
    /// Called with a session's own workspace if that has files when the session ends. Such a
    /// workspace is never removed.
    pub on_kept: Option<Listener<Workspace>>,
}

impl Default for GatewayOptions {
    fn default() -> Self {
        Self { allow: Globs::default(), session_limit: 1000, workspace: None, on_kept: None }
    }
}

/// An MCP server with the tools `code_execution` and `search_tools`. It speaks both the older
/// protocol, which begins with `initialize`, and the newer one, which does not.
#[derive(Clone)]
pub struct Gateway {
    sessions: Arc<Sessions>,
    /// Whether the gateway serves many clients, as over HTTP. Sessions are then identified by
    /// unguessable handles instead of names that a client chooses.
    is_shared: bool,
    /// The clients that connected with `initialize`. They are notified when the tools change.
    peers: Arc<Mutex<Vec<Peer<RoleServer>>>>,
}

impl Gateway {
    /// Makes a gateway whose scripts run on `runtime` and call `servers`. Sessions use the
    /// runtime's spare interpreters only if its `keep_workspaces` setting is on.
    pub fn new(runtime: Runtime, servers: Servers, options: GatewayOptions) -> Self {
        let sessions = Arc::new(Sessions::new(runtime, servers, options));
        Self { sessions, is_shared: false, peers: Arc::default() }
    }

    /// Serves one client on standard input and output, until it goes away.
    pub async fn serve_stdio(&self) -> io::Result<()> {
        let (input, output) = rmcp::transport::io::stdio_pipes();
        // Stop as soon as the input ends. rmcp would wait for the requests in flight, and their
        // scripts would keep running for a client that has gone.
        let gone = CancellationToken::new();
        let input = input.chain(AtEnd(gone.clone()));
        let serve = async {
            let transport = AsyncRwTransport::new_server(input, output)
                .with_max_line_length(self.request_limit());
            let service = self.clone().serve(transport).await.map_err(io::Error::other)?;
            service.waiting().await.map(drop).map_err(io::Error::other)
        };
        tokio::select! {
            biased;
            () = gone.cancelled() => Ok(()),
            served = serve => served,
            () = self.announce_changes() => Ok(()),
        }
    }

    /// Ends every script and every server.
    pub async fn close(&self) {
        let Sessions { runtime, servers, .. } = &*self.sessions;
        runtime.close().await;
        self.sessions.end_all();
        servers.close().await;
    }

    /// The largest request accepted, in bytes. It allows for JSON escaping to triple a script's
    /// size.
    fn request_limit(&self) -> usize {
        self.sessions.runtime.settings().source_limit.saturating_mul(3).saturating_add(1 << 20)
    }

    async fn announce_changes(&self) {
        let mut changes = self.sessions.servers.changes();
        while changes.changed().await.is_ok() {
            for peer in self.peers.lock().clone() {
                tokio::spawn(async move { peer.notify_tool_list_changed().await });
            }
        }
    }

    fn tools(&self) -> Vec<Tool> {
        let Sessions { runtime, servers, .. } = &*self.sessions;
        let preface = text::servers(&Vec::from_iter(servers.statuses().map(|(name, _)| name)));
        let mut run =
            Definition::new(runtime.settings(), &servers.catalog(), &preface, DESCRIPTION_LENGTH);
        let session = if self.is_shared { text::SESSION_BY_HANDLE } else { text::NAMED_SESSION };
        run.input_schema["properties"]["session"] =
            json!({"type": "string", "description": session});
        let query = json!({"type": "string", "description": text::QUERY});
        let tools = json!([
            {"name": run.name, "description": run.description, "inputSchema": run.input_schema},
            {
                "name": "search_tools",
                "description": text::SEARCH,
                "inputSchema": {"type": "object", "properties": {"query": query}},
                "annotations": {"readOnlyHint": true},
            },
        ]);
        serde_json::from_value(tools).expect("the tools are valid")
    }

    async fn search(&self, request: CallToolRequestParams) -> CallToolResponse {
        let query = match request.arguments.and_then(|mut arguments| arguments.remove("query")) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(query)) => query,
            Some(_) => return call::refusal(text::NOT_A_QUERY),
        };
        let servers = &self.sessions.servers;
        tokio::time::timeout(SEARCH_START_TIMEOUT, servers.wait()).await.ok();
        let catalog = servers.catalog();
        let found = tokio::task::spawn_blocking(move || catalog.search(&query)).await;
        let lines: Vec<_> = found.into_iter().chain(self.missing_servers()).collect();
        CallToolResult::success(vec![ContentBlock::text(lines.join("\n"))]).into()
    }

    fn missing_servers(&self) -> impl Iterator<Item = String> {
        self.sessions.servers.statuses().filter_map(|(name, status)| match status {
            Status::Starting => Some(text::server_starting(name)),
            Status::Failed(cause) => Some(text::server_down(name, &cause)),
            Status::Ready { .. } => None,
        })
    }
}

/// An empty reader that cancels its token when it is read. Chained after another reader, it signals
/// that reader's end.
struct AtEnd(CancellationToken);

impl tokio::io::AsyncRead for AtEnd {
    fn poll_read(
        self: std::pin::Pin<&mut Self>,
        _: &mut std::task::Context,
        _: &mut tokio::io::ReadBuf,
    ) -> std::task::Poll<io::Result<()>> {
        self.0.cancel();
        Ok(()).into()
    }
}

impl ServerHandler for Gateway {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tool_list_changed();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("toolcell", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match &*request.name {
            "code_execution" => Ok(self.execute(request, context).await),
            "search_tools" => Ok(self.search(request).await),
            other => Err(ErrorData::invalid_params(text::unknown_tool(other), None)),
        }
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut peers = self.peers.lock();
        peers.retain(|peer| !peer.is_transport_closed());
        peers.push(context.peer);
    }

    fn accepted_subscription_filter(
        &self,
        wanted: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(wanted.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.sessions.servers.changes();
        let tell = async {
            while changes.changed().await.is_ok() {
                context.sink().notify_tool_list_changed().await.ok();
            }
        };
        tokio::select! {
            () = context.cancelled() => {}
            () = tell => {}
        }
        Ok(())
    }
}
