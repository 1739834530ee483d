//! Settings from a JSON object, whose names and units are those of a package.

use std::time::Duration;

use serde_json::Map;
use toolcell::{Setting, SettingError, SettingKind, Settings, Spelling};

pub fn parse(json: &str, spelling: Spelling) -> Result<Settings, String> {
    let fields: Map<_, _> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let mut settings = Settings { spelling, ..Settings::default() };
    for (name, mut value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        let setting = Setting::ALL.iter().find(|setting| spelling.name(**setting) == name);
        let setting = *setting.ok_or_else(|| format!("{name}: there is no such setting"))?;
        if (spelling, setting.kind()) == (Spelling::Node, SettingKind::Time) {
            let milliseconds =
                value.as_f64().ok_or_else(|| format!("{name}: {}", SettingError::Time))?;
            value = (milliseconds / 1000.0).into();
        }
        settings.set(setting, value).map_err(|error| format!("{name}: {error}"))?;
    }
    Ok(settings)
}

pub fn duration(seconds: f64) -> Result<Duration, String> {
    SettingKind::duration(seconds).map_err(|error| error.to_string())
}
