//! One runner's interpreter and its rollback copy.

mod rollback;

use std::collections::HashMap;
use std::io::{self, PipeReader};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustix::process::Signal;
use tokio_util::task::AbortOnDropHandle;
use toolcell_protocol::{Done, Frame, FromInterpreter, ToInterpreter};

use super::descriptors::{Reservation, describe, shortage};
use super::family::Member;
use super::procfs::Pid;
use super::template::describe_failure;
use super::usage::Pids;
use super::{Template, output_pipes};
use crate::channel::{Channel, ChannelError};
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
    own_descriptors: Vec<RawFd>,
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

/// Receives the message that a new interpreter must send next.
async fn expect<T>(
    channel: &mut Channel,
    read: fn(FromInterpreter) -> Option<T>,
) -> Result<T, String> {
    let exited = || "python runtime exited before becoming ready".to_owned();
    let frame = channel.receive().await.map_err(|_| exited())?;
    match frame.decode().map_err(|_| exited())? {
        FromInterpreter::Failed(failure) => Err(describe_failure(failure)),
        message => read(message).ok_or_else(exited),
    }
}

fn hello(message: FromInterpreter) -> Option<Pid> {
    if let FromInterpreter::Hello(pid) = message { Some(pid) } else { None }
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
        let (mut channel, theirs) =
            Channel::pair("spare", settings.frame_limit()).map_err(describe)?;
        template.fork(theirs);
        tokio::task::yield_now().await; // It forks while the ruleset is made.
        let (pipes, mut descriptors) = output_pipes().map_err(describe)?;
        if let Some(confinement) = &template.confinement {
            descriptors.push(confinement.ruleset(home)?);
        }
        let session = expect(&mut channel, hello).await?;
        let process = template.family.adopt_interpreter(session);
        let process = process.ok_or("python runtime exited before becoming ready")?;

        let [workspace, scratch] = home.folders().map(Into::into);
        channel
            .send_with(&ToInterpreter::SetUp { workspace, scratch, is_spare: spare }, descriptors);
        expect(&mut channel, |message| (message == FromInterpreter::Ready).then_some(())).await?;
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
            self.broken = matches!(received, Err(ChannelError::Closed)) && self.process.is_dying();
            if !self.broken {
                return Poll::Ready(received.map_err(Death::Broke));
            }
        }
        self.process.poll_death(cx).map(Err)
    }

    /// Remembers what its next copy depends on.
    pub fn note_leftovers(&mut self, done: &Done) {
        self.python_threads = done.python_threads.iter().cloned().collect();
        self.own_descriptors = done.loop_descriptors.to_vec();
    }

    /// Gives later scripts new output pipes.
    pub fn renew_pipes(&mut self) -> io::Result<[PipeReader; 2]> {
        let (pipes, theirs) = output_pipes()?;
        self.channel.send_with(&ToInterpreter::ReplacePipes, theirs);
        Ok(pipes)
    }
}
