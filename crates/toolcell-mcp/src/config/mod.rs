//! The MCP configuration files of Claude, Cursor, VS Code, Codex and Gemini CLI.

mod entry;
mod error;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use entry::Entry;
pub use error::ConfigError;
use error::FileError;
use variables::Variables;

const ROOTS: [&str; 4] = ["/mcpServers", "/servers", "/mcp_servers", "/mcp/servers"];
const DISABLED_LISTS: [&str; 3] =
    ["/mcp/excluded", "/disabledMcpServers", "/disabledMcpjsonServers"];

/// The servers to start. Their commands run outside the sandbox, so load only files that the user
/// has named.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The enabled servers, in the order of the file.
    pub servers: Vec<ServerConfig>,
    /// Tools to hide. These patterns are also tried on a tool's name without its server.
    pub deny: crate::Globs,
}

/// One server's entry.
#[derive(Clone, Debug)]
pub struct ServerConfig {
    /// The server's name, which is the first part of each of its tools' names.
    pub name: String,
    /// How to start the server, or why its entry cannot be used.
    pub launch: Result<Launch, String>,
}

/// How to start a server, and which of its tools to offer.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// How to reach the server.
    pub transport: Transport,
    /// If given, only these tools are offered.
    pub enabled_tools: Option<Vec<String>>,
    /// These tools are never offered.
    pub disabled_tools: Vec<String>,
    /// How long the server has to start and list its tools.
    pub start_timeout: Duration,
}

impl Launch {
    pub(crate) fn enables(&self, tool: &str) -> bool {
        let lists = |tools: &Vec<String>| tools.iter().any(|listed| listed == tool);
        self.enabled_tools.as_ref().is_none_or(lists) && !lists(&self.disabled_tools)
    }
}

/// How to reach a server.
#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    /// A child process.
    Stdio {
        /// A program on `PATH`, or a path. It is run directly, not through a shell.
        command: String,
        /// The program's arguments.
        args: Vec<String>,
        /// Environment variables to set, beside the few that are inherited from the host, such as
        /// `PATH` and `HOME`. A value of `None` removes the variable.
        env: BTreeMap<String, Option<String>>,
        /// The server's working directory, if it is not to be the host's.
        cwd: Option<PathBuf>,
    },
    /// Streamable HTTP.
    Http {
        /// The URL of the server's endpoint.
        url: String,
        /// The headers to send with every request.
        headers: Vec<(String, String)>,
    },
}

impl Config {
    /// Reads a file: TOML if its name ends in `.toml`, or else JSON, which may have comments and
    /// trailing commas. Variables come from the host's environment.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::load_with(path.as_ref(), &|name| std::env::var(name).ok())
    }

    /// Like `load`, but takes variables from `lookup` instead of the host's environment.
    pub fn load_with(
        path: &Path,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let error = |cause| ConfigError { path: path.to_owned(), cause };
        let text = std::fs::read_to_string(path).map_err(|cause| error(cause.into()))?;
        let text = text.trim_start_matches('\u{feff}');
        let is_toml =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let file: Value = match is_toml {
            true => toml::from_str(text).map_err(|cause| error(toml_error(text, &cause)))?,
            false => jsonc_parser::parse_to_serde_value(text, &Default::default())
                .map_err(|cause| error(cause.into()))?,
        };
        let root = ROOTS.into_iter().find_map(|root| Some((&root[1..], file.pointer(root)?)));
        let (key, entries) = root.ok_or_else(|| error(FileError::NoServers))?;
        let entries = entries.as_object().ok_or_else(|| error(FileError::ServersNotAMap(key)))?;

        let variables = Variables::new(path, is_toml, entries, lookup);
        let lists = |list: &Value, name: &str| {
            list.as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
        };
        let is_enabled = |name: &str| {
            file.pointer("/mcp/allowed").is_none_or(|list| lists(list, name))
                && !DISABLED_LISTS
                    .iter()
                    .filter_map(|list| file.pointer(list))
                    .any(|list| lists(list, name))
        };
        let servers =
            entries.iter().filter(|(name, _)| is_enabled(name)).filter_map(|(name, fields)| {
                let launch = Entry { fields, variables: &variables }.launch().transpose()?;
                let launch =
                    launch.map_err(|cause| format!("{}, at {key}.{name}: {cause}", path.display()));
                Some(ServerConfig { name: name.clone(), launch })
            });
        Ok(Self { servers: servers.collect(), ..Self::default() })
    }

    /// Adds another file's servers, in place of those of the same name.
    pub fn extend(&mut self, other: Self) {
        self.servers.retain(|server| other.servers.iter().all(|new| new.name != server.name));
        self.servers.extend(other.servers);
    }
}

/// Describes a TOML error by its line and column. The parser's full message is not used, because it
/// quotes the line, which may hold a secret.
fn toml_error(text: &str, error: &toml::de::Error) -> FileError {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    FileError::Toml {
        message: error.message().into(),
        line: before.matches('\n').count() + 1,
        column,
    }
}
