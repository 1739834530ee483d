//! Parses one server's entry in a configuration file, with the field names of any supported client.
//! Fields that toolcell has no use for are ignored.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::error::{EntryError, EnvFileError};
use super::variables::Variables;
use super::{Launch, Transport};

/// The default start timeout, which leaves `npx` or `uvx` time to download the server first.
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Entry<'a> {
    pub fields: &'a Value,
    pub variables: &'a Variables<'a>,
}

impl Entry<'_> {
    /// How to start the server, or `None` if the entry is disabled or starts toolcell itself.
    pub fn launch(&self) -> Result<Option<Launch>, EntryError> {
        if !self.fields.is_object() {
            return Err(EntryError::NotAnObject);
        }
        if self.flag("disabled")? == Some(true)
            || self.flag("enabled")? == Some(false)
            || self.is_toolcell()
        {
            return Ok(None);
        }
        let kind = self
            .text("type")?
            .or(self.text("transport")?)
            .map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
        let url = self.text("httpUrl")?.or(self.text("url")?).or(self.text("serverUrl")?);
        let transport = match (kind.as_deref(), self.text("command")?, url) {
            (None | Some("stdio"), Some(command), _) => self.stdio(command)?,
            (None | Some("http" | "streamablehttp"), _, Some(url)) => self.http(url)?,
            (None, ..) => return Err(EntryError::Missing("a `command` or a `url`")),
            (Some("stdio"), ..) => return Err(EntryError::Missing("a `command`")),
            (Some("http" | "streamablehttp"), ..) => return Err(EntryError::Missing("a `url`")),
            (Some(kind), ..) => return Err(EntryError::UnknownType(kind.into())),
        };
        let start_timeout = match &self.fields["startup_timeout_sec"] {
            Value::Null => Some(START_TIMEOUT),
            seconds => {
                seconds.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            }
        };
        let disabled =
            ["disabled_tools", "excludeTools", "disabledTools"].map(|key| self.list(key));
        Ok(Some(Launch {
            transport,
            enabled_tools: self.list("enabled_tools")?.or(self.list("includeTools")?),
            disabled_tools: disabled
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .flatten()
                .flatten()
                .collect(),
            start_timeout: start_timeout
                .ok_or_else(|| wrong_type("startup_timeout_sec", "be a number of seconds"))?,
        }))
    }

    /// Whether the entry starts toolcell itself, directly or through a launcher such as
    /// `npx toolcell@1 serve`.
    fn is_toolcell(&self) -> bool {
        let names_it = |word: &Value| {
            let name = word.as_str().and_then(|word| Path::new(word).file_name()?.to_str());
            name.is_some_and(|name| name.split(['@', '=']).next() == Some("toolcell"))
        };
        let arguments = self.fields["args"].as_array().map_or(&[][..], Vec::as_slice);
        names_it(&self.fields["command"])
            || arguments.windows(2).any(|pair| names_it(&pair[0]) && pair[1] == "serve")
    }

    fn stdio(&self, command: String) -> Result<Transport, EntryError> {
        let mut env = BTreeMap::new();
        if let Some(file) = self.text("envFile")?.map(|file| self.variables.folder.join(file)) {
            let pairs = read_env_file(&file).map_err(|error| EntryError::EnvFile(file, error))?;
            env.extend(pairs.into_iter().map(|(name, value)| (name, Some(value))));
        }
        for name in self.list("env_vars")?.unwrap_or_default() {
            env.insert(name.clone(), Some(self.variables.get(&name)?));
        }
        env.extend(self.map("env")?);
        let cwd = self.text("cwd")?.map(|cwd| self.variables.folder.join(cwd));
        let cwd =
            cwd.or_else(|| self.variables.is_in_project.then(|| self.variables.folder.clone()));
        Ok(Transport::Stdio { command, args: self.list("args")?.unwrap_or_default(), env, cwd })
    }

    fn http(&self, url: String) -> Result<Transport, EntryError> {
        let given = [self.map("headers")?, self.map("http_headers")?].into_iter().flatten();
        let mut headers: Vec<_> = given.filter_map(|(name, value)| Some((name, value?))).collect();
        for (name, variable) in self.map("env_http_headers")? {
            headers.push((name, self.variables.get(&variable.unwrap_or_default())?));
        }
        if let Some(variable) = self.text("bearer_token_env_var")? {
            headers.push((
                "Authorization".into(),
                format!("Bearer {}", self.variables.get(&variable)?),
            ));
        }
        Ok(Transport::Http { url, headers })
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, EntryError> {
        self.text(key)?
            .map(|text| {
                text.to_lowercase().parse().map_err(|_| wrong_type(key, "be true or false"))
            })
            .transpose()
    }

    fn text(&self, key: &str) -> Result<Option<String>, EntryError> {
        self.scalar(key, &self.fields[key])
    }

    fn list(&self, key: &str) -> Result<Option<Vec<String>>, EntryError> {
        match &self.fields[key] {
            Value::Null => Ok(None),
            Value::Array(items) => items
                .iter()
                .filter_map(|item| self.scalar(key, item).transpose())
                .collect::<Result<_, _>>()
                .map(Some),
            _ => Err(wrong_type(key, "be a list")),
        }
    }

    fn map(&self, key: &str) -> Result<Vec<(String, Option<String>)>, EntryError> {
        match &self.fields[key] {
            Value::Null => Ok(Vec::new()),
            Value::Object(pairs) => pairs
                .iter()
                .map(|(name, value)| {
                    Ok((name.clone(), self.scalar(&format!("{key}.{name}"), value)?))
                })
                .collect(),
            _ => Err(wrong_type(key, "map names to values")),
        }
    }

    fn scalar(&self, place: &str, value: &Value) -> Result<Option<String>, EntryError> {
        match value {
            Value::Null => Ok(None),
            Value::String(text) => self
                .variables
                .expand(text)
                .map(Some)
                .map_err(|cause| EntryError::Expansion(place.into(), cause)),
            Value::Number(_) | Value::Bool(_) => Ok(Some(value.to_string())),
            _ => Err(wrong_type(place, "hold text, not a list or an object")),
        }
    }
}

fn wrong_type(field: &str, expected: &'static str) -> EntryError {
    EntryError::WrongType { field: field.into(), expected }
}

fn read_env_file(file: &Path) -> Result<Vec<(String, String)>, EnvFileError> {
    let text = std::fs::read_to_string(file)?;
    let pairs = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    pairs.collect::<Result<_, _>>().map_err(|error| match error {
        dotenvy::Error::LineParse(line, _) => {
            let place = text.lines().position(|whole| whole.contains(line.trim_end()));
            EnvFileError::BadLine(place.unwrap_or(0) + 1)
        }
        error => EnvFileError::Other(error),
    })
}
