//! Makes an interpreter's paused copy, and lets it take over.

use std::future::poll_fn;
use std::ops::Range;
use std::time::{Duration, Instant};

use toolcell_protocol::{FromInterpreter, ToInterpreter};

use super::{Interpreter, expect, hello};
use crate::cause::{ChannelError, Death, Obstacle};
use crate::channel::Channel;
use crate::lifecycle::Fallback;
use crate::linux::copying::{self, Reader, Threads};
use crate::linux::process_tree::Member;
use crate::linux::{Pid, pages, usage};
use crate::settings::Settings;

/// The rollback copy is forked this long after a result. The delay gets the result to the host
/// sooner, and saves the fork if the host then disposes of the runner. tokio rounds the delay up to
/// its next millisecond.
const BEFORE_COPY: Duration = Duration::from_micros(200);
/// The memory of the sessions for which prefaulting pays. A smaller one has loaded no large library,
/// and in a larger one the pages take too long to find.
const PREFAULTED_SESSIONS: Range<u64> = 32 << 20..512 << 20;
/// Prefaulted pages add to the memory of an idle session.
const MOST_PREFAULTED: usize = 12 << 20;

pub struct PausedCopy {
    pub process: Member,
    channel: Channel,
    readers: Vec<Reader>,
}

impl Interpreter {
    /// Replaces the copy after a script. `wanted` ends when the next script has arrived.
    pub async fn renew_copy(
        &mut self,
        settings: &Settings,
        has_spare_memory: bool,
        wanted: impl Future<Output = ()>,
    ) -> Result<Fallback, Death> {
        let mut wanted = std::pin::pin!(wanted);
        let is_idle = tokio::time::timeout(BEFORE_COPY, &mut wanted).await.is_err();
        let outdated =
            self.copy.take().filter(|_| is_idle && has_spare_memory && self.is_worth_prefaulting());
        let fallback = self.copy(settings).await?;
        if let Some(outdated) = outdated {
            tokio::select! {
                biased;
                () = wanted => {}
                () = self.prefault(outdated.process.pid) => {}
            }
        }
        Ok(fallback)
    }

    fn is_worth_prefaulting(&self) -> bool {
        // No later script repeats an import, so the pages that one wrote to predict nothing.
        !self.has_imported
            && usage::anonymous_memory(self.process.pid)
                .is_ok_and(|held| PREFAULTED_SESSIONS.contains(&held))
    }

    /// A small pandas script spends half its time on copying the pages that it shares with the new
    /// copy. Most are those that the last script wrote to, so the idle interpreter copies these now.
    async fn prefault(&mut self, outdated_copy: Pid) {
        let find = move || pages::unshared(outdated_copy, MOST_PREFAULTED);
        if let Ok(Some(pages)) = tokio::task::spawn_blocking(find).await {
            self.channel.send(&ToInterpreter::Prefault(pages));
        }
    }

    /// Forks a copy, unless an obstacle prevents an exact one.
    async fn copy(&mut self, settings: &Settings) -> Result<Fallback, Death> {
        if let Err(obstacle) = self.check_size(settings.rollback_limit) {
            return Ok(Fallback::None(obstacle));
        }
        // Threads are counted before the fork. A later count would miss a thread that was running
        // during the fork and ended just after it.
        let threads = self.wait_for_threads().await?;
        match threads.check().and_then(|()| copying::check(self.process.pid, &self.own_descriptors))
        {
            Ok(readers) => {
                self.fork(readers, threads.allocator, copying::check_memory, settings).await
            }
            Err(obstacle) => Ok(Fallback::None(obstacle)),
        }
    }

