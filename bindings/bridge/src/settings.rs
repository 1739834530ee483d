//! Settings from a JSON object, whose names and units are those of a package.

use serde_json::Map;
use toolcell::{Setting, SettingError, SettingKind, Settings, Spelling};

use crate::Error;

pub fn parse(json: &str, spelling: Spelling) -> Result<Settings, Error> {
    let fields: Map<_, _> = serde_json::from_str(json).map_err(Error::Settings)?;
    let mut settings = Settings { spelling, ..Settings::default() };
    for (name, mut value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        let setting = Setting::ALL.iter().find(|setting| spelling.name(**setting) == name);
        let Some(&setting) = setting else { return Err(Error::UnknownSetting(name)) };
        let refused = |error| Error::Setting(name.clone(), error);
        if (spelling, setting.kind()) == (Spelling::Node, SettingKind::Time) {
            let milliseconds = value.as_f64().ok_or(SettingError::Time).map_err(refused)?;
            value = (milliseconds / 1000.0).into();
        }
        settings.set(setting, value).map_err(refused)?;
    }
    Ok(settings)
}
