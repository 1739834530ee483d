//! Reads a setting's value from a front end's JSON, or from the command line.

use std::time::Duration;

use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What values a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingKind {
    /// True or false.
    Switch,
    /// A whole number.
    Count,
    /// A duration.
    Time,
    /// A number of bytes.
    Size,
    /// A path, or a name on `PATH`.
    Program,
    /// A list of paths.
    Paths,
    /// A list of Python modules.
    Modules,
    /// A map of environment variables.
    Variables,
}

/// Why a value is of no use for its setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    /// It has the wrong type, as serde words it.
    #[error("{0}")]
    Type(String),
    /// It is no time, as a number.
    #[error("a time must be a number, 0 or more")]
    Time,
    /// It is no time, as a text.
    #[error("give a time such as 500ms, 30s or 10m")]
    TimeText,
    /// It is no size.
    #[error("{0} is not a size: give bytes, or such as \"512MiB\"")]
    Size(String),
    /// It is a limit with which nothing could run.
    #[error("it must be at least 1")]
    Zero,
    /// An environment variable has this name, and a character that none can have.
    #[error("{0:?} cannot be an environment variable")]
    Variable(String),
}

pub fn typed<T: DeserializeOwned>(value: Value) -> Result<T, SettingError> {
    // Through text, because with arbitrary precision a `Value` words a wrong number badly.
    serde_json::from_str(&value.to_string()).map_err(|error| {
        SettingError::Type(error.to_string().split(" at line ").next().unwrap_or_default().into())
    })
}

impl SettingKind {
    /// One value of the command line, as [`Settings::set`](super::Settings::set) takes it. A bare
    /// number is a time in seconds.
    pub fn parse(self, text: &str) -> Result<Value, SettingError> {
        match self {
            Self::Time => {
                let named = || humantime::parse_duration(text).ok().map(|time| time.as_secs_f64());
                let seconds = text.parse().ok().filter(|it: &f64| it.is_finite()).or_else(named);
                seconds.map(Value::from).ok_or(SettingError::TimeText)
            }
            Self::Switch | Self::Count => Ok(text.parse().unwrap_or_else(|_| text.into())),
            _ => Ok(text.into()),
        }
    }

    /// A time in seconds. One that is too long to hold means never.
    pub fn duration(seconds: f64) -> Result<Duration, SettingError> {
        match seconds {
            0.0.. => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
            _ => Err(SettingError::Time),
        }
    }

    /// Checks a value, and gives it the form that its field deserializes from.
    pub(super) fn read(self, value: Value) -> Result<Value, SettingError> {
        match self {
            Self::Time => Ok(json!(Self::duration(typed(value)?)?)),
            Self::Size => {
                let bytes = match &value {
                    Value::String(text) if !text.starts_with('-') => {
                        text.parse().ok().map(|ByteSize(bytes)| bytes)
                    }
                    number => {
                        number.as_f64().filter(|bytes| *bytes >= 0.0).map(|bytes| bytes as u64)
                    }
                };
                bytes.map(Value::from).ok_or_else(|| SettingError::Size(value.to_string()))
            }
            _ => Ok(value),
        }
    }
}
