//! The reasons why Python or its sandbox fails to start, and their wording.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use rustix::process::{Resource, getrlimit};
use toolcell_protocol::{Failure, Operation};

use super::{ChannelError, Death, Obstacle, Source, describe_exit};
use crate::settings::{Setting, SettingError, Settings};
use crate::units::seconds;

/// Why the template or an interpreter could not be started.
#[derive(Clone, Debug, PartialEq)]
pub enum StartFailure {
    RuntimeClosed,
    BadSetting(Setting, SettingError),
    PythonMissing(Source),
    PythonNotExecutable(Source),
    PythonIsFolder,
    /// Holds the version of the Python that was found.
    PythonTooOld(String),
    PythonOnMusl,
    Exited {
        status: Option<ExitStatus>,
        stderr: String,
    },
    ClosedItsChannel {
        stderr: String,
    },
    Channel(ChannelError),
    NotReady,
    /// A preload raised this exception.
    PreloadRaised {
        module: String,
        exception: String,
    },
    /// The template cannot be forked safely. `module` is the preload that left the obstacle, or
    /// `None` if Python's own start-up did.
    Unforkable {
        module: Option<String>,
        obstacle: Obstacle,
    },
    DescriptorShortage,
    NoChildrenList,
    Unmeasurable(Source),
    /// The kernel refused something that a guest needs.
    Refused(Operation, Source),
    Sandbox(SandboxFault),
    /// A setting grants a path that cannot be opened.
    BadGrant(Setting, PathBuf, Source),
    /// Scripts could write code that Python would run, unconfined, at its next start.
    WritableCode {
        writable: PathBuf,
        trusted: PathBuf,
    },
    Folder(Source),
    System(Source),
}

/// Why the sandbox cannot be enforced.
#[derive(Clone, Debug, PartialEq)]
pub enum SandboxFault {
    NoLandlock(Source),
    ListenerTaken,
    Refused(Operation, Source),
}

impl From<io::Error> for StartFailure {
    fn from(error: io::Error) -> Self {
        Self::System(error.into())
    }
}

impl From<ChannelError> for StartFailure {
    fn from(error: ChannelError) -> Self {
        Self::Channel(error)
    }
}

impl StartFailure {
    /// Converts a failure that a guest has reported. A guest reports a Python exception only while
    /// it preloads a module, which `preload` names.
    pub fn reported(failure: Failure, preload: &str) -> Self {
        match failure {
            Failure::Python(exception) => Self::PreloadRaised { module: preload.into(), exception },
            Failure::System(Operation::Seccomp, libc::EBUSY) => {
                Self::Sandbox(SandboxFault::ListenerTaken)
            }
            Failure::System(operation, errno) => {
                let error = io::Error::from_raw_os_error(errno).into();
                match operation {
                    Operation::DropPrivileges | Operation::Landlock | Operation::Seccomp => {
                        Self::Sandbox(SandboxFault::Refused(operation, error))
                    }
                    _ => Self::Refused(operation, error),
                }
            }
        }
    }

    fn source(&self) -> Option<&Source> {
        match self {
            Self::Unmeasurable(source)
            | Self::BadGrant(_, _, source)
            | Self::Folder(source)
            | Self::System(source)
            | Self::Sandbox(SandboxFault::NoLandlock(source) | SandboxFault::Refused(_, source)) => {
                Some(source)
            }
            _ => None,
        }
    }

    /// Describes the failure in full, as the first note of a result.
    pub fn describe(&self, settings: &Settings) -> String {
        format!(
            "Failed to start python runtime ({}): {}",
            settings.python.display(),
            self.cause(settings)
        )
    }

