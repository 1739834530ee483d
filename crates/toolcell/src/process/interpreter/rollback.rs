//! Makes an interpreter's paused copy, and lets it take over.

use std::future::poll_fn;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::BoxFuture;
use toolcell_protocol::{FromInterpreter, ToInterpreter};

use super::{Interpreter, PausedCopy};
use crate::cause::{ChannelError, Death, NoCopy, NotRestored};
use crate::channel::Channel;
use crate::lifecycle::Fallback;
use crate::linux::{Pid, pages, usage};
use crate::settings::Settings;

/// The longest that a stopped script's result waits for its files to be judged.
const JUDGING_TIME: Duration = Duration::from_secs(1);
/// The rollback copy is forked this long after a result. The delay gets the result to the host
/// sooner, and saves the fork if the host then disposes of the runner. tokio rounds the delay up to
/// its next millisecond.
const BEFORE_COPY: Duration = Duration::from_micros(200);
/// The memory of the sessions for which prefaulting pays. A smaller one has loaded no large library,
/// and in a larger one the pages take too long to find.
const PREFAULTED_SESSIONS: Range<u64> = 32 << 20..512 << 20;
/// Prefaulted pages add to the memory of an idle session.
const MOST_PREFAULTED: usize = 12 << 20;

type Forking = BoxFuture<'static, Result<PausedCopy, NoCopy>>;

impl Interpreter {
    /// Replaces the copy after a script. `wanted` ends when the next script has arrived.
    pub async fn renew_copy(
        &mut self,
        settings: &Settings,
        has_spare_memory: bool,
        wanted: impl Future<Output = ()>,
    ) -> Fallback {
        let mut wanted = std::pin::pin!(wanted);
        let is_idle = tokio::time::timeout(BEFORE_COPY, &mut wanted).await.is_err();
        let outdated =
            self.copy.take().filter(|_| is_idle && has_spare_memory && self.is_worth_prefaulting());
        let forking = self.request_copy(settings, is_idle);
        let fallback = self.await_copy(forking, settings).await;
        if let Some(outdated) = outdated {
            tokio::select! {
                biased;
                () = wanted => {}
                () = self.prefault(outdated.process.pid) => {}
            }
        }
        fallback
    }

    fn is_worth_prefaulting(&self) -> bool {
        // No later script repeats an import, so the pages that one wrote to predict nothing.
        !self.leftovers.has_imported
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

    /// Queues the message that has the interpreter fork.
    fn request_copy(&mut self, settings: &Settings, is_idle: bool) -> Result<Forking, NoCopy> {
        settings.rollback_limit.map_or(Ok(()), |limit| self.check_size(limit))?;
        let (channel, theirs) = Channel::pair(self.channel.label(), settings.frame_limit())?;
        let expected = self.template.tree.expect_copy(self.session);
        self.channel.send_with(&ToInterpreter::Copy { is_idle }, vec![theirs]);
        Ok(Box::pin(PausedCopy::adopt(channel, expected, self.process.pid, self.leftovers.clone())))
    }

    /// A thread can keep Python's lock for any time, and so keep the interpreter from forking. The
    /// session then goes on without a copy.
    async fn await_copy(
        &mut self,
        forking: Result<Forking, NoCopy>,
        settings: &Settings,
    ) -> Fallback {
        let forked = async {
            self.channel.flush().await.map_err(|_| NoCopy::ForkFailed)?;
            forking?.await
        };
        let forked = tokio::time::timeout(settings.start_timeout / 2, forked).await;
        match forked.unwrap_or(Err(NoCopy::NoAnswer)) {
            Ok(copy) => {
                self.reserved.keep(0);
                Fallback::Copy { has_outside: self.copy.insert(copy).has_outside() }
            }
            Err(cause) => Fallback::None(cause),
        }
    }

    fn check_size(&self, limit: u64) -> Result<(), NoCopy> {
        let held = usage::anonymous_memory(self.process.pid)?;
        let inherited = || usage::anonymous_memory(self.template.tree.template).unwrap_or(0);
        if held <= limit || held.saturating_sub(inherited()) <= limit {
            return Ok(());
        }
        Err(NoCopy::TooLarge(held, limit))
    }

    /// After [`Self::kill`], lets the copy take over as the interpreter, and forks a new copy of it.
    /// If the session holds outside things, `on_judged` is told what cannot be put back.
    pub async fn restore(
        &mut self,
        settings: &Settings,
        on_judged: impl FnOnce(NotRestored),
    ) -> Result<Fallback, Death> {
        let mut copy = self.copy.take().ok_or(Death::CopyGone)?;
        if copy.has_outside() {
            // Until all of the stopped script's processes are dead, they can still use those things.
            let judged = async {
                self.process.ended().await;
                copy.judge_files().await
            };
            match tokio::time::timeout(JUDGING_TIME, judged).await {
                Ok(judged) => judged.map_err(|_| Death::CopyGone)?,
                Err(_) => drop(copy.close_files(None)),
            }
            on_judged(copy.not_restored(&self.workspace));
            self.process.ended().await;
        }
        copy.resume().await?;
        let mut stopped = std::mem::replace(&mut self.process, copy.process);
        (self.channel, self.broken, self.leftovers) = (copy.channel, false, copy.leftovers);
        let forking = self.request_copy(settings, false);
        let fallback = self.await_copy(forking, settings).await;
        // A new copy proves that the takeover has succeeded.
        if self.copy.is_none() {
            self.channel.send(&ToInterpreter::Ping);
            if poll_fn(|cx| self.poll_own(cx)).await?.decode() != Ok(FromInterpreter::Ready) {
                return Err(ChannelError::OutOfTurn.into());
            }
        }
        stopped.ended().await; // The stopped processes must not print into the next result.
        Ok(fallback)
    }

    /// Whether the copy is alive. This asks the kernel directly, so that no result promises a copy
    /// that has died but whose exit is not yet reported.
    pub fn has_live_copy(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| !copy.process.is_dying())
    }

    /// Lets the copy report the true status of children that have ended by themselves.
    pub fn update_children(&mut self) {
        self.copy.iter_mut().for_each(|copy| copy.update_children(self.process.pid));
    }

    pub fn drop_copy(&mut self) {
        self.copy = None;
    }
}
