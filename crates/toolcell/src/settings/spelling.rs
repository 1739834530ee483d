//! How each front end writes a setting, so that a message names what its reader can type.

use heck::{ToKebabCase, ToLowerCamelCase};

use super::{Setting, SettingKind};

/// The front end whose names messages use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spelling {
    /// `time_limit`
    Rust,
    /// `time_limit`
    Python,
    /// `timeLimitMs`
    Node,
    /// `--time-limit`
    Command,
}

impl Spelling {
    /// A setting's name.
    pub fn name(self, setting: Setting) -> String {
        let name = setting.name();
        match self {
            Self::Rust | Self::Python => name.into(),
            Self::Node if setting.kind() == SettingKind::Time => name.to_lower_camel_case() + "Ms",
            Self::Node => name.to_lower_camel_case(),
            // The command's option for what is on by default turns it off.
            Self::Command if setting.default_text() == Some("true") => {
                format!("--no-{}", name.to_kebab_case())
            }
            Self::Command => format!("--{}", name.to_kebab_case()),
        }
    }

    /// How the sandbox is turned off.
    pub(crate) fn without_sandbox(self) -> &'static str {
        match self {
            Self::Rust => "set `sandbox: None`",
            Self::Python => "pass sandbox=False",
            Self::Node => "pass `sandbox: false`",
            Self::Command => "pass --no-sandbox",
        }
    }
}