    pub fn cause(&self, settings: &Settings) -> String {
        let python = settings.name(Setting::Python);
        let name_another = format!("Name Python 3.10 or later with {python}.");
        let with_stderr = |cause: &str, stderr| format!("{cause}\n{stderr}").trim_end().to_owned();
        match self {
            // A step that ran out of descriptors is reported as a descriptor shortage, because
            // advice about that step would mislead.
            _ if self.source().is_some_and(Source::is_descriptor_shortage) => {
                Self::DescriptorShortage.cause(settings)
            }
            Self::RuntimeClosed => "the runtime is closed".into(),
            Self::BadSetting(setting, error) => format!("{}: {error}", settings.name(*setting)),
            Self::PythonMissing(error) => format!("it is missing: {error}. {name_another}"),
            Self::PythonNotExecutable(error) => {
                format!("it is not executable: {error}. {name_another}")
            }
            Self::PythonIsFolder => "it is a folder. Name the bin/python in it.".into(),
            Self::PythonTooOld(version) => format!("Python {version} is too old. {name_another}"),
            Self::PythonOnMusl => {
                format!("toolcell is not tested with musl. Name a Python on glibc with {python}.")
            }
            Self::Exited { status, stderr } => {
                let status = status.map(describe_exit).unwrap_or_default();
                with_stderr(
                    &format!("python runtime exited before becoming ready {status}"),
                    stderr,
                )
            }
            Self::ClosedItsChannel { stderr } => with_stderr(
                "python runtime stopped reading its input before becoming ready",
                stderr,
            ),
            Self::Channel(ChannelError::Closed) => {
                "python runtime exited before becoming ready".into()
            }
            Self::Channel(error) => Death::Channel(error.clone()).describe(settings),
            Self::NotReady => format!(
                "python runtime did not become ready within {} ({})",
                seconds(settings.start_timeout),
                settings.name(Setting::StartTimeout)
            ),
            Self::PreloadRaised { module, exception } => {
                format!("cannot preload {module}: {exception}")
            }
            Self::Unforkable { module, obstacle } => {
                let cause = format!("it cannot be forked safely, because {obstacle}");
                match module {
                    Some(module) => format!(
                        "cannot preload {module}: {cause}. Import it in the script instead."
                    ),
                    None => format!(
                        "{cause} when it had started. Remove the .pth file or sitecustomize that does \
                         this, or name another Python with {python}."
                    ),
                }
            }
            Self::DescriptorShortage => format!(
                "the host is near its limit of {} open files, of which each session takes 7. \
                 Raise it with `ulimit -n`, or dispose of some runners.",
                getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
            ),
            Self::NoChildrenList => {
                "its processes cannot be followed: /proc must be mounted, with CONFIG_PROC_CHILDREN"
                    .into()
            }
            Self::Unmeasurable(error) => format!("its memory limit cannot be measured: {error}"),
            Self::Refused(operation, error) => describe_refusal(*operation, error),
            Self::Sandbox(fault) => format!(
                "the sandbox cannot be enforced: {}. To run scripts with all of your own access instead, {}.",
                fault.describe(),
                settings.spelling.without_sandbox()
            ),
            Self::BadGrant(setting, path, error) => {
                format!("cannot grant {} {}: {error}", settings.name(*setting), path.display())
            }
            Self::WritableCode { writable, trusted } => format!(
                "scripts could write in {}, and Python loads code from {} before the sandbox applies. \
                 Use a narrower folder, or a Python that lies outside it.",
                writable.display(),
                trusted.display()
            ),
            Self::Folder(error) => format!("its folders cannot be made or opened: {error}"),
            Self::System(error) => error.to_string(),
        }
    }
}

impl SandboxFault {
    fn describe(&self) -> String {
        match self {
            Self::NoLandlock(_) => "this kernel does not offer Landlock ABI 2 (Linux 5.19, with \
                landlock among its security modules)"
                .into(),
            Self::ListenerTaken => {
                "the host already has a seccomp listener, and there can be only one".into()
            }
            Self::Refused(operation, error) => describe_refusal(*operation, error),
        }
    }
}

fn describe_refusal(operation: Operation, error: &Source) -> String {
    let refused = match operation {
        Operation::SetUpDescriptors => "set up its descriptors",
        Operation::BecomeSubreaper => {
            "become a subreaper, without which a script's processes could not all be ended"
        }
        Operation::Fork => "fork",
        Operation::StartSession => "start a session, or set its oom_score_adj",
        Operation::EnterWorkspace => "enter its workspace",
        Operation::DropPrivileges => "drop its privileges",
        Operation::Landlock => "apply Landlock's rules",
        Operation::Seccomp => "install a seccomp filter",
    };
    format!("it cannot {refused}: {error}")
}
