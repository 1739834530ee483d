//! Everything that a host can set. The table here is the one definition of each setting: the command's
//! options and the packages' settings are made from it, and the docs are tested against it.

mod spelling;
mod value;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use toolcell_protocol::{CallLimits, IMAGE_SIZE_LIMIT, SMALL_FRAME_LIMIT};

use crate::units::size;

pub use spelling::Spelling;
pub use value::{SettingError, SettingKind};

/// Where a setting belongs among the command's options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingGroup {
    /// Which Python runs scripts, and how.
    General,
    /// What scripts may reach.
    Sandbox,
    /// A limit of every runner.
    Limit,
    /// A limit of a `CodeExecution`, which only `toolcell serve` has.
    AgentLimit,
    /// The command has no option for it.
    Library,
}

/// Each row has the help, the variant of [`Setting`], the field and its type, the kind, the group,
/// and the default as the command takes it. The last rows are stored in [`Settings::sandbox`].
macro_rules! settings {
    (
        $($help:literal $variant:ident $field:ident: $type:ty, $kind:ident, $group:ident $(= $default:literal)?;)*
        sandbox: $($part_help:literal $part:ident $part_field:ident: $part_type:ty, $part_kind:ident;)*
    ) => {
        /// The settings of a [`Runtime`](crate::Runtime) and all of its runners. Sizes are in bytes.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct Settings {
            $(#[doc = concat!($help, "." $(, " Default: ", $default, ".")?)] pub $field: $type,)*
            /// What scripts may reach beyond their workspace. `None` turns the sandbox off.
            pub sandbox: Option<Sandbox>,
            /// How messages name a setting. A front end sets its own.
            pub spelling: Spelling,
        }

        /// What the sandbox lets scripts reach beyond its defaults.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub struct Sandbox {
            $(#[doc = concat!($part_help, ".")] pub $part_field: $part_type,)*
        }

        /// Names one of the [`Settings`], for front ends and for messages.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Setting {
            $(#[doc = $help] $variant,)*
            $(#[doc = $part_help] $part,)*
            /// Whether there is a sandbox.
            Sandbox,
        }

        impl Setting {
            /// Every setting.
            pub const ALL: &[Self] = &[$(Self::$variant,)* $(Self::$part,)* Self::Sandbox];

            fn row(self) -> Row {
                use {SettingGroup as Group, SettingKind as Kind};
                match self {
                    $(Self::$variant => Row(stringify!($field), $help, Kind::$kind, Group::$group, None$(.or(Some($default)))?),)*
                    $(Self::$part => Row(stringify!($part_field), $part_help, Kind::$part_kind, Group::Sandbox, None),)*
                    Self::Sandbox => Row("sandbox", SANDBOX_HELP, Kind::Switch, Group::Sandbox, Some("true")),
                }
            }
        }

        impl Settings {
            fn blank() -> Self {
                Self { $($field: Default::default(),)* sandbox: None, spelling: Spelling::Rust }
            }

            fn store(&mut self, setting: Setting, value: Value) -> Result<(), SettingError> {
                match (setting, &mut self.sandbox) {
                    $((Setting::$variant, _) => self.$field = value::typed(value)?,)*
                    $((Setting::$part, sandbox) => {
                        let part = value::typed(value)?;
                        sandbox.iter_mut().zip([part]).for_each(|(it, part)| it.$part_field = part);
                    })*
                    (Setting::Sandbox, sandbox) => {
                        *sandbox = value::typed::<bool>(value)?.then(|| sandbox.take().unwrap_or_default());
                    }
                }
                Ok(())
            }
        }
    };
}

const SANDBOX_HELP: &str = "The sandbox, without which scripts have all of your own access";

/// A setting's name, help, kind, group and default.
struct Row(&'static str, &'static str, SettingKind, SettingGroup, Option<&'static str>);

settings! {
    "CPython 3.10 or later. A venv's Python or a shim works"
    Python python: PathBuf, Program, General = "python3";
    "Modules that are imported once, so that every session starts with them"
    Preload preload: Vec<String>, Modules, General;
    "Warm imports, with which new sessions find the data libraries that earlier scripts used loaded"
    WarmImports warm_imports: bool, Switch, General = "true";
    "Variables that scripts get beyond a short allowlist"
    Env env: BTreeMap<String, String>, Variables, Sandbox;
    "Rollback, without which an abort, a kill or a crash loses all variables"
    Rollback rollback: bool, Switch, General = "true";

    "How long a script runs before it is interrupted"
    TimeLimit time_limit: Duration, Time, Limit = "10min";
    "How long an interrupted script has to end before it is killed"
    Grace grace: Duration, Time, Limit = "10s";
    "How long a tool has to answer"
    ToolTimeout tool_timeout: Duration, Time, Limit = "270s";
    "How long an interpreter has to start"
    StartTimeout start_timeout: Duration, Time, Limit = "15s";
    "The memory of one session's processes together"
    MemoryLimit memory_limit: u64, Size, Limit = "4GiB";
    "The memory of all sessions and their copies. By default it is 3/4 of the machine or container"
    TotalMemoryLimit total_memory_limit: Option<u64>, Size, Limit;
    "No rollback copy is made of a session with more private memory than this. By default it is the memory limit"
    RollbackLimit rollback_limit: Option<u64>, Size, Limit;
    "The size of one written file"
    FileLimit file_limit: u64, Size, Limit = "4GiB";
    "The processes of one session. It may have 16 times as many threads"
    ProcessLimit process_limit: usize, Count, Limit = "256";
    "The tool calls that one script has in flight. The rest queue"
    CallLimit call_limit: usize, Count, Limit = "64";
    "How much of each output stream a result keeps, half head and half tail"
    OutputLimit output_limit: usize, Size, Limit = "2MB";
    "The size of a script"
    SourceLimit source_limit: usize, Size, Limit = "8MiB";
    "The size of one call's arguments"
    ArgumentLimit argument_limit: usize, Size, Limit = "64MiB";
    "The size of one call's result"
    ReplyLimit reply_limit: usize, Size, Limit = "64MiB";

    "How long an agent's unused interpreter keeps its variables"
    AgentIdleReclaim agent_idle_reclaim: Duration, Time, AgentLimit = "1h";
    "The characters of one reply to the model, and at least 2,000"
    TextLimit text_limit: usize, Count, AgentLimit = "24000";
    "The background scripts of one agent at once"
    BackgroundLimit background_limit: usize, Count, AgentLimit = "3";
    "How long a background script runs before it is interrupted"
    BackgroundTimeLimit background_time_limit: Duration, Time, AgentLimit = "24h";
    "How often one script may wake its agent"
    WakeLimit wake_limit: usize, Count, AgentLimit = "100";
    "The least time between one script's wakes"
    WakeInterval wake_interval: Duration, Time, AgentLimit = "60s";
    "The size of one script's log file"
    LogLimit log_limit: u64, Size, AgentLimit = "50MB";

    "The characters in the tail of a background script's output"
    TailLimit tail_limit: usize, Count, Library = "4000";
    "How long a runner's unused interpreter keeps its variables"
    IdleReclaim idle_reclaim: Duration, Time, Library = "5min";
    "How many interpreters wait ready for new runners"
    Spares spares: usize, Count, Library = "2";
    "Whether a temporary workspace that has files stays when its runner is gone"
    KeepWorkspaces keep_workspaces: bool, Switch, Library;
    "Where the imported libraries and matplotlib's font list are remembered, in place of ~/.cache/toolcell"
    CacheFolder cache_folder: Option<PathBuf>, Program, Library;

    sandbox:
    "Files and folders that scripts may read"
    AllowRead allow_read: Vec<PathBuf>, Paths;
    "Files and folders that scripts may read and write"
    AllowWrite allow_write: Vec<PathBuf>, Paths;
    "Let scripts use IPv4 and IPv6, this machine's own ports included"
    AllowNet allow_net: bool, Switch;
}

impl Setting {
    /// Its field's name, such as `time_limit`.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    /// What it sets, without a full stop.
    pub fn help(self) -> &'static str {
        self.row().1
    }

    /// What values it takes.
    pub fn kind(self) -> SettingKind {
        self.row().2
    }

    /// Where it belongs among the command's options.
    pub fn group(self) -> SettingGroup {
        self.row().3
    }

    /// As the command takes it. `None` stands for empty, off or unset.
    pub fn default_text(self) -> Option<&'static str> {
        self.row().4
    }
}

