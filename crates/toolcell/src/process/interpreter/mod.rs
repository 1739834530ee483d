//! One runner's interpreter and its rollback copy.

mod paused_copy;
mod rollback;

use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio_util::task::AbortOnDropHandle;
use toolcell_protocol::{Frame, FromInterpreter, Leftovers, ToInterpreter};

use super::Template;
use super::meter::Pids;
use crate::cause::{ChannelError, Death, StartFailure};
use crate::channel::Channel;
use crate::linux::Pid;
use crate::linux::descriptors::Reservation;
use crate::linux::process_tree::Member;
use crate::settings::Settings;
use crate::workspace::{Home, Identity};
use paused_copy::PausedCopy;

/// A handle to an interpreter process. Dropping the handle kills the process, its descendants and
/// its copy.
pub struct Interpreter {
    pub channel: Channel,
    /// The read ends of the standard output and error pipes, until the runner takes them.
    pub pipes: Option<[PipeReader; 2]>,
    process: Member,
    copy: Option<PausedCopy>,
    /// The id of the Unix session that the original interpreter began. All its copies stay in it.
    session: Pid,
    /// What the last script has left behind.
    pub leftovers: Leftovers,
    workspace: PathBuf,
    /// Whether the channel has failed, which leaves only the exit status to wait for.
    broken: bool,
    pub template: Arc<Template>,
    /// The identity of the workspace and scratch folder that the interpreter is confined to.
    folders: Option<Identity>,
    /// The descriptors that are reserved for the first copy.
    reserved: Reservation,
    _broker: Option<AbortOnDropHandle<()>>,
}

/// The most descriptors that are open at once while an interpreter starts, and how many a copy
/// takes.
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
) -> Result<T, StartFailure> {
    match channel.receive().await?.decode().map_err(ChannelError::from)? {
        FromInterpreter::Failed(failure) => Err(StartFailure::reported(failure, "")),
        message => Ok(read(message).ok_or(ChannelError::OutOfTurn)?),
    }
}

fn hello(message: FromInterpreter) -> Option<Pid> {
    if let FromInterpreter::Hello(pid) = message { Some(pid) } else { None }
}

impl Interpreter {
    /// Forks and confines an interpreter. A spare also runs warm-up scripts, as nobody waits for
    /// it.
    pub async fn start(
        template: Arc<Template>,
        settings: &Settings,
        home: &Home,
        spare: bool,
    ) -> Result<Self, StartFailure> {
        let mut reserved = Reservation::new(DESCRIPTORS_TO_START + DESCRIPTORS_OF_COPY)?;
        home.restore().map_err(|error| StartFailure::Folder(error.into()))?;
        let identity = home.identify();
        let (mut channel, theirs) = Channel::pair("spare", settings.frame_limit())?;
        template.fork(theirs);
        tokio::task::yield_now().await; // Lets the template fork while the ruleset is built.
        let (pipes, mut descriptors) = output_pipes()?;
        if let Some(confinement) = &template.confinement {
            descriptors.push(confinement.ruleset(home.folders())?);
        }
        let session = expect(&mut channel, hello).await?;
        let process = template.tree.adopt_interpreter(session);
        let process = process.ok_or(ChannelError::Closed)?;

        let [workspace, scratch] = home.folders().map(Into::into);
        channel
            .send_with(&ToInterpreter::SetUp { workspace, scratch, is_spare: spare }, descriptors);
        expect(&mut channel, |message| (message == FromInterpreter::Ready).then_some(())).await?;
        let broker = template.confinement.as_ref().map(|confinement| {
            // The kernel drops a descriptor that is sent to a process with no room for it.
            let listener = channel.descriptor.take().ok_or(StartFailure::DescriptorShortage)?;
            confinement
                .broker(listener, template.tree.template, home.folders())
                .map_err(StartFailure::from)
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
            leftovers: Leftovers::default(),
            workspace: home.workspace.path().into(),
            broken: false,
            template,
        })
    }

    /// Returns false as soon as the interpreter's death is certain, which is before
    /// [`Self::poll_message`] can tell the cause.
    pub fn is_alive(&self) -> bool {
        self.template.is_alive() && !self.channel.has_hung_up()
    }

    /// Whether the folders of `home` are still the ones that the interpreter is confined to, and
    /// have not been removed or replaced.
    pub fn has_same_folders(&self, home: &Home) -> bool {
        home.identify() == self.folders
    }

    pub fn pids(&self) -> Pids {
        Pids {
            interpreter: self.process.pid,
            copy: self.copy.as_ref().map(|copy| copy.process.pid),
            template: self.template.tree.template,
            warm_bytes: self.template.warm_bytes(),
        }
    }

    pub fn interrupt(&self) {
        self.process.interrupt();
    }

    /// Kills the interpreter and its descendants, but not its copy.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Polls for the interpreter's next frame, or for the death of the interpreter or its copy.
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
            // An exiting process closes its channel first. Its exit status is then awaited, because
            // that has the true cause.
            self.broken = matches!(received, Err(ChannelError::Closed)) && self.process.is_dying();
            if !self.broken {
                return Poll::Ready(received.map_err(Death::Channel));
            }
        }
        self.process.poll_death(cx).map(Err)
    }

    /// Gives later scripts new output pipes.
    pub fn renew_pipes(&mut self) -> io::Result<[PipeReader; 2]> {
        let (pipes, theirs) = output_pipes()?;
        self.channel.send_with(&ToInterpreter::ReplacePipes, theirs);
        Ok(pipes)
    }
}

/// Makes the pipes for an interpreter's standard output and error. Returns the host's read ends,
/// which do not block, and the interpreter's write ends.
fn output_pipes() -> io::Result<([PipeReader; 2], Vec<OwnedFd>)> {
    let ((stdout, out), (stderr, err)) = (io::pipe()?, io::pipe()?);
    for ours in [&stdout, &stderr] {
        rustix::io::ioctl_fionbio(ours, true)?;
    }
    Ok(([stdout, stderr], vec![out.into(), err.into()]))
}
