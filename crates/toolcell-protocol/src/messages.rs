//! Every message. Both sides are built together, so the encoding has no versions.
//!
//! The host trusts nothing in [`FromInterpreter`]. Its lists have fixed capacities, so that a short
//! frame cannot decode to a large value.

// Each variant's comment describes its fields.
#![allow(missing_docs)]

use std::ffi::OsString;
use std::ops::Range;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

pub type Pid = u32;
/// A runner's scripts count from 1. Script 0 is a warm-up, which the host never hears of.
pub type ScriptId = u32;
/// Names one request of a script, and its answer.
pub type CallId = u64;

/// The most bytes of any frame from a guest but a tool call or an image.
pub const SMALL_FRAME_LIMIT: usize = 1 << 20;
/// The most images that one script may show.
pub const IMAGE_COUNT_LIMIT: usize = 20;
/// The most bytes of one image. Model APIs take 5 MB in base64.
pub const IMAGE_SIZE_LIMIT: usize = 3_750_000;
/// The most pixels on a side of an image that model APIs take in any number.
pub const IMAGE_SIDE_LIMIT: usize = 2000;
/// The `nice` value of work that no script waits for.
pub const BACKGROUND_NICENESS: i32 = 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToTemplate {
    /// Import this module. It is answered by `Ready`.
    Preload(String),
    /// Comes once, after all preloads.
    Configure(Configuration),
    /// Prepares for `Warm`, with two empty folders in place of a session's. No module may come from
    /// outside the folders of `installation`.
    BeginWarming { workspace: OsString, scratch: OsString, installation: Vec<OsString> },
    /// Import this well-known module, under any Landlock ruleset that comes with the message. It is
    /// answered by `Ready`.
    Warm(String),
    /// Hide the warm modules until a session imports them. It is answered by `Warmed`.
    FinishWarming,
    /// Ends the start, and comes with the host's pidfd. It is answered by `Ready`.
    Serve,
    /// Import and run what most scripts need.
    WarmUp,
    /// Comes with a socket, on which the new interpreter says `Hello`.
    Fork,
    /// End every descendant, and exit.
    Quit,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromTemplate {
    /// Its first message.
    Started {
        pid: Pid,
        python: Installation,
    },
    Ready,
    Failed(Failure),
    /// Names the source files that had no bytecode.
    Warmed {
        uncompiled: Vec<String>,
        font_list: Option<FontList>,
    },
    /// A child has ended, with this status of `waitpid`.
    Exited {
        pid: Pid,
        status: i32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Installation {
    pub version: String,
    pub executable: OsString,
    pub prefixes: [OsString; 2],
    pub site_packages: Vec<OsString>,
    pub import_path: Vec<OsString>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Configuration {
    /// The runtime's root folder, which the template removes if the host dies.
    pub root_folder: OsString,
    pub environment: Vec<(OsString, OsString)>,
    pub file_limit: u64,
    pub call_limits: CallLimits,
    /// `None` if the sandbox is off.
    pub filters: Option<Filters>,
    pub font_list: Option<FontList>,
}

/// The file in which matplotlib keeps what it has read from the installed fonts.
#[derive(Debug, Serialize, Deserialize)]
pub struct FontList {
    pub name: String,
    pub contents: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallLimits {
    /// The calls that a script may have in flight.
    pub count: usize,
    /// The bytes of one call's arguments.
    pub size: usize,
    /// The setting for `size`, as the host's user writes it.
    pub size_setting: String,
    /// The bytes of all frames of the calls in flight.
    pub total_size: usize,
}

/// A seccomp program. Each instruction has a code, two jump offsets and an operand.
pub type Filter = Vec<(u16, u8, u8, u32)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filters {
    /// The template installs these, and all forks inherit them.
    pub inherited: Vec<Filter>,
    /// Each interpreter installs this one, which passes calls to the host's broker.
    pub brokered: Filter,
}

/// Why a guest could not do what the host asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// A system call failed with this errno.
    System(Operation, i32),
    /// Python raised this exception.
    Python(String),
}

/// What a guest needs of the system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    SetUpDescriptors,
    BecomeSubreaper,
    Fork,
    StartSession,
    EnterWorkspace,
    DropPrivileges,
    Landlock,
    Seccomp,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInterpreter<'a> {
    /// Its first message, with two output pipes and any Landlock ruleset. It is answered by `Ready`,
    /// with any seccomp listener. A spare, for which nobody waits, warms up first.
    SetUp { workspace: OsString, scratch: OsString, is_spare: bool },
    /// Comes with two pipes, which are its output from now on.
    ReplacePipes,
    /// Replaces its tools.
    Catalog(Vec<Function>),
    /// Asks which tools this script may use, without running it. It is answered by `Names`, unless
    /// the script can reach any tool.
    Inspect { script: ScriptId, source: &'a str },
    /// It is answered by `Done`.
    Run { script: ScriptId, source: &'a str },
    /// Each call gets exactly one, also a cancelled call.
    Answer(#[serde(borrow)] Answer<'a>),
    /// Fork the rollback copy. It comes with a socket for the messages of [`copy`](crate::copy).
    /// If the session is idle, the interpreter then warms up.
    Copy { is_idle: bool },
    /// It is answered by `Ready`.
    Ping,
    /// The next script is likely to write to these pages, which are shared with the copy.
    Prefault(Vec<Range<usize>>),
    /// The first message to a copy that has taken over. It names the descriptors that were closed,
    /// and those of SQLite files that stay although they have changed, each with its path. It also
    /// names the original's children, with their wait statuses.
    TookOver {
        closed: Vec<(i32, OsString)>,
        changed_databases: Vec<(i32, OsString)>,
        children: Vec<(Pid, i32)>,
    },
}

/// A tool, as a script sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Function {
    pub tool: String,
    pub identifier: String,
    pub documentation: String,
    pub parameters: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer<'a> {
    pub call: CallId,
    /// `None` if the call succeeded.
    pub error: Option<CallError>,
    /// JSON.
    pub structured: Option<&'a str>,
    pub media: Vec<Media<'a>>,
    /// It is last, so that a long one can be sent from where it is: see [`encode_head`](crate::encode_head).
    pub text: &'a str,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Media<'a> {
    pub mime_type: &'a str,
    #[serde(with = "serde_bytes")]
    pub data: &'a [u8],
}

/// The exception that a call raises in the script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallError {
    ToolError,
    TimeoutError,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromInterpreter<'a> {
    /// The first message of a new process.
    Hello(Pid),
    Ready,
    Failed(Failure),
    /// The names by which a script that has not been sent may reach a tool.
    Names {
        script: ScriptId,
        #[serde(borrow)]
        names: Box<ArrayVec<&'a str, 1024>>,
    },
    /// `arguments` is a JSON object.
    Call {
        call: CallId,
        tool: &'a str,
        arguments: &'a str,
    },
    /// The script's `search_tools`.
    Search {
        call: CallId,
        query: &'a str,
    },
    /// The script's `wake_agent`. `payload` is JSON.
    Wake {
        call: CallId,
        line: u32,
        payload: &'a str,
    },
    /// The script no longer waits for this call.
    Cancel(CallId),
    /// The contents of an image file that the script shows.
    Image(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The script has imported this module of [`libraries`](crate::libraries).
    Imported(&'a str),
    /// The script has had to compile this source file, for want of bytecode.
    Compiled(&'a str),
    Done(Box<Done>),
}

/// How a script ended, and what it left behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Done {
    pub script: ScriptId,
    pub exit_code: u8,
    /// Whether the time limit's interrupt reached it.
    pub was_interrupted: bool,
    /// The `repr` of its final expression.
    pub value: Option<String>,
    /// The class of the exception that ended it.
    pub exception: Option<String>,
    pub troubles: Troubles,
    pub cancelled_tasks: u32,
    /// The threads that it started and left at work.
    pub working_threads: u32,
    pub leftovers: Leftovers,
}

/// What the rollback copy depends on, and only the guest knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leftovers {
    /// Whether the last script imported a module.
    pub has_imported: bool,
    pub has_children: bool,
    /// The names of Python's threads, but for the main one and libraries' idle ones.
    pub busy_threads: ArrayVec<String, 32>,
    /// The sockets of the event loop for top-level `await`, which hold no state.
    pub loop_descriptors: ArrayVec<i32, 2>,
    /// The plain text files that Python has open for appending.
    pub appended_files: ArrayVec<i32, 128>,
}

/// What a script ran into, as an exception's class and errno, a signal or the kernel tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Troubles {
    pub access_denied: bool,
    pub name_lookup_failed: bool,
    pub file_too_large: bool,
    pub disk_full: bool,
}
