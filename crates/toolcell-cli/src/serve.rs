//! `toolcell serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;

use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use toolcell::{Runtime, Settings};
use toolcell_mcp::{Gateway, GatewayOptions, HttpOptions};

use crate::error::{Error, TOKEN};
use crate::options::Options;
use crate::settings::{LIMITS, SettingOptions};

const AFTER_HELP: &str = "\
A tool runs unasked only if its server marks it read-only or it matches --allow. For any other the \
user is asked through the client.

Examples:
  toolcell serve --config servers.json --allow 'memory--*' --deny '*delete*'
  TOOLCELL_TOKEN=$(cat token) toolcell serve --config servers.json --http 8765";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Serve {
    /// Serve Streamable HTTP at /mcp, not standard input and output. A bare port is on 127.0.0.1.
    /// Clients must bear the token in TOOLCELL_TOKEN
    #[arg(long, value_name = "ADDR", value_parser = address, num_args = 0..=1, default_missing_value = "8765")]
    http: Option<SocketAddr>,
    /// Take requests with this Origin beside loopback's, such as https://app.example:443. May be
    /// repeated
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    allow_origin: Vec<String>,
    #[command(flatten)]
    options: Options,

    /// Sessions at once [default: 1000]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    session_limit: Option<NonZeroUsize>,
    #[command(flatten)]
    settings: SettingOptions<true>,
}

impl Serve {
    fn settings(&self) -> Settings {
        self.settings.apply(Settings {
            // A spare interpreter is confined to a workspace of its own, so it is of no use with
            // `--workspace`.
            spares: if self.options.has_workspace() { 0 } else { Settings::default().spares },
            ..self.options.settings()
        })
    }

    pub async fn run(self) -> Result<u8, Error> {
        // Raise the limit on open files. Each session holds several descriptors, and the usual soft
        // limit would allow only about a hundred sessions.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
        let stop = crate::stop_signal()?;
        let listening = match self.http {
            Some(address) => Some(self.listen(address).await?),
            None => None,
        };
        let options = GatewayOptions {
            allow: self.options.allowed(),
            session_limit: self
                .session_limit
                .map_or(GatewayOptions::default().session_limit, Into::into),
            workspace: self.options.workspace()?,
            on_kept: Some(Arc::new(|kept| {
                say!("a session's files are in {}", kept.path().display())
            })),
        };
        let runtime = Runtime::new(self.settings());
        let servers = self.options.servers(runtime.settings())?;
        let gateway = Gateway::new(runtime.clone(), servers.clone(), options);

        let serve = async {
            match listening {
                Some((listener, options)) => gateway.serve_http(listener, options).await,
                None => gateway.serve_stdio().await,
            }
        };
        let report_start = async {
            if let Err(error) = runtime.start().await {
                say!("{error}");
            }
            servers.wait().await;
            self.options.report_servers(&servers);
            std::future::pending().await
        };
        let ended = tokio::select! {
            served = serve => served.map(|()| 0).map_err(Error::from),
            (code, _) = stop => Ok(code),
            never = report_start => never,
        };
        gateway.close().await;
        ended
    }

    async fn listen(&self, address: SocketAddr) -> Result<(TcpListener, HttpOptions), Error> {
        let token = std::env::var(TOKEN).unwrap_or_default().trim().to_owned();
        if token.len() < 16 || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::NoToken);
        }
        let failed = |error| Error::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        say!("listening on http://{}/mcp", listener.local_addr().map_err(failed)?);
        if !address.ip().is_loopback() {
            say!("other machines can reach this, and the token is not encrypted: put TLS in front");
        }
        Ok((listener, HttpOptions { token, origins: self.allow_origin.clone() }))
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':').parse();
    let on_loopback = port.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    on_loopback
        .or_else(|_| text.parse())
        .map_err(|_| "give a port, or an address such as 127.0.0.1:8765".into())
}
