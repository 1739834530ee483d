//! The warm `python3` that interpreters are forked from. `guest/template.py` is its program.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Once};
use std::time::Duration;

use rustix::process::{PidfdFlags, getpid, pidfd_open};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::descriptors::{Reservation, describe};
use super::family::Family;
use super::{Program, obstacle, procfs};
use crate::channel::{Broken, Channel, Frame, Kind};
use crate::lifecycle::exit;
use crate::sandbox::{self, Confinement};
use crate::settings::Settings;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../guest/", $name, ".py")))),*] };
}

const LOADER: &str = include_str!("../../guest/__init__.py");
const MODULES: &[(&str, &str)] = &sources![
    "arguments",
    "calls",
    "compiler",
    "descriptors",
    "disk",
    "failure",
    "figures",
    "folders",
    "images",
    "imports",
    "interpreter",
    "interrupt",
    "kernel",
    "leftovers",
    "logs",
    "loop",
    "patches",
    "pictures",
    "rehearsal",
    "reloading",
    "script",
    "sources",
    "streams",
    "template",
    "threads",
    "tools",
    "unawaited",
    "unflushed",
    "values",
    "wire"
];
/// About as many as a template takes, most of them for the sandbox's grants.
const DESCRIPTORS: u64 = 60;
const TOO_OLD: i32 = 86;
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
    fn parse(payload: &[u8]) -> Option<Self> {
        let fields: Vec<_> = payload.split(|byte| *byte == 0).map(OsStr::from_bytes).collect();
        let [version, executable, prefix, base, packages, path] = fields[..] else { return None };
        let list = |paths| std::env::split_paths(paths).filter(|path| path.is_absolute()).collect();
        Some(Self {
            version: version.to_str()?.to_owned(),
            executable: executable.into(),
            prefixes: [prefix.into(), base.into()],
            site_packages: list(packages),
            import_path: list(path),
        })
    }
}

/// Dropping it ends the process and all of its descendants.
pub struct Template {
    pub python: Python,
    pub confinement: Option<Arc<Confinement>>,
    pub(super) family: Arc<Family>,
    requests: mpsc::UnboundedSender<(Kind, Vec<OwnedFd>)>,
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
        let (mut channel, theirs) = Channel::pair("template", 0).map_err(describe)?;
        let modules = serde_json::json!(MODULES.iter().copied().collect::<BTreeMap<_, _>>());
        let guest = format!("{LOADER}\nmain({modules})");
        let mut program = Program::spawn(command(settings, guest.len(), theirs))
            .map_err(|error| spawn_failure(&settings.python, error))?;
        channel.send_unframed(guest.into());

        let pid = program.id();
        let prepared = tokio::select! {
            biased;
            prepared = prepare(&mut channel, pid, settings, temporary_root) => prepared,
            _ = program.wait() => Err(Broken::Closed),
        };
        let (python, confinement, family) = match prepared {
            Ok(prepared) => prepared,
            Err(Broken::Closed) => return Err(early_exit(program).await),
            Err(Broken::Failed(cause)) => return Err(cause),
            Err(garbled) => return Err(format!("python runtime was killed, because {garbled}")),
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
        self.warmed.call_once(|| drop(self.requests.send((Kind::Warm, Vec::new()))));
    }

    /// Asks for an interpreter, which will say hello on this channel.
    pub(super) fn fork(&self, channel: OwnedFd) {
        self.requests.send((Kind::Fork, vec![channel])).ok();
    }
}

