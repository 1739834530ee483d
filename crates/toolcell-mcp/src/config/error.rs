//! What can be wrong with a configuration file, or with one of its entries. No message quotes a
//! line of a file, which may hold a secret.

use std::io;
use std::path::PathBuf;

/// Why a configuration file cannot be used at all. A fault in one entry is not such an error: it
/// makes only that server unavailable.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ConfigError {
    pub(super) path: PathBuf,
    pub(super) cause: FileError,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] jsonc_parser::errors::ParseError),
    #[error("{message} on line {line} column {column}")]
    Toml { message: String, line: usize, column: usize },
    #[error("it has no `mcpServers`, `servers` or `mcp_servers`")]
    NoServers,
    #[error("`{0}` must map each server's name to its entry")]
    ServersNotAMap(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("the entry must be an object")]
    NotAnObject,
    #[error("it needs {0}")]
    Missing(&'static str),
    #[error(
        "its type {0:?} is not supported. Use \"stdio\", or \"http\" with its Streamable HTTP endpoint."
    )]
    UnknownType(String),
    #[error("`{field}` must {expected}")]
    WrongType { field: String, expected: &'static str },
    #[error("`envFile` {}: {}", .0.display(), .1)]
    EnvFile(PathBuf, EnvFileError),
    #[error("in `{0}`, {1}")]
    Expansion(String, VariableError),
    #[error(transparent)]
    Variable(#[from] VariableError),
}

#[derive(Debug, thiserror::Error)]
pub enum EnvFileError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("line {0} is not NAME=value; quote a value that has spaces")]
    BadLine(usize),
    #[error(transparent)]
    Other(dotenvy::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum VariableError {
    #[error("the environment variable {0} is not set")]
    Unset(String),
    #[error("only an editor can fill in {0}. Use ${{env:NAME}} instead.")]
    NeedsEditor(String),
}
