//! Everything that a host can set, with its default.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use toolcell_protocol::{CallLimits, IMAGE_SIZE_LIMIT, SMALL_FRAME_LIMIT};

const MIB: u64 = 1 << 20;

/// The settings of a [`Runtime`](crate::Runtime) and all of its runners. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    /// CPython 3.10 or later. A venv's Python or a shim works. Default: `python3` on `PATH`.
    pub python: PathBuf,
    /// Modules that are imported once, so that every session starts with them loaded.
    pub preload: Vec<String>,
    /// Variables that scripts get beyond the short allowlist.
    pub env: BTreeMap<String, String>,
    /// What scripts may reach beyond their workspace. `None` turns the sandbox off.
    pub sandbox: Option<Sandbox>,
    /// Whether an abort, a kill or a crash leaves earlier variables in place. Default: true.
    pub rollback: bool,
    /// No rollback copy is made of a session with more private memory than this. Default: 512 MiB.
    pub rollback_limit: u64,
    /// How long a script runs before it is interrupted. Default: 10 minutes.
    pub time_limit: Duration,
    /// How long an interrupted script has to end before it is killed. Default: 10 s.
    pub grace: Duration,
    /// How long a tool has to answer. Default: 270 s.
    pub tool_timeout: Duration,
    /// How long an interpreter has to start. Default: 15 s.
    pub start_timeout: Duration,
    /// How long an unused interpreter keeps its variables. Default: 5 minutes.
    pub idle_reclaim: Duration,
    /// The memory of one runner's processes together. Default: 4 GiB.
    pub memory_limit: u64,
    /// The memory of all runners together. Default (`None`): 3/4 of the machine or container.
    pub total_memory_limit: Option<u64>,
    /// The size of one written file. Default: 4 GiB.
    pub file_limit: u64,
    /// The processes of one runner. It may have 16 times as many threads. Default: 256.
    pub process_limit: usize,
    /// The tool calls that one script has in flight. The rest queue. Default: 64.
    pub call_limit: usize,
    /// How much of each output stream a result keeps, half head and half tail. Default: 2 MB.
    pub output_limit: usize,
    /// The size of a script. Default: 8 MiB.
    pub source_limit: usize,
    /// The size of one call's arguments. Default: 64 MiB.
    pub argument_limit: usize,
    /// The size of one call's result. Default: 64 MiB.
    pub reply_limit: usize,
    /// How many interpreters wait ready for new runners. Default: 2.
    pub spares: usize,
    /// Whether a temporary workspace that has files stays when its runner is gone. Default: false.
    pub keep_workspaces: bool,
    /// `idle_reclaim` for the interpreter of a `CodeExecution`. Default: 1 hour.
    pub agent_idle_reclaim: Duration,
    /// The characters of one reply to the model, and at least 2,000. Default: 24,000.
    pub text_limit: usize,
    /// The background scripts of one agent at once. Default: 3.
    pub background_limit: usize,
    /// How long a background script runs before it is interrupted. Default: 24 hours.
    pub background_time_limit: Duration,
    /// How often one script may wake its agent. Default: 100.
    pub wake_limit: usize,
    /// The least time between one script's wakes. Default: 60 s.
    pub wake_interval: Duration,
    /// The size of one script's log file. Default: 50 MB.
    pub log_limit: u64,
    /// The characters in the tail of a background script's output. Default: 4,000.
    pub tail_limit: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            python: "python3".into(),
            preload: Vec::new(),
            env: BTreeMap::new(),
            sandbox: Some(Sandbox::default()),
            rollback: true,
            rollback_limit: 512 * MIB,
            time_limit: Duration::from_secs(600),
            grace: Duration::from_secs(10),
            tool_timeout: Duration::from_secs(270),
            start_timeout: Duration::from_secs(15),
            idle_reclaim: Duration::from_secs(300),
            memory_limit: 4096 * MIB,
            total_memory_limit: None,
            file_limit: 4096 * MIB,
            process_limit: 256,
            call_limit: 64,
            output_limit: 2_000_000,
            source_limit: 8 << 20,
            argument_limit: 64 << 20,
            reply_limit: 64 << 20,
            spares: 2,
            keep_workspaces: false,
            agent_idle_reclaim: Duration::from_secs(3600),
            text_limit: 24_000,
            background_limit: 3,
            background_time_limit: Duration::from_secs(24 * 3600),
            wake_limit: 100,
            wake_interval: Duration::from_secs(60),
            log_limit: 50_000_000,
            tail_limit: 4000,
        }
    }
}

impl Settings {
    /// What a script may have in flight. Further calls queue in the guest.
    pub(crate) fn call_limits(&self) -> CallLimits {
        let size = self.argument_limit.min(i32::MAX as usize);
        CallLimits {
            count: self.call_limit.max(1),
            size,
            size_setting: "--argument-limit".into(),
            total_size: size.max(64 << 20) + SMALL_FRAME_LIMIT,
        }
    }

    /// The longest frame that an interpreter may send.
    pub(crate) fn frame_limit(&self) -> usize {
        self.argument_limit.clamp(IMAGE_SIZE_LIMIT, i32::MAX as usize) + SMALL_FRAME_LIMIT
    }
}

/// What the sandbox lets scripts reach beyond its defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sandbox {
    /// Files and folders that scripts may read.
    pub allow_read: Vec<PathBuf>,
    /// Files and folders that scripts may read and write.
    pub allow_write: Vec<PathBuf>,
    /// Whether scripts may use IPv4 and IPv6, loopback included.
    pub allow_net: bool,
}

/// A duration as messages give it: `15s`, `0.25s`.
pub(crate) fn seconds(duration: Duration) -> String {
    format!("{}s", duration.as_millis() as f64 / 1000.0)
}

/// A size as messages give it: `512.0 MiB`.
pub(crate) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
