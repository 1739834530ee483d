//! Why a server is down.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ProtocolVersion;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Holds the cause from [`ServerConfig::launch`](crate::ServerConfig::launch).
    #[error("{0}")]
    BadEntry(String),
    #[error("its cwd {} is not a folder", .0.display())]
    NoFolder(PathBuf),
    #[error("its command {0:?} was not found. Install it, or give its full path.")]
    CommandMissing(String),
    #[error("its command {0:?} could not be run: {1}")]
    Spawn(String, Arc<std::io::Error>),
    #[error("its url is not valid: {0}")]
    BadUrl(<reqwest::Url as std::str::FromStr>::Err),
    #[error("its header {0:?} has a character that HTTP does not allow")]
    BadHeader(String),
    #[error(
        "it refused access. Give it a token in `headers`; signing in with OAuth is not supported."
    )]
    Unauthorized,
    /// Holds the text of a protocol library's error, with the server's URL masked.
    #[error("{0}")]
    Connect(String),
    /// The handshakes of the older and the newer protocol failed in different ways.
    #[error("{}\nIn the {} protocol: {}", .0[0], ProtocolVersion::LATEST, .0[1])]
    BothProtocols(Box<[Self; 2]>),
    #[error("it did not answer within {}s (startup_timeout_sec in its entry)", .0.as_secs_f64())]
    Timeout(Duration),
    #[error("its tools could not be listed: {0}")]
    List(Arc<rmcp::service::ServiceError>),
    #[error("it sent a message of over {0} bytes, three times the limit on a reply")]
    MessageTooLong(usize),
    #[error("it ended with {0}")]
    Exited(ExitStatus),
    #[error("its connection closed")]
    Closed,
    #[error("it was shut down")]
    ShutDown,
    #[error("{0}. Its standard error ends:\n{1}")]
    WithStderr(Box<Self>, String),
}
