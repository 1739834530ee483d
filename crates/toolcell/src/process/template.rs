//! The warm `python3` that interpreters are forked from.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Once};
use std::time::Duration;

use rustix::process::{PidfdFlags, getpid, pidfd_open};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use toolcell_protocol::{
    Configuration, Failure, Frame, FromTemplate, Operation, SMALL_FRAME_LIMIT, ToTemplate,
};

use super::descriptors::{Reservation, describe};
use super::family::Family;
use super::{Program, obstacle, procfs};
use crate::channel::{Channel, ChannelError};
use crate::lifecycle::exit;
use crate::sandbox::{self, Confinement};
use crate::settings::Settings;

/// `toolcell-guest`, as `build.rs` has built it.
const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest.so"));
/// About as many as a template takes, most of them for the sandbox's grants.
const DESCRIPTORS: u64 = 60;
/// Exit codes of the program that loads the guest.
const TOO_OLD: i32 = 86;
const NOT_GLIBC: i32 = 87;
/// A script can give the template a child without any exit to set off a sweep.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The Python installation that runs scripts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Python {
    /// Such as `3.12.1`.
    pub version: String,
    /// The interpreter itself, behind any shim.
    pub executable: PathBuf,
    /// Its venv, if it has one, and its base installation.
    pub prefixes: [PathBuf; 2],
    /// The folders for installed packages. Some may not exist yet.
    pub site_packages: Vec<PathBuf>,
    /// `sys.path`.
    pub import_path: Vec<PathBuf>,
}

impl Python {
    fn new(found: toolcell_protocol::Installation) -> Self {
        let absolute = |paths: Vec<_>| {
            paths.into_iter().map(PathBuf::from).filter(|path| path.is_absolute()).collect()
        };
        Self {
            version: found.version,
            executable: found.executable.into(),
            prefixes: found.prefixes.map(Into::into),
            site_packages: absolute(found.site_packages),
            import_path: absolute(found.import_path),
        }
    }
}

/// Dropping it ends the process and all of its descendants.
pub struct Template {
    pub python: Python,
    pub confinement: Option<Arc<Confinement>>,
    pub(super) family: Arc<Family>,
    requests: mpsc::UnboundedSender<(ToTemplate, Vec<OwnedFd>)>,
    warmed: Once,
}

impl Template {
    /// Fails with the cause. Dropping the future kills whatever it has started.
    pub async fn start(
        settings: &Settings,
        temporary_root: &Path,
        tasks: &TaskTracker,
    ) -> Result<Self, String> {
        sandbox::check_environment(settings)?;
        let _reserved = Reservation::new(DESCRIPTORS)?;
        let (mut channel, theirs) =
            Channel::pair("template", SMALL_FRAME_LIMIT).map_err(describe)?;
        let mut program = Program::spawn(command(settings, theirs))
            .map_err(|error| spawn_failure(&settings.python, error))?;
        channel.send_bytes("!".into(), vec![guest_library().map_err(describe)?]);

        let pid = program.id();
        let prepared = tokio::select! {
            biased;
            prepared = prepare(&mut channel, pid, settings, temporary_root) => prepared,
            _ = program.wait() => Err(ChannelError::Closed.into()),
        };
        let (python, confinement, family) = match prepared {
            Ok(prepared) => prepared,
            Err(Refused::Channel(ChannelError::Closed)) => return Err(early_exit(program).await),
            Err(Refused::Channel(garbled)) => {
                return Err(format!("python runtime was killed, because {garbled}"));
            }
            Err(Refused::Cause(cause)) => return Err(cause),
        };
        program.cut_lifeline();

        let (family, (requests, inbox)) = (Arc::new(family), mpsc::unbounded_channel());
        tasks.spawn(Supervisor { channel, program, family: family.clone() }.run(inbox));
        Ok(Self {
            python,
            confinement: confinement.map(Arc::new),
            family,
            requests,
            warmed: Once::new(),
        })
    }

    pub fn is_alive(&self) -> bool {
        !self.family.has_ended()
    }

    /// Has it import asyncio and the like. It forks nothing meanwhile, so the first fork goes first.
    pub fn warm(&self) {
        self.warmed.call_once(|| drop(self.requests.send((ToTemplate::WarmUp, Vec::new()))));
    }

    /// Asks for an interpreter, which will say hello on this channel.
    pub(super) fn fork(&self, channel: OwnedFd) {
        self.requests.send((ToTemplate::Fork, vec![channel])).ok();
    }
}