    /// After [`Self::kill`], lets the copy take over as the interpreter, and forks a new copy of
    /// it.
    pub async fn restore(&mut self, settings: &Settings) -> Result<Fallback, Death> {
        let PausedCopy { process, channel, readers } = self.copy.take().ok_or(Death::CopyGone)?;
        process.set_paused(false);
        let mut stopped = std::mem::replace(&mut self.process, process);
        (self.channel, self.broken) = (channel, false);
        // Until all of the stopped script's processes are dead, they can move a shared offset.
        if !readers.is_empty() {
            stopped.ended().await;
        }
        let offsets = readers.iter().map(|reader| (reader.descriptor, reader.offset)).collect();
        self.channel.send(&ToInterpreter::TakeOver { offsets });
        // The copy needs no inspection: it is in the state that was checked when it was made.
        let fallback = self.fork(readers, false, |_| Ok(()), settings).await?;
        stopped.ended().await; // The stopped processes must not print into the next result.
        Ok(fallback)
    }

    /// Whether the copy is alive. This asks the kernel directly, so that no result promises a copy
    /// that has died but whose exit is not yet reported.
    pub fn has_live_copy(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| !copy.process.is_dying())
    }

    fn check_size(&self, limit: u64) -> Result<(), Obstacle> {
        let held = usage::anonymous_memory(self.process.pid)?;
        let inherited = || usage::anonymous_memory(self.template.tree.template).unwrap_or(0);
        if held <= limit || held.saturating_sub(inherited()) <= limit {
            return Ok(());
        }
        Err(Obstacle::TooLarge(held))
    }

    /// Gives idle thread-pool workers and exiting threads time to end, and returns the threads that
    /// are left.
    async fn wait_for_threads(&mut self) -> Result<Threads, Death> {
        let (began, mut pause) = (Instant::now(), Duration::ZERO);
        let mut threads = Threads::of(self.process.pid);
        let has_lasting_thread = threads.others.iter().any(|(thread, stat)| {
            self.lasting_threads.contains(thread)
                && (stat.asleep || self.python_threads.contains_key(thread))
        });
        while !has_lasting_thread && threads.may_end(began) {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            pause += Duration::from_millis(1);
            // A Python thread could keep the guest from answering for as long as it liked.
            if !threads.others.iter().any(|(thread, _)| self.python_threads.contains_key(thread)) {
                self.channel.send(&ToInterpreter::StopIdleThreads);
                self.ready().await?;
            }
            threads = Threads::of(self.process.pid);
        }
        if !has_lasting_thread {
            self.lasting_threads = threads.others.iter().map(|(thread, _)| *thread).collect();
        }
        for (thread, stat) in &mut threads.others {
            if let Some(name) = self.python_threads.get(thread) {
                stat.name.clone_from(name);
            }
        }
        Ok(threads)
    }

    async fn fork(
        &mut self,
        readers: Vec<Reader>,
        has_allocator_thread: bool,
        check_memory: fn(Pid) -> Result<(), Obstacle>,
        settings: &Settings,
    ) -> Result<Fallback, Death> {
        let (mut channel, theirs) =
            match Channel::pair(self.channel.label(), settings.frame_limit()) {
                Ok(pair) => pair,
                Err(error) => {
                    return Ok(Fallback::None(Obstacle::NoChannel(error.into())));
                }
            };
        let expected = self.template.tree.expect_copy(self.session);
        self.channel.send_with(&ToInterpreter::Copy { has_allocator_thread }, vec![theirs]);
        self.ready().await?;
        // The check for shared memory is the slowest, and a fork does not change its result, so it
        // runs while the copy starts.
        let memory = check_memory(self.process.pid);
        let pid = expect(&mut channel, hello).await;
        let Some(process) = pid.ok().and_then(|pid| expected.adopt(pid)) else {
            return Ok(Fallback::None(Obstacle::ForkFailed));
        };
        if let Err(obstacle) = memory {
            return Ok(Fallback::None(obstacle));
        }
        self.reserved.keep(0);
        self.copy = Some(PausedCopy { process, channel, readers });
        Ok(Fallback::Copy)
    }

    async fn ready(&mut self) -> Result<(), Death> {
        loop {
            match poll_fn(|cx| self.poll_own(cx)).await?.decode() {
                Ok(FromInterpreter::Ready) => return Ok(()),
                // The next script was inspected just as the last one ended. It is inspected again.
                Ok(FromInterpreter::Names { .. }) => tokio::task::coop::consume_budget().await,
                _ => return Err(ChannelError::OutOfTurn.into()),
            }
        }
    }
}
