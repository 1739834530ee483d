//! Expands variables such as `${env:NAME}` in a configuration file, as MCP clients do. A
//! substituted value is not expanded again.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Map, Value};

use super::error::VariableError;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$\{(?:(?<source>[a-z]+):)?(?<name>[A-Za-z_/][\w.-]*)(?::-(?<default>[^}]*))?\}|\$(?<bare>[A-Za-z_]\w*)";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Variables<'a> {
    /// `${workspaceFolder}`, which relative paths start from.
    pub folder: PathBuf,
    /// Whether the file is in a project's `.vscode`, `.cursor` or the like.
    pub is_in_project: bool,
    /// Whether expansion is off. TOML files are Codex's, and Codex expands no variables.
    is_literal: bool,
    is_gemini: bool,
    lookup: &'a dyn Fn(&str) -> Option<String>,
}

impl<'a> Variables<'a> {
    pub fn new(
        file: &Path,
        is_toml: bool,
        entries: &Map<String, Value>,
        lookup: &'a dyn Fn(&str) -> Option<String>,
    ) -> Self {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
        let parent = file.parent().unwrap_or(&file);
        let client = [".vscode", ".cursor", ".gemini", ".codex"]
            .into_iter()
            .find(|client| parent.ends_with(client));
        let folder = client.and(parent.parent()).unwrap_or(parent);
        // A file such as `~/.cursor/mcp.json` applies to all of the user's projects, so its
        // workspace folder is the current directory.
        let is_global =
            client.is_some() && lookup("HOME").is_some_and(|home| folder == Path::new(&home));
        let has_gemini_key = |entry: &Value| {
            ["httpUrl", "includeTools", "excludeTools"].iter().any(|key| entry.get(key).is_some())
        };
        Self {
            folder: if is_global {
                std::env::current_dir().unwrap_or_default()
            } else {
                folder.to_owned()
            },
            is_in_project: client.is_some() && !is_global,
            is_literal: is_toml,
            is_gemini: client == Some(".gemini") || entries.values().any(has_gemini_key),
            lookup,
        }
    }

    pub fn get(&self, name: &str) -> Result<String, VariableError> {
        (self.lookup)(name).ok_or_else(|| VariableError::Unset(name.into()))
    }

    pub fn expand(&self, text: &str) -> Result<String, VariableError> {
        let (mut expanded, mut done) = (String::new(), 0);
        for found in VARIABLE.captures_iter(text).filter(|_| !self.is_literal) {
            let Some(whole) = found.get(0) else { continue };
            let part = |name| found.name(name).map(|part| part.as_str());
            let value = match (part("bare"), part("source"), part("name").unwrap_or_default()) {
                (Some(name), ..)
                    if self.is_gemini
                        || stands_alone(name, &text[..whole.start()], &text[whole.end()..]) =>
                {
                    self.get(name)?
                }
                (Some(_), ..) => continue,
                (_, None, "workspaceFolder" | "workspaceRoot") => self.folder.display().to_string(),
                (_, None, "workspaceFolderBasename") => {
                    self.folder.file_name().unwrap_or_default().display().to_string()
                }
                (_, None, "userHome") => self.get("HOME")?,
                (_, None, "pathSeparator" | "/") => "/".into(),
                (_, None | Some("env"), name) => match part("default") {
                    Some(default) => self
                        .get(name)
                        .ok()
                        .filter(|value| !value.is_empty())
                        .unwrap_or(default.into()),
                    None => self.get(name)?,
                },
                _ => return Err(VariableError::NeedsEditor(whole.as_str().into())),
            };
            expanded.extend([&text[done..whole.start()], &value]);
            done = whole.end();
        }
        Ok(expanded + &text[done..])
    }
}

/// Whether a bare `$NAME` counts as a variable in a file that is not Gemini CLI's. Other clients do
/// not expand `$NAME`, so in their files it is most often part of a password or of a shell command.
/// It is expanded only where it can hardly be anything but a variable.
fn stands_alone(name: &str, before: &str, after: &str) -> bool {
    matches!(before, "" | "Bearer ")
        && (after.is_empty() || after.starts_with('/'))
        && !name.contains(char::is_lowercase)
}