/// A script is longer than the settings allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("over the limit of {} ({})", size(*limit as u64), spelling.name(Setting::SourceLimit))]
pub struct SourceTooLong {
    limit: usize,
    spelling: Spelling,
}

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self::blank();
        for &setting in Setting::ALL {
            let default = setting.default_text().map(|text| setting.kind().parse(text));
            let stored = default.map(|value| settings.store(setting, setting.kind().read(value?)?));
            stored.transpose().expect("each default is of its setting's kind");
        }
        settings
    }
}

impl Settings {
    /// Sets one from a front end's value: a time is in seconds, and a size in bytes or such as
    /// `"512MiB"`. The sandbox's grants are dropped while the sandbox is off.
    pub fn set(&mut self, setting: Setting, value: Value) -> Result<(), SettingError> {
        self.store(setting, setting.kind().read(value)?)?;
        self.check().map_err(|(_, error)| error)
    }

    /// Finds a value with which no script could run.
    pub(crate) fn check(&self) -> Result<(), (Setting, SettingError)> {
        let counts =
            [(Setting::ProcessLimit, self.process_limit), (Setting::CallLimit, self.call_limit)];
        if let Some((setting, _)) = counts.into_iter().find(|(_, count)| *count == 0) {
            return Err((setting, SettingError::Zero));
        }
        let is_invalid = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        match self.env.iter().find(is_invalid) {
            Some((name, _)) => Err((Setting::Env, SettingError::Variable(name.clone()))),
            None => Ok(()),
        }
    }

    /// Fails if a script of this many bytes is over [`Self::source_limit`].
    pub fn check_source(&self, length: usize) -> Result<(), SourceTooLong> {
        let excess = SourceTooLong { limit: self.source_limit, spelling: self.spelling };
        if length > excess.limit { Err(excess) } else { Ok(()) }
    }

    /// A setting as this host's user writes it.
    pub fn name(&self, setting: Setting) -> String {
        self.spelling.name(setting)
    }

    /// What a script may have in flight. Further calls queue in the guest.
    pub(crate) fn call_limits(&self) -> CallLimits {
        let size = self.argument_limit.min(i32::MAX as usize);
        CallLimits {
            count: self.call_limit,
            size,
            size_setting: self.name(Setting::ArgumentLimit),
            total_size: size.max(64 << 20) + SMALL_FRAME_LIMIT,
        }
    }

    /// The longest frame that an interpreter may send.
    pub(crate) fn frame_limit(&self) -> usize {
        self.argument_limit.clamp(IMAGE_SIZE_LIMIT, i32::MAX as usize) + SMALL_FRAME_LIMIT
    }
}
