//! The library's settings as command-line options, generated from the library's table of settings.

use std::error::Error;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde_json::Value;
use toolcell::{Setting, SettingGroup, SettingKind, Settings, Spelling};

pub const LIMITS: &str = "Limits";

/// The settings that were given on the command line. With `OF_AGENTS` these are the agent limits,
/// which only `serve` has. Without it they are the settings that every command has.
pub struct SettingOptions<const OF_AGENTS: bool>(Vec<(Setting, Value)>);

impl<const OF_AGENTS: bool> SettingOptions<OF_AGENTS> {
    fn all() -> impl Iterator<Item = Setting> {
        Setting::ALL.iter().copied().filter(|setting| match setting.group() {
            SettingGroup::Library => false,
            group => (group == SettingGroup::AgentLimit) == OF_AGENTS,
        })
    }

    pub fn apply(&self, mut settings: Settings) -> Settings {
        for (setting, value) in &self.0 {
            settings
                .set(*setting, value.clone())
                .expect("each value was checked when it was parsed");
        }
        settings
    }
}

fn option(setting: Setting) -> Arg {
    let heading = match setting.group() {
        SettingGroup::General => None,
        SettingGroup::Sandbox => Some("Sandbox"),
        _ => Some(LIMITS),
    };
    let long = Spelling::Command.name(setting).split_off("--".len());
    let option = Arg::new(setting.name()).long(long).help_heading(heading);
    let help = setting.help();
    let (value_name, is_list) = match setting.kind() {
        SettingKind::Switch if setting.default_text().is_some() => {
            return option.action(ArgAction::SetTrue).help(format!("Turn this off: {help}"));
        }
        SettingKind::Switch => return option.action(ArgAction::SetTrue).help(help),
        SettingKind::Count => ("N", false),
        SettingKind::Time => ("TIME", false),
        SettingKind::Size => ("SIZE", false),
        SettingKind::Program => ("PATH", false),
        SettingKind::Paths => ("PATH", true),
        SettingKind::Modules => ("MODULE", true),
        SettingKind::Variables => ("NAME[=VALUE]", true),
    };
    let option = option.value_name(value_name).value_parser(move |text: &str| parse(setting, text));
    match setting.default_text() {
        _ if is_list => option.action(ArgAction::Append).help(format!("{help}. May be repeated")),
        Some(default) => option.help(format!("{help} [default: {default}]")),
        None => option.help(help),
    }
}

/// Parses and validates one occurrence of an option. For a list or a map the result has one item,
/// and `given` merges the occurrences.
fn parse(setting: Setting, text: &str) -> Result<Value, Box<dyn Error + Send + Sync>> {
    let value = match setting.kind() {
        SettingKind::Paths => serde_json::to_value([std::fs::canonicalize(text)?])?,
        SettingKind::Modules => Value::from([text]),
        SettingKind::Variables => {
            let own = || {
                std::env::var(text)
                    .map_err(|_| format!("{text} is not set; give it as {text}=VALUE"))
            };
            let (name, value) = match text.split_once('=') {
                Some((name, value)) => (name, value.into()),
                None => (text, own()?),
            };
            Value::from_iter([(name, value)])
        }
        kind => kind.parse(text)?,
    };
    Settings::default().set(setting, value.clone())?;
    Ok(value)
}

fn given(matches: &ArgMatches, setting: Setting) -> Option<Value> {
    if setting.kind() == SettingKind::Switch {
        return matches.get_flag(setting.name()).then(|| setting.default_text().is_none().into());
    }
    matches.get_many(setting.name())?.cloned().reduce(|all, more| match (all, more) {
        (Value::Array(all), Value::Array(more)) => [all, more].concat().into(),
        (Value::Object(all), Value::Object(more)) => all.into_iter().chain(more).collect(),
        (_, last) => last,
    })
}

impl<const OF_AGENTS: bool> Args for SettingOptions<OF_AGENTS> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::all().map(option))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const OF_AGENTS: bool> FromArgMatches for SettingOptions<OF_AGENTS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            Self::all().filter_map(|setting| Some((setting, given(matches, setting)?))).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
