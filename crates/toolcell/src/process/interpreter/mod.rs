//! One runner's interpreter and its rollback copy. `guest/interpreter.py` is its program.

mod rollback;

use std::collections::HashMap;
use std::io::{self, PipeReader};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustix::process::Signal;
use tokio_util::task::AbortOnDropHandle;

use super::descriptors::{Reservation, describe, shortage};
use super::family::Member;
use super::procfs::Pid;
use super::usage::Pids;
use super::{Template, output_pipes};
use crate::channel::{Broken, Channel, Frame, Kind};
use crate::lifecycle::Death;
use crate::settings::Settings;
use crate::workspace::{Home, Identity};
use rollback::Paused;

/// Dropping it kills it, its descendants and its copy.
pub struct Interpreter {
    pub channel: Channel,
    /// Its standard output and error, until the runner takes them.
    pub pipes: Option<[PipeReader; 2]>,
    process: Member,
    copy: Option<Paused>,
    /// A session is founded by a runner's first interpreter, and all copies stay in it.
    session: Pid,
    /// The descriptors of the guest's event loop.
    own_descriptors: Vec<u32>,
    /// Python's own threads, by id, with their names.
    python_threads: HashMap<Pid, String>,
    /// Threads that did not end when they were last waited for.
    lasting_threads: Vec<Pid>,
    /// Whether the channel has failed, which leaves only the exit status to wait for.
    broken: bool,
    template: Arc<Template>,
    /// The folders that it is confined to.
    folders: Option<Identity>,
    /// For its first copy.
    reserved: Reservation,
    _broker: Option<AbortOnDropHandle<()>>,
}

/// The most descriptors that an interpreter's start has open at once, and those of a copy.
const DESCRIPTORS_TO_START: u64 = 10;
const DESCRIPTORS_OF_COPY: u64 = 2;

pub enum Message {
    Frame(Frame),
    Died(Death),
    CopyDied,
}

/// What the guest says of a script that has ended.
#[derive(Default)]
pub struct Done {
    pub code: i32,
    /// Whether the time limit's interrupt reached it.
    pub timed_out: bool,
    /// The class of the exception that ended it.
    pub exception: Option<String>,
    pub troubles: Vec<Trouble>,
    pub cancelled_tasks: u32,
    pub has_children: bool,
    /// Threads that it started and left at work.
    pub working_threads: u32,
    pub value: Option<String>,
}

/// Something that a script ran into, as the guest can tell by an exception's class and errno, by a
/// signal or from the kernel.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    Denied,
    NameLookup,
    FileLimit,
    DiskFull,
}

impl Interpreter {
    /// Forks and confines an interpreter. A spare also warms itself, as nobody waits for it.
    pub async fn start(
        template: Arc<Template>,
        settings: &Settings,
        home: &Home,
        spare: bool,
    ) -> Result<Self, String> {
        let mut reserved = Reservation::new(DESCRIPTORS_TO_START + DESCRIPTORS_OF_COPY)?;
        home.restore().map_err(|error| format!("its folders cannot be made again: {error}"))?;
        let identity = home.visit();
        let failed = |broken| match broken {
            Broken::Failed(cause) => cause,
            _ => "python runtime exited before becoming ready".to_owned(),
        };
        let (mut channel, theirs) =
            Channel::pair("spare", settings.argument_limit).map_err(describe)?;
        template.fork(theirs);
        tokio::task::yield_now().await; // It forks while the ruleset is made.
        let (pipes, mut descriptors) = output_pipes().map_err(describe)?;
        if let Some(confinement) = &template.confinement {
            descriptors.push(confinement.ruleset(home)?);
        }
        let session = channel.expect(Kind::Hello).await.map_err(failed)?.number;
        let process =
            template.family.adopt_interpreter(session).ok_or(Broken::Closed).map_err(failed)?;

        let folders = home.folders().map(|folder| folder.as_os_str().as_bytes()).join(&0);
        channel.send_with(Kind::Setup, spare.into(), folders, descriptors);
        channel.expect(Kind::Ready).await.map_err(failed)?;
        let broker = template.confinement.as_ref().map(|confinement| {
            // The kernel drops a descriptor that is sent to a process with no room for it.
            let listener = channel.descriptor.take().ok_or_else(shortage)?;
            confinement.broker(listener, template.family.template, home).map_err(describe)
        });
        reserved.keep(if settings.rollback { DESCRIPTORS_OF_COPY } else { 0 });
        Ok(Self {
            folders: identity,
            reserved,
            _broker: broker.transpose()?,
            channel,
            pipes: Some(pipes),
            process,
            copy: None,
            session,
            own_descriptors: Vec::new(),
            python_threads: HashMap::new(),
            lasting_threads: Vec::new(),
            broken: false,
            template,
        })
    }

