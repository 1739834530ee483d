//! What the model asks for. An error tells the model what is wrong with its input.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::cause::Source;

pub enum Input {
    Run { code: String, background: bool, time_limit: Option<Duration>, wait: Option<Duration> },
    Wait { script: Option<String>, wait: Option<Duration> },
    List,
    Cancel { script: Option<String> },
    Reset,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InputError {
    #[error("the input is not valid JSON ({0}). Send it again.")]
    NotJson(Source),
    #[error(r#"the input must be an object, such as {{"code": "print(1)"}}."#)]
    NotAnObject,
    #[error("`{field}` must be {expected}, not {:.60}.", given.to_string())]
    WrongType { field: &'static str, expected: &'static str, given: Value },
    #[error(
        "there is no field `{0:.60}`. The fields are code, action, script_id, wait_ms, \
         time_limit_ms and background."
    )]
    UnknownField(String),
    #[error("there is no script. Give its Python source as `code`.")]
    NoCode,
    #[error("action \"{0}\" takes no `code`. Make two calls, or leave one out.")]
    NeedlessCode(String),
    #[error("there is no action `{0:.60}`. Use run, wait, list, cancel or reset.")]
    UnknownAction(String),
}

impl Input {
    /// It also takes the object as JSON text, as some model APIs give it.
    ///
    /// Some models fill every field, so null, a blank text and a time of 0 count as left out. Some
    /// also write numbers and booleans as text.
    pub fn parse(input: Value) -> Result<Self, InputError> {
        let input = match input {
            Value::String(json) => {
                serde_json::from_str(&json).map_err(|error| InputError::NotJson(error.into()))?
            }
            input => input,
        };
        let Value::Object(mut fields) = input else {
            return Err(InputError::NotAnObject);
        };
        fields.retain(|_, value| !value.is_null() && value.as_str().map(str::trim) != Some(""));
        let string = |value: Value| match value {
            Value::String(text) => Ok(text),
            other => Err(other),
        };
        let unquoted = |value: &Value| {
            let parsed = value.as_str().and_then(|text| text.to_lowercase().parse::<Value>().ok());
            parsed.unwrap_or_else(|| value.clone())
        };
        let time = |value: Value| {
            let number = unquoted(&value).as_f64().filter(|number| *number >= 0.0).ok_or(value)?;
            let time = Duration::try_from_secs_f64(number / 1000.0).unwrap_or(Duration::MAX);
            Ok((number > 0.0).then_some(time))
        };
        let flag = |value: Value| unquoted(&value).as_bool().ok_or(value);

        let fields = &mut fields;
        let action = take(fields, "action", "a string", string)?;
        let code = take(fields, "code", "a string of Python", string)?;
        let script = take(fields, "script_id", "a string such as \"bg-1\"", string)?;
        let background = take(fields, "background", "true or false", flag)?.unwrap_or(false);
        let time_limit = take(fields, "time_limit_ms", "a number, 0 or more", time)?.flatten();
        let wait = take(fields, "wait_ms", "a number, 0 or more", time)?.flatten();
        if let Some(unknown) = fields.keys().next() {
            return Err(InputError::UnknownField(unknown.clone()));
        }

        let script = script.map(|id| id.trim().to_owned());
        match (action.as_deref(), code) {
            (None | Some("run"), Some(code)) => {
                Ok(Self::Run { code, background, time_limit, wait })
            }
            (None, None) if script.is_some() => Ok(Self::Wait { script, wait }),
            (None | Some("run"), None) => Err(InputError::NoCode),
            (Some(action @ ("wait" | "list" | "cancel" | "reset")), Some(_)) => {
                Err(InputError::NeedlessCode(action.into()))
            }
            (Some("wait"), _) => Ok(Self::Wait { script, wait }),
            (Some("list"), _) => Ok(Self::List),
            (Some("cancel"), _) => Ok(Self::Cancel { script }),
            (Some("reset"), _) => Ok(Self::Reset),
            (Some(other), _) => Err(InputError::UnknownAction(other.into())),
        }
    }
}

fn take<T>(
    fields: &mut Map<String, Value>,
    field: &'static str,
    expected: &'static str,
    read: impl Fn(Value) -> Result<T, Value>,
) -> Result<Option<T>, InputError> {
    let value = fields.remove(field).map(read).transpose();
    value.map_err(|given| InputError::WrongType { field, expected, given })
}
