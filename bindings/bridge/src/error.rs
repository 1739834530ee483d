//! Why a package's call fails.

use std::io;
use std::path::PathBuf;

use toolcell::{SettingError, StartError};
use toolcell_mcp::ConfigError;

/// A script's failure is never an error: it is in the script's result.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("the settings are not valid: {0}")]
    Settings(serde_json::Error),
    #[error("{0}: there is no such setting")]
    UnknownSetting(String),
    #[error("{0}: {1}")]
    Setting(String, SettingError),
    #[error(transparent)]
    Time(#[from] SettingError),
    #[error("a tool is not valid: {0}")]
    Tool(serde_json::Error),
    #[error("cannot use the configuration {0}")]
    Config(#[from] ConfigError),
    #[error("cannot use the workspace {}: {}", .0.display(), .1)]
    Workspace(PathBuf, io::Error),
    #[error("cannot open the log {}: {}", .0.display(), .1)]
    Log(PathBuf, io::Error),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cancelled")]
    Cancelled,
    #[error("toolcell has a bug, and panicked")]
    Panicked,
}

impl Error {
    /// Whether the caller gave a wrong value, as opposed to a failure of the system.
    pub fn is_bad_argument(&self) -> bool {
        use Error::*;
        !matches!(self, Workspace(..) | Log(..) | Start(_) | Io(_) | Cancelled | Panicked)
    }
}