    /// False once its death is certain, which is before [`Self::poll_message`] can tell the cause.
    pub fn is_alive(&self) -> bool {
        self.template.is_alive() && !self.channel.has_hung_up()
    }

    /// Whether the folders that it is confined to are still these.
    pub fn is_at(&self, home: &Home) -> bool {
        home.visit() == self.folders
    }

    pub fn pids(&self) -> Pids {
        Pids {
            interpreter: self.process.pid,
            copy: self.copy.as_ref().map(|copy| copy.process.pid),
            template: self.template.family.template,
        }
    }

    pub fn interrupt(&self) {
        self.process.signal(Signal::XCPU);
    }

    /// Kills it and its descendants, but not its copy.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// The next thing that it says or that happens to it.
    pub fn poll_message(&mut self, cx: &mut Context) -> Poll<Message> {
        if self.copy.take_if(|copy| copy.process.poll_death(cx).is_ready()).is_some() {
            return Poll::Ready(Message::CopyDied);
        }
        self.poll_own(cx).map(|received| received.map_or_else(Message::Died, Message::Frame))
    }

    fn poll_own(&mut self, cx: &mut Context) -> Poll<Result<Frame, Death>> {
        if !self.broken
            && let Poll::Ready(received) = self.channel.poll_receive(cx)
        {
            // A process closes its channel on its way out. The exit status then has the true cause.
            self.broken = matches!(received, Err(Broken::Closed)) && self.process.is_dying();
            if !self.broken {
                return Poll::Ready(received.map_err(Death::Broke));
            }
        }
        self.process.poll_death(cx).map(Err)
    }

    pub fn parse_done(&mut self, payload: &[u8]) -> Option<Done> {
        let fields: Vec<_> = str::from_utf8(payload).ok()?.splitn(10, '\0').collect();
        let [
            code,
            timed_out,
            exception,
            troubles,
            cancelled,
            children,
            working,
            threads,
            own,
            value,
        ] = fields[..]
        else {
            return None;
        };
        let thread = |line: &str| {
            line.split_once(' ').and_then(|(id, name)| Some((id.parse().ok()?, name.to_owned())))
        };
        let trouble = |name: &str| serde_json::from_value(name.into()).ok();
        self.python_threads = threads.lines().filter_map(thread).collect();
        self.own_descriptors =
            own.split_whitespace().take(2).map(|own| own.parse().ok()).collect::<Option<_>>()?;
        Some(Done {
            code: code.parse::<u8>().ok()?.into(),
            timed_out: timed_out == "1",
            exception: (!exception.is_empty()).then(|| exception.to_owned()),
            troubles: troubles.split_whitespace().map(trouble).collect::<Option<_>>()?,
            cancelled_tasks: cancelled.parse().ok()?,
            has_children: children == "1",
            working_threads: working.parse().ok()?,
            value: (!value.is_empty()).then(|| value.to_owned()),
        })
    }

    /// Gives later scripts new output pipes.
    pub fn renew_pipes(&mut self) -> io::Result<[PipeReader; 2]> {
        let (pipes, theirs) = output_pipes()?;
        self.channel.send_with(Kind::Streams, 0, "", theirs);
        Ok(pipes)
    }
}