/// The guest in a file in memory, from which it loads also where the temporary folder is `noexec`.
fn guest_library() -> io::Result<OwnedFd> {
    let mut file =
        File::from(rustix::fs::memfd_create("toolcell-guest", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(GUEST).map(|()| file.into())
}

enum Refused {
    Channel(ChannelError),
    Cause(String),
}

impl From<ChannelError> for Refused {
    fn from(error: ChannelError) -> Self {
        Self::Channel(error)
    }
}

pub fn describe_failure(failure: Failure) -> String {
    let (operation, errno) = match failure {
        Failure::Python(exception) => return exception,
        Failure::System(operation, errno) => (operation, errno),
    };
    let error = describe(io::Error::from_raw_os_error(errno));
    match operation {
        Operation::Seccomp if errno == libc::EBUSY => sandbox::unenforceable(
            "seccomp: the host already has a listener, and there can be only one",
        ),
        Operation::DropPrivileges | Operation::Landlock | Operation::Seccomp => {
            sandbox::unenforceable(format!("{operation:?}: {error}"))
        }
        Operation::BecomeSubreaper => format!(
            "it cannot become a subreaper, without which a script's processes could not all be ended: {error}"
        ),
        _ => format!("{operation:?}: {error}"),
    }
}

async fn expect(channel: &mut Channel) -> Result<FromTemplate, Refused> {
    match channel.receive().await?.decode().map_err(ChannelError::from)? {
        FromTemplate::Failed(failure) => Err(Refused::Cause(describe_failure(failure))),
        message => Ok(message),
    }
}

fn command(settings: &Settings, channel: OwnedFd) -> Command {
    // Its syntax is valid in every Python. `-c` puts the working directory on the import path.
    let boot = format!(
        "import sys # toolcell\n\
         if sys.version_info < (3, 10): sys.stderr.write(sys.version.split()[0]); sys.exit({TOO_OLD})\n\
         sys.path[:] = filter(None, sys.path)\n\
         import _socket, ctypes\n\
         if not hasattr(ctypes.PyDLL(None), 'gnu_get_libc_version'): sys.exit({NOT_GLIBC})\n\
         channel = _socket.socket(fileno=0); rights = channel.recvmsg(1, 64)[1][0][2]; channel.detach()\n\
         ctypes.PyDLL('/proc/self/fd/%d' % int.from_bytes(rights, sys.byteorder)).toolcell_main()"
    );
    let mut command = Command::new(&settings.python);
    command.arg("-c").arg(boot).stdin(channel).stdout(Stdio::null());
    command.env_clear().envs(sandbox::launch_environment(settings));
    command
}

fn spawn_failure(python: &Path, error: io::Error) -> String {
    let cause = match error.kind() {
        io::ErrorKind::PermissionDenied if python.is_dir() => {
            return "it is a folder. Name the bin/python in it.".into();
        }
        io::ErrorKind::NotFound => "it is missing",
        io::ErrorKind::PermissionDenied => "it is not executable",
        _ => return describe(error),
    };
    format!("{cause}: {error}. Name Python 3.10 or later with --python.")
}

async fn early_exit(mut program: Program) -> String {
    // An exit closes the channel a moment before it can be seen, and a shim may pass it on slowly.
    let status = tokio::time::timeout(Duration::from_millis(500), program.wait()).await;
    let stderr = program.kill().await;
    let cause = match status {
        Ok(Some(status)) if status.code() == Some(TOO_OLD) => {
            return format!("Python {stderr} is too old. Name Python 3.10 or later with --python.");
        }
        Ok(Some(status)) if status.code() == Some(NOT_GLIBC) => {
            return "toolcell is not tested with musl. Name a Python that is built on glibc."
                .into();
        }
        Ok(status) => format!(
            "python runtime exited before becoming ready {}",
            status.map(exit).unwrap_or_default()
        ),
        Err(_) => "python runtime stopped reading its input before becoming ready".into(),
    };
    format!("{cause}\n{stderr}").trim_end().to_owned()
}

async fn prepare(
    channel: &mut Channel,
    spawned: procfs::Pid,
    settings: &Settings,
    temporary_root: &Path,
) -> Result<(Python, Option<Confinement>, Family), Refused> {
    let FromTemplate::Started { pid, python } = expect(channel).await? else {
        return Err(ChannelError::OutOfTurn.into());
    };
    let python = Python::new(python);
    // Behind a shim that does not `exec`, the template is a descendant of what we spawned.
    let family = procfs::tree(spawned).find(|found| *found == pid).and_then(Family::new);
    let family = family
        .filter(|family| procfs::children_of_thread(family.template, family.template).is_ok());
    let family = family.ok_or_else(|| {
        Refused::Cause(
            "its processes cannot be followed: /proc must be mounted, with CONFIG_PROC_CHILDREN"
                .into(),
        )
    })?;
    let confinement =
        settings.sandbox.as_ref().map(|sandbox| Confinement::new(sandbox, settings, &python));
    let confinement = confinement.transpose().map_err(Refused::Cause)?;

    if let Err(error) = procfs::anonymous_memory(family.template) {
        return Err(Refused::Cause(format!("its memory limit cannot be measured: {error}")));
    }

    // Importing `site` again changes nothing, but lets libraries that it loaded stop their threads.
    let start_up = obstacle::check_template_now(family.template).is_err().then_some("site");
    for module in start_up.into_iter().chain(settings.preload.iter().map(String::as_str)) {
        let refuse = |cause| Refused::Cause(format!("cannot preload {module}: {cause}"));
        channel.send(&ToTemplate::Preload(module.to_owned()));
        expect(channel).await.map_err(|broken| match broken {
            Refused::Cause(cause) => refuse(cause),
            broken => broken,
        })?;
        obstacle::check_template(family.template).await.map_err(|obstacle| {
            let cause = format!("it cannot be forked safely, because {obstacle}");
            match start_up == Some(module) {
                true => Refused::Cause(format!(
                    "{cause} when it had started. Remove the .pth file or sitecustomize that does \
                     this, or name another Python with --python."
                )),
                false => refuse(format!("{cause}. Import it in the script instead.")),
            }
        })?;
    }

    let configuration = Configuration {
        root_folder: temporary_root.into(),
        environment: Vec::from_iter(sandbox::script_environment(
            settings,
            &python,
            confinement.as_ref(),
        )),
        file_limit: settings.file_limit,
        call_limits: settings.call_limits(),
        filters: confinement.as_ref().map(Confinement::filters),
    };
    let host = pidfd_open(getpid(), PidfdFlags::empty());
    let host = host.map_err(|errno| Refused::Cause(describe(errno.into())))?;
    channel.send_with(&ToTemplate::Configure(configuration), vec![host]);
    expect(channel).await?;
    Ok((python, confinement, family))
}

/// Passes requests to the template and its children's exits back.
struct Supervisor {
    channel: Channel,
    program: Program,
    family: Arc<Family>,
}

impl Supervisor {
    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<(ToTemplate, Vec<OwnedFd>)>) {
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                request = requests.recv() => match request {
                    Some((request, descriptors)) => self.channel.send_with(&request, descriptors),
                    None => break,
                },
                frame = self.receive() => {
                    let Some(frame) = frame else {
                        self.family.end();
                        let stderr = self.program.kill().await;
                        tracing::warn!(stderr, "the template process died");
                        return self.end_orphans().await;
                    };
                    let mut may_have_strays = self.note_exit(&frame);
                    while let Ok(Some(frame)) = self.channel.take() {
                        may_have_strays |= self.note_exit(&frame);
                    }
                    if may_have_strays {
                        self.family.sweep();
                    }
                }
                _ = sweeps.tick() => drop(self.family.sweep()),
            }
        }
        self.channel.send(&ToTemplate::Quit);
        while self.receive().await.is_some() {}
        if !self.program.wait().await.is_some_and(|status| status.success()) {
            self.end_orphans().await;
        }
    }

    /// `None` once the template has exited. The channel alone cannot tell that, if the host forked
    /// while it still held the template's end.
    async fn receive(&mut self) -> Option<Frame> {
        tokio::select! {
            biased;
            frame = self.channel.receive() => frame.ok(),
            _ = self.program.wait() => None,
        }
    }

    async fn end_orphans(&self) {
        let family = self.family.clone();
        tokio::task::spawn_blocking(move || family.end_orphans()).await.ok();
    }

    fn note_exit(&self, frame: &Frame) -> bool {
        matches!(frame.decode(), Ok(FromTemplate::Exited { pid, status })
            if self.family.exited(pid, ExitStatus::from_raw(status)))
    }
}

impl Drop for Supervisor {
    /// The async runtime may be shutting down. An end of file alone would say that the host died.
    fn drop(&mut self) {
        self.channel.send(&ToTemplate::Quit);
        self.channel.write().ok();
        self.family.end();
    }
}
