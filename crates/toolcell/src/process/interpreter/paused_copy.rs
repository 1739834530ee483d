//! A paused rollback copy, from its fork to its takeover.

use std::collections::BTreeSet;
use std::path::Path;

use toolcell_protocol::copy::{FromCopy, ToCopy};
use toolcell_protocol::{Leftovers, ToInterpreter};

use crate::cause::{ChannelError, NoCopy, NotRestored};
use crate::channel::Channel;
use crate::linux::Pid;
use crate::linux::outside::{COMPANION_SUFFIXES, Findings, Outside};
use crate::linux::process_tree::{ExpectedCopy, Member};

pub struct PausedCopy {
    pub process: Member,
    pub channel: Channel,
    /// What the script before the copy had left behind.
    pub leftovers: Leftovers,
    outside: Outside,
    /// Whether `Confirmed` is still to come.
    is_confirming: bool,
}

impl PausedCopy {
    /// Waits for the copy that `original` has been told to fork, and separates it from that.
    pub async fn adopt(
        mut channel: Channel,
        expected: ExpectedCopy,
        original: Pid,
        leftovers: Leftovers,
    ) -> Result<Self, NoCopy> {
        let paused = match channel.receive().await.map(|frame| frame.decode()) {
            Ok(Ok(FromCopy::Paused(paused))) => paused,
            Ok(Ok(FromCopy::ThreadsNotParked)) => return Err(NoCopy::ThreadsNotParked),
            _ => return Err(NoCopy::ForkFailed),
        };
        let process = expected.adopt(paused.pid).ok_or(NoCopy::ForkFailed)?;
        let outside = Outside::record(original, paused, &leftovers).await?;
        let mut copy = Self { process, channel, leftovers, outside, is_confirming: false };
        if paused.gate.is_some() || !copy.outside.first_steps.is_empty() {
            copy.outside.first_steps.iter().for_each(|step| copy.channel.send(step));
            copy.confirm().await.map_err(|_| NoCopy::ForkFailed)?;
        }
        Ok(copy)
    }

    /// Notes which of the children have ended by themselves since the copy was made.
    pub fn update_children(&mut self, original: Pid) {
        self.outside.update_children(original);
    }

    /// Whether a takeover has anything to judge or to report.
    pub fn has_outside(&self) -> bool {
        !(self.outside.is_empty() && self.leftovers.busy_threads.is_empty())
    }

    /// Waits until the copy has done all that it was sent. It is safe to cancel, and to call again.
    async fn confirm(&mut self) -> Result<Findings, ChannelError> {
        if !std::mem::replace(&mut self.is_confirming, true) {
            self.channel.send(&ToCopy::Confirm);
        }
        let mut findings = Findings::default();
        // Each step has at most one answer, and no process has more descriptors than this.
        for _ in 0..1 << 20 {
            match self.channel.receive().await?.decode()? {
                FromCopy::Failed(descriptor) => findings.failed.insert(descriptor),
                FromCopy::IsSqlite(descriptor) => findings.sqlite_files.insert(descriptor),
                FromCopy::Confirmed => {
                    self.is_confirming = false;
                    return Ok(findings);
                }
                _ => break,
            };
            tokio::task::coop::consume_budget().await;
        }
        Err(ChannelError::OutOfTurn)
    }

    /// Puts back the files that the stopped script has left alone, and closes the others. The
    /// original and its descendants must be dead.
    pub async fn judge_files(&mut self) -> Result<(), ChannelError> {
        // Closing a descriptor drops the process's locks on that file, so they are taken again.
        loop {
            self.outside.file_repairs().for_each(|step| self.channel.send(&step));
            let findings = self.confirm().await?;
            if !self.close_files(Some(&findings)) {
                return Ok(());
            }
        }
    }

    /// Closes the used files, or without `findings` all. Returns whether there were any.
    pub fn close_files(&mut self, findings: Option<&Findings>) -> bool {
        let steps = self.outside.close_used_files(self.process.pid, findings);
        steps.iter().for_each(|step| self.channel.send(step));
        !steps.is_empty()
    }

    pub fn not_restored(&self, workspace: &Path) -> NotRestored {
        let names = |paths: &mut dyn Iterator<Item = &Path>| {
            let relative = paths.map(|path| path.strip_prefix(workspace).unwrap_or(path));
            let names = BTreeSet::from_iter(relative.map(Path::to_string_lossy));
            // A database's name stands for all of its files.
            let is_companion = |name: &str| {
                let mut stems = COMPANION_SUFFIXES.iter().filter_map(|it| name.strip_suffix(it));
                stems.any(|database| names.contains(database))
            };
            names.iter().filter(|name| !is_companion(name)).map(ToString::to_string).collect()
        };
        let running = self.outside.children.iter().filter(|child| child.status.is_none());
        NotRestored {
            closed: names(&mut self.outside.closed.iter().map(|closed| &*closed.name)),
            ended_children: running.map(|child| child.name.clone()).collect(),
            mapped_files: names(&mut self.outside.mapped.iter().map(|path| &**path)),
            busy_threads: self.leftovers.busy_threads.to_vec(),
        }
    }

    /// Queues the messages that make it an interpreter.
    pub async fn resume(&mut self) -> Result<(), ChannelError> {
        if self.is_confirming {
            self.confirm().await?;
        }
        self.process.set_paused(false);
        let changed_databases = self.outside.changed_databases(self.process.pid);
        let Outside { last_steps, closed, children, .. } = std::mem::take(&mut self.outside);
        last_steps.iter().chain([&ToCopy::Resume]).for_each(|step| self.channel.send(step));
        self.channel.send(&ToInterpreter::TookOver {
            closed: closed.into_iter().map(|closed| (closed.number, closed.name.into())).collect(),
            changed_databases,
            children: children
                .iter()
                .map(|it| (it.pid, it.status.unwrap_or(libc::SIGKILL)))
                .collect(),
        });
        Ok(())
    }
}
