//! The `python3` that interpreters are forked from.

mod launch;
mod warm;

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use toolcell_protocol::{Frame, FromTemplate, ToTemplate};

use super::budget::{Budget, Reserved};
use crate::cause::StartFailure;
use crate::channel::Channel;
use crate::installation::{Fingerprint, Python};
use crate::linux::process_tree::ProcessTree;
use crate::linux::program::Program;
use crate::linux::sandbox::Confinement;
use crate::settings::Settings;
use launch::{Configured, Launched, launch};
use warm::Warmed;
pub use warm::{WarmFailure, WarmRequest};

/// Strays are killed after each exit, and also this often: a script can hand a child to the
/// template without any process exiting.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A handle to the template process. Dropping it ends the process and all of its descendants.
pub struct Template {
    pub python: Python,
    pub confinement: Option<Arc<Confinement>>,
    pub(super) tree: Arc<ProcessTree>,
    requests: mpsc::UnboundedSender<(ToTemplate, Vec<OwnedFd>)>,
    warmed_up: Once,
    fingerprint: Fingerprint,
    warmed: Warmed,
    _memory: Option<Reserved>,
}

impl Template {
    /// Starts the template and its supervisor. Dropping the future kills whatever it has started.
    pub async fn start(
        settings: &Settings,
        root_folder: &Path,
        tasks: &TaskTracker,
    ) -> Result<Self, StartFailure> {
        Ok(Self::supervise(launch(settings, root_folder).await?.serve().await?, tasks))
    }

    /// Starts a template that has imported well-known libraries. Also returns the source files for
    /// which it found no bytecode.
    pub async fn start_warm(
        settings: &Settings,
        root_folder: &Path,
        tasks: &TaskTracker,
        request: WarmRequest,
        budget: &Arc<Budget>,
    ) -> Result<(Self, Vec<String>), WarmFailure> {
        let late = |_| StartFailure::NotReady;
        let launched = timeout(settings.start_timeout, launch(settings, root_folder));
        let mut launched = launched.await.map_err(late)??;
        let Launched { channel, configured, .. } = &mut launched;
        let (warmed, uncompiled) = request.carry_out(channel, configured, settings).await?;
        let launched = timeout(settings.start_timeout, launched.serve()).await.map_err(late)??;
        let _memory = Some(budget.reserve(warmed.bytes));
        let template = Self { warmed, _memory, ..Self::supervise(launched, tasks) };
        template.warm_up();
        Ok((template, uncompiled))
    }

    fn supervise(Launched { program, channel, configured }: Launched, tasks: &TaskTracker) -> Self {
        let Configured { python, fingerprint, confinement, tree } = configured;
        let (tree, (requests, inbox)) = (Arc::new(tree), mpsc::unbounded_channel());
        tasks.spawn(Supervisor { channel, program, tree: tree.clone() }.run(inbox));
        Self {
            python,
            confinement: confinement.map(Arc::new),
            tree,
            requests,
            warmed_up: Once::new(),
            fingerprint,
            warmed: Warmed::default(),
            _memory: None,
        }
    }

    /// Whether it is alive, and no package has been installed, changed or removed since its start.
    pub fn is_current(&self) -> bool {
        self.is_alive() && self.fingerprint.is_unchanged() && self.warmed.packages.is_unchanged()
    }

    /// The well-known modules that it has imported ahead of time.
    pub fn warm_modules(&self) -> &[String] {
        &self.warmed.modules
    }

    pub fn warm_bytes(&self) -> u64 {
        self.warmed.bytes
    }

    pub fn is_alive(&self) -> bool {
        !self.tree.has_ended()
    }

    /// Makes the template import asyncio and the like. The template cannot fork meanwhile, so an
    /// interpreter that is needed at once must be requested before this call.
    pub fn warm_up(&self) {
        self.warmed_up.call_once(|| drop(self.requests.send((ToTemplate::WarmUp, Vec::new()))));
    }

    /// Asks the template to fork an interpreter, which will send `Hello` on this channel.
    pub(super) fn fork(&self, channel: OwnedFd) {
        self.requests.send((ToTemplate::Fork, vec![channel])).ok();
    }
}

/// Passes requests to the template and its children's exits back.
struct Supervisor {
    channel: Channel,
    program: Program,
    tree: Arc<ProcessTree>,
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
                        self.tree.end();
                        let stderr = self.program.kill().await;
                        tracing::warn!(stderr, "the template process died");
                        return self.end_orphans().await;
                    };
                    let mut may_have_strays = self.note_exit(&frame);
                    while let Ok(Some(frame)) = self.channel.take() {
                        may_have_strays |= self.note_exit(&frame);
                    }
                    if may_have_strays {
                        self.tree.sweep();
                    }
                }
                _ = sweeps.tick() => drop(self.tree.sweep()),
            }
        }
        self.channel.send(&ToTemplate::Quit);
        while self.receive().await.is_some() {}
        if !self.program.wait().await.is_some_and(|status| status.success()) {
            self.end_orphans().await;
        }
    }

    /// Returns the next frame, or `None` once the template has exited. The channel alone cannot
    /// show the exit: a fork of the host may have inherited the template's end and keep it open.
    async fn receive(&mut self) -> Option<Frame> {
        tokio::select! {
            biased;
            frame = self.channel.receive() => frame.ok(),
            _ = self.program.wait() => None,
        }
    }

    async fn end_orphans(&self) {
        let tree = self.tree.clone();
        tokio::task::spawn_blocking(move || tree.end_orphans()).await.ok();
    }

    fn note_exit(&self, frame: &Frame) -> bool {
        matches!(frame.decode(), Ok(FromTemplate::Exited { pid, status })
            if self.tree.exited(pid, ExitStatus::from_raw(status)))
    }
}

impl Drop for Supervisor {
    /// The async runtime may be shutting down. Without `Quit`, the template would take the end of
    /// its channel for the death of the host, and remove the folders of workspaces that are still
    /// held.
    fn drop(&mut self) {
        self.channel.send(&ToTemplate::Quit);
        self.channel.write().ok();
        self.tree.end();
    }
}
