//! Starts `python3`, loads the guest into it, and configures it as the template.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use toolcell_protocol::{Configuration, FromTemplate, ToTemplate};

use crate::cache::{self, Cache};
use crate::cause::{ChannelError, StartFailure};
use crate::channel::Channel;
use crate::installation::{Fingerprint, Python};
use crate::linux::descriptors::Reservation;
use crate::linux::process_tree::{self, ProcessTree};
use crate::linux::program::Program;
use crate::linux::sandbox::{self, Confinement};
use crate::linux::{Pid, files, forkable, usage};
use crate::settings::Settings;

/// `toolcell-guest`, as `build.rs` has built it.
const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest.so"));
/// About how many descriptors the host opens for a template. Most are for the sandbox's grants.
const DESCRIPTORS: u64 = 60;
/// Exit codes of the program that loads the guest.
const TOO_OLD: i32 = 86;
const NOT_GLIBC: i32 = 87;

/// What a template has once it is configured.
pub struct Configured {
    pub python: Python,
    /// The state of the installation before the template imported anything from it.
    pub fingerprint: Fingerprint,
    pub confinement: Option<Confinement>,
    pub tree: ProcessTree,
}

/// A template that waits to be told to warm or to serve. Dropping it kills the process.
pub struct Launched {
    pub program: Program,
    pub channel: Channel,
    pub configured: Configured,
}

impl Launched {
    /// Ends the start. From then on the template watches the host, and cleans up after its death.
    pub async fn serve(mut self) -> Result<Self, StartFailure> {
        self.channel.send_with(&ToTemplate::Serve, vec![process_tree::own_pidfd()?]);
        unless_exited(&mut self.program, receive(&mut self.channel, "")).await?;
        self.program.disarm_lifeline();
        Ok(self)
    }
}

/// Starts and configures a template. Dropping the future kills whatever it has started.
pub async fn launch(settings: &Settings, root_folder: &Path) -> Result<Launched, StartFailure> {
    settings.check().map_err(|(setting, error)| StartFailure::BadSetting(setting, error))?;
    let _reserved = Reservation::new(DESCRIPTORS)?;
    let (mut channel, theirs) = Channel::pair("template", cache::FILE_LIMIT)?;
    let mut program = Program::spawn(command(settings, theirs))
        .map_err(|error| spawn_failure(&settings.python, error))?;
    // The guest is sent as an in-memory file, so it loads even if the temporary folder is `noexec`.
    channel.send_bytes("!".into(), vec![files::in_memory("toolcell-guest", GUEST)?]);

    let configured = configure(&mut channel, program.id(), settings, root_folder);
    let configured = unless_exited(&mut program, configured).await?;
    Ok(Launched { program, channel, configured })
}

/// Awaits a step of the start. If the template exits meanwhile, that is the cause of the failure.
async fn unless_exited<T>(
    program: &mut Program,
    step: impl Future<Output = Result<T, StartFailure>>,
) -> Result<T, StartFailure> {
    let stepped = tokio::select! {
        biased;
        stepped = step => stepped,
        _ = program.wait() => Err(ChannelError::Closed.into()),
    };
    match stepped {
        Err(StartFailure::Channel(ChannelError::Closed)) => Err(early_exit(program).await),
        stepped => stepped,
    }
}

fn command(settings: &Settings, channel: OwnedFd) -> Command {
    // The boot script's syntax is valid in every Python, so that an old one can report its version.
    // The script removes the working directory, which `-c` adds, from the import path.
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

fn spawn_failure(python: &Path, error: io::Error) -> StartFailure {
    match error.kind() {
        ErrorKind::PermissionDenied if python.is_dir() => StartFailure::PythonIsFolder,
        ErrorKind::PermissionDenied => StartFailure::PythonNotExecutable(error.into()),
        ErrorKind::NotFound => StartFailure::PythonMissing(error.into()),
        _ => error.into(),
    }
}

async fn early_exit(program: &mut Program) -> StartFailure {
    // The channel closes a moment before the exit status is available, and a shim may be slow to
    // exit after its Python.
    let status = tokio::time::timeout(Duration::from_millis(500), program.wait()).await;
    let stderr = program.kill().await;
    let Ok(status) = status else { return StartFailure::ClosedItsChannel { stderr } };
    match status.and_then(|status| status.code()) {
        Some(TOO_OLD) => StartFailure::PythonTooOld(stderr),
        Some(NOT_GLIBC) => StartFailure::PythonOnMusl,
        _ if !process_tree::can_list_children(std::process::id()) => StartFailure::NoChildrenList,
        _ => StartFailure::Exited { status, stderr },
    }
}

/// Receives the template's next message. `preload` names the module that the template is importing,
/// for the error if that fails, and is empty otherwise.
pub async fn receive(channel: &mut Channel, preload: &str) -> Result<FromTemplate, StartFailure> {
    match channel.receive().await?.decode().map_err(ChannelError::from)? {
        FromTemplate::Failed(failure) => Err(StartFailure::reported(failure, preload)),
        message => Ok(message),
    }
}

async fn configure(
    channel: &mut Channel,
    spawned: Pid,
    settings: &Settings,
    root_folder: &Path,
) -> Result<Configured, StartFailure> {
    let FromTemplate::Started { pid, python } = receive(channel, "").await? else {
        return Err(ChannelError::OutOfTurn.into());
    };
    let python = Python::from(python);
    let fingerprint = python.fingerprint();
    let tree = ProcessTree::new(spawned, pid).ok_or(StartFailure::NoChildrenList)?;
    usage::anonymous_memory(pid).map_err(|error| StartFailure::Unmeasurable(error.into()))?;
    let confinement =
        settings.sandbox.as_ref().map(|sandbox| Confinement::new(sandbox, settings, &python));
    let confinement = confinement.transpose()?;

    // A .pth file can start a thread during Python's start-up. If the template cannot be forked
    // now, preloading `site` gives libraries the same chance to end their threads as any preload
    // does.
    let start_up = forkable::check_now(pid).is_err().then_some(None);
    for module in start_up.into_iter().chain(settings.preload.iter().cloned().map(Some)) {
        let name = module.as_deref().unwrap_or("site");
        channel.send(&ToTemplate::Preload(name.into()));
        receive(channel, name).await?;
        let checked = forkable::check(pid).await;
        checked.map_err(|obstacle| StartFailure::Unforkable { module, obstacle })?;
    }

    let environment = sandbox::script_environment(settings, &python, confinement.as_ref());
    let configuration = Configuration {
        root_folder: root_folder.into(),
        environment: environment.into_iter().collect(),
        file_limit: settings.file_limit,
        call_limits: settings.call_limits(),
        filters: confinement.as_ref().map(Confinement::filters),
        font_list: Cache::of(settings, &python).font_list(),
    };
    channel.send(&ToTemplate::Configure(configuration));
    Ok(Configured { python, fingerprint, confinement, tree })
}
