//! Why a command cannot do its work. It then exits with code 2.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// The environment variable that has the token for `serve --http`.
pub const TOKEN: &str = "TOOLCELL_TOKEN";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the configuration {0}")]
    Config(#[from] toolcell_mcp::ConfigError),
    #[error("cannot use --workspace {}: {}", .0.display(), .1)]
    Workspace(PathBuf, io::Error),
    #[error("cannot read the script {0}: {1}")]
    Script(String, ScriptError),
    #[error("there are no MCP servers: name their configuration with --config FILE")]
    NoServers,
    #[error(
        "--http needs a token of at least 16 ASCII characters in {TOKEN}. Make one with: \
         export {TOKEN}=$(python3 -c 'import secrets; print(secrets.token_urlsafe())')"
    )]
    NoToken,
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is {0}")]
    TooLong(#[from] toolcell::SourceTooLong),
    #[error("line {0} is not UTF-8. Save the file as UTF-8.")]
    NotUtf8(usize),
}
