//! The gateway over Streamable HTTP.

use std::io;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use rmcp::model::ProtocolVersion;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use super::Gateway;
use super::connections::{self, Admission};

/// Who may use a gateway over HTTP.
#[derive(Clone)]
pub struct HttpOptions {
    /// The bearer token that every request must carry in its `Authorization` header.
    pub token: String,
    /// The origins that a request may have beside loopback's, such as `https://app.example:443`.
    pub origins: Vec<String>,
}

impl Gateway {
    /// Serves any number of clients at `/mcp`, until the future is dropped.
    pub async fn serve_http(&self, listener: TcpListener, options: HttpOptions) -> io::Result<()> {
        let local = ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("http://{host}:*"));
        let mut config = StreamableHttpServerConfig::default()
            .with_allowed_origins(options.origins.into_iter().chain(local))
            .enforce_origin_validation();
        config.max_request_body_bytes = self.request_limit();
        let address = listener.local_addr()?.ip();
        match address.is_loopback() {
            true => config.allowed_hosts.push(address.to_string()),
            // The names that clients use for this machine are unknown, so any `Host` header is
            // accepted. The token still guards every request.
            false => config.allowed_hosts.clear(),
        }
        let _stop = config.cancellation_token.clone().drop_guard();
        let (gateway, clients) =
            (Self { is_shared: true, ..self.clone() }, Arc::<LocalSessionManager>::default());
        let service =
            StreamableHttpService::new(move || Ok(gateway.clone()), clients.clone(), config);

        let (token, limit) = (options.token, self.sessions.options.session_limit);
        let option = super::text::session_limit(self.sessions.spelling());
        let handle = async move |request: Request| {
            if !has_token(&request, &token) {
                let text = "Send the header `Authorization: Bearer <the gateway's token>`.\n";
                return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text)
                    .into_response();
            }
            request.extensions().get().into_iter().for_each(Admission::grant);
            if may_initialize(&request) && clients.sessions.read().await.len() >= limit {
                let text = format!("All {limit} connections are in use ({option}).\n");
                return (StatusCode::SERVICE_UNAVAILABLE, text).into_response();
            }
            let is_delete = request.method() == Method::DELETE;
            match service.handle(request).await.into_response() {
                // The Python MCP SDK warns if a DELETE is answered with 202, so 204 is sent
                // instead.
                done if is_delete && done.status() == StatusCode::ACCEPTED => {
                    StatusCode::NO_CONTENT.into_response()
                }
                response => response,
            }
        };
        let routes = axum::Router::new().route("/mcp", axum::routing::any(handle));
        tokio::select! {
            never = connections::serve(listener, routes) => never,
            () = self.announce_changes() => Ok(()),
        }
    }
}

fn has_token(request: &Request, token: &str) -> bool {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    given.and_then(|given| given.split_once(' ')).is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}

/// Whether this request may be an `initialize`, which opens an MCP session that counts towards the
/// limit. A request of protocol 2026-07-28 or later names its method in a header, and needs no MCP
/// session.
fn may_initialize(request: &Request) -> bool {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let stands_alone = header("mcp-protocol-version")
        >= Some(ProtocolVersion::V_2026_07_28.as_str())
        && header("mcp-method").is_some_and(|method| method != "initialize");
    request.method() == Method::POST && header("mcp-session-id").is_none() && !stands_alone
}
