//! One connection to an MCP server, over stdio or HTTP. The protocol has two eras, and both are
//! supported: the older begins with `initialize`, and the newer with discovery.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
    RunningService, ServiceError,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use toolcell::Program;

use crate::config::Transport;
use crate::failure::Failure;
use crate::stdio;

/// How long a server has to exit once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Client {
    tools_changed: Notify,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.client_info = Implementation::new("toolcell", env!("CARGO_PKG_VERSION"));
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }
}

/// The part of a connection that calls share.
pub struct Link {
    pub service: RunningService<RoleClient, Client>,
    broken: CancellationToken,
    /// The URL of an HTTP server, or `None` for a stdio server.
    url: Option<String>,
}

impl Link {
    pub fn protocol(&self) -> String {
        self.service.peer_info().map(|info| info.protocol_version.to_string()).unwrap_or_default()
    }

    pub fn offers_tools(&self) -> bool {
        let capabilities =
            self.service.peer_info().map(|info| info.capabilities.clone()).unwrap_or_default();
        // Small servers often declare no capabilities, and have tools all the same.
        capabilities.tools.is_some()
            || (capabilities.resources.is_none() && capabilities.prompts.is_none())
    }

    pub async fn tools_changed(&self) {
        self.service.service().tools_changed.notified().await;
    }

    pub fn is_broken(&self) -> bool {
        self.broken.is_cancelled()
    }

    /// Marks the connection as broken if this error ends it, and returns whether it is broken. Over
    /// HTTP, requests are independent, so one failed request does not end the connection.
    pub fn breaks_with(&self, error: &ServiceError) -> bool {
        let pipe_failed = self.url.is_none()
            && matches!(error, ServiceError::TransportSend(_) | ServiceError::TransportClosed);
        if pipe_failed || self.service.is_transport_closed() {
            self.broken.cancel();
        }
        self.is_broken()
    }

    pub fn describe(&self, error: &ServiceError) -> String {
        describe(error, self.url.as_deref())
    }
}

/// The text of an error's deepest cause. The server's URL is masked, as it often holds a key.
fn describe(error: &(dyn Error + 'static), url: Option<&str>) -> String {
    let deepest =
        std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let text = deepest.to_string();
    url.map_or(text.clone(), |url| text.replace(url, "<its URL>"))
}

pub struct Connection {
    pub link: Arc<Link>,
    process: Option<stdio::Process>,
}

impl Connection {
    /// Connects with `initialize` first, and with the newer protocol's discovery only if that
    /// fails. Some old servers exit or stay silent when they get a discovery request, whereas a
    /// server that speaks only the newer protocol must refuse `initialize`.
    pub async fn open(
        name: &str,
        transport: &Transport,
        message_limit: usize,
    ) -> Result<Self, Failure> {
        let old =
            match Self::open_as(ClientLifecycleMode::Initialize, name, transport, message_limit)
                .await?
            {
                Ok(connection) => return Ok(connection),
                Err(cause) => cause,
            };
        let discover =
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        Self::open_as(discover, name, transport, message_limit).await?.map_err(|new| {
            match new.to_string() == old.to_string() {
                true => old,
                false => Failure::BothProtocols([old, new].into()),
            }
        })
    }

    /// Connects in one protocol mode. The outer error is a failure that the other mode would meet
    /// too. After the inner error, the other mode is worth trying.
    async fn open_as(
        mode: ClientLifecycleMode,
        name: &str,
        transport: &Transport,
        limit: usize,
    ) -> Result<Result<Self, Failure>, Failure> {
        let (client, broken) = (Client::default(), CancellationToken::new());
        let (served, process, url) = match transport {
            Transport::Stdio { command, args, env, cwd } => {
                let (mut process, pipes) =
                    stdio::spawn(name, command, args, env, cwd.as_deref(), limit, &broken)?;
                let served = tokio::select! {
                    biased;
                    served = client.serve_with_lifecycle(pipes, mode) => served,
                    _ = process.program.wait() => Err(ClientInitializeError::Cancelled),
                };
                (served, Some(process), None)
            }
            Transport::Http { url, headers } => {
                let url = reqwest::Url::parse(url).map_err(Failure::BadUrl)?.to_string();
                (
                    client.serve_with_lifecycle(http(&url, headers, limit)?, mode).await,
                    None,
                    Some(url),
                )
            }
        };
        Ok(match served {
            Ok(service) => Ok(Self { link: Arc::new(Link { service, broken, url }), process }),
            Err(error) if error.is_authorization_required() => {
                return Err(Failure::Unauthorized);
            }
            Err(error) => {
                let cause = Failure::Connect(match &error {
                    ClientInitializeError::TransportError { error, .. } => {
                        describe(error, url.as_deref())
                    }
                    error => describe(error, url.as_deref()),
                });
                Err(match process {
                    Some(process) => process.end(cause, EXIT_GRACE).await,
                    None => cause,
                })
            }
        })
    }

    /// Waits until the server has exited or its pipes have failed.
    pub async fn broken(&mut self) {
        let exit = async {
            match self.process.as_mut().map(|process| Program::wait(&mut process.program)) {
                Some(exit) => drop(exit.await),
                None => std::future::pending().await,
            }
            // Leave time to read the server's last answers from the pipe. The wait is bounded,
            // because a descendant of the server may hold the pipe open.
            tokio::time::sleep(Duration::from_millis(50)).await;
        };
        self.link.broken.run_until_cancelled(exit).await;
    }

    /// Ends the server, and returns why it ended: `cause`, unless the process gives a more specific
    /// reason.
    pub async fn end(self, cause: Failure) -> Failure {
        self.link.broken.cancel();
        self.link.service.cancellation_token().cancel();
        match self.process {
            Some(process) => process.end(cause, EXIT_GRACE).await,
            None => cause,
        }
    }
}

fn http(
    url: &str,
    headers: &[(String, String)],
    limit: usize,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, Failure> {
    let header = |(name, value): &(String, String)| {
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        parsed.ok_or_else(|| Failure::BadHeader(name.clone()))
    };
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    config.custom_headers = headers.iter().map(header).collect::<Result<HashMap<_, _>, _>>()?;
    (config.max_json_response_size, config.max_sse_event_size) = (limit, limit);
    config.max_concurrent_requests = 1024; // Each runner already limits its calls in flight.

    // The headers hold secrets, so they follow a redirect only within their origin.
    let redirects = Policy::custom(|attempt| {
        let is_near = attempt.previous().len() < 5
            && attempt.previous()[0].origin() == attempt.url().origin();
        if is_near && matches!(attempt.status().as_u16(), 307 | 308) {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let client = reqwest::Client::builder()
        .redirect(redirects)
        .build()
        .map_err(|error| Failure::Connect(describe(&error, Some(url))))?;
    Ok(StreamableHttpClientTransport::with_client(client, config))
}