fn command(settings: &Settings, guest_length: usize, channel: OwnedFd) -> Command {
    // This much is valid in every Python. `-c` puts the working directory on the import path.
    let boot = format!(
        "import sys # toolcell\n\
         if sys.version_info < (3, 10): sys.stderr.write(sys.version.split()[0]); sys.exit({TOO_OLD})\n\
         sys.path[:] = filter(None, sys.path)\n\
         exec(sys.stdin.buffer.read({guest_length}), {{'__name__': '_toolcell'}})"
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
) -> Result<(Python, Option<Confinement>, Family), Broken> {
    let ready = channel.expect(Kind::Ready).await?;
    let python = Python::parse(&ready.payload).ok_or_else(|| ready.unexpected())?;
    // Behind a shim that does not `exec`, the template is a descendant of what we spawned.
    let family = procfs::tree(spawned).find(|pid| *pid == ready.number).and_then(Family::new);
    let family = family
        .filter(|family| procfs::children_of_thread(family.template, family.template).is_ok());
    let family = family.ok_or_else(|| {
        Broken::Failed(
            "its processes cannot be followed: /proc must be mounted, with CONFIG_PROC_CHILDREN"
                .into(),
        )
    })?;
    let confinement =
        settings.sandbox.as_ref().map(|sandbox| Confinement::new(sandbox, settings, &python));
    let confinement = confinement.transpose().map_err(Broken::Failed)?;

    if let Err(error) = procfs::anonymous_memory(family.template) {
        return Err(Broken::Failed(format!("its memory limit cannot be measured: {error}")));
    }

    // Importing `site` again changes nothing, but lets libraries that it loaded stop their threads.
    let start_up = obstacle::check_template_now(family.template).is_err().then_some("site");
    for module in start_up.into_iter().chain(settings.preload.iter().map(String::as_str)) {
        let refuse = |cause| Broken::Failed(format!("cannot preload {module}: {cause}"));
        channel.send(Kind::Preload, 0, module.to_owned());
        channel.expect(Kind::Ready).await.map_err(|broken| match broken {
            Broken::Failed(cause) => refuse(cause),
            broken => broken,
        })?;
        obstacle::check_template(family.template).await.map_err(|obstacle| {
            let cause = format!("it cannot be forked safely, because {obstacle}");
            match start_up == Some(module) {
                true => Broken::Failed(format!(
                    "{cause} when it had started. Remove the .pth file or sitecustomize that does \
                     this, or name another Python with --python."
                )),
                false => refuse(format!("{cause}. Import it in the script instead.")),
            }
        })?;
    }

    let (calls, each, all) =
        (settings.call_limit.max(1), settings.argument_limit, settings.argument_budget());
    let limits = format!("{} {calls} {each} {all}", settings.file_limit);
    let filters = confinement.as_ref().map(Confinement::filters).unwrap_or_default();
    let mut fields: Vec<OsString> = vec![temporary_root.into(), limits.into(), filters.into()];
    let environment = sandbox::script_environment(settings, &python, confinement.as_ref());
    fields.extend(environment.into_iter().map(|(name, value)| [name, value].join(OsStr::new("="))));
    let host = pidfd_open(getpid(), PidfdFlags::empty());
    let host = host.map_err(|errno| Broken::Failed(describe(errno.into())))?;
    let payload = fields.join(OsStr::new("\0")).into_encoded_bytes();
    channel.send_with(Kind::Configure, 0, payload, vec![host]);
    channel.expect(Kind::Ready).await?;
    Ok((python, confinement, family))
}

/// Passes requests to the template and its children's exits back.
struct Supervisor {
    channel: Channel,
    program: Program,
    family: Arc<Family>,
}

impl Supervisor {
    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<(Kind, Vec<OwnedFd>)>) {
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                request = requests.recv() => match request {
                    Some((kind, descriptors)) => self.channel.send_with(kind, 0, "", descriptors),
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
        self.channel.send(Kind::Quit, 0, "");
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
        let status = str::from_utf8(&frame.payload).ok().and_then(|text| text.parse().ok());
        status.is_some_and(|status| self.family.exited(frame.number, ExitStatus::from_raw(status)))
    }
}

impl Drop for Supervisor {
    /// The async runtime may be shutting down. An end of file alone would say that the host died.
    fn drop(&mut self) {
        self.channel.send(Kind::Quit, 0, "");
        self.channel.write().ok();
        self.family.end();
    }
}
