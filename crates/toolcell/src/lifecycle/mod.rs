//! One runner's lifecycle as a pure state machine: events and the time go in, actions come out.
//!
//! The machine tracks an exec from its claim to its [`Action::Settle`], so a stop is never lost.
//! Each event names its exec or its interpreter, so a late event cannot affect their successors.

mod ending;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

pub use ending::{Ending, JobError, Loss, Variables, Verdict};

use crate::cause::{Death, NoCopy, NotRestored, StartFailure};
use crate::settings::{Setting, Settings};
use crate::units::after;

pub type ExecId = u32;
/// Identifies an interpreter. The id changes with every job, so it also tells a restored copy from
/// the process that the copy replaced.
pub type InterpreterId = u64;

/// The host repeats an interrupt at this interval, because the guest ignores an interrupt that
/// arrives where raising an exception would do harm.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(20);

/// A session that dies more often than this with no script in between is given up. A thread that
/// crashes it would otherwise do so again after each takeover.
const MOST_IDLE_TAKEOVERS: u8 = 3;

/// What the runner can fall back on if the interpreter dies now.
#[derive(Clone, Debug, PartialEq)]
pub enum Fallback {
    /// No script has run, so a new interpreter is as good as this one.
    Fresh,
    /// If `has_outside` is true, a takeover reports [`Event::Judged`], and a result waits for that.
    Copy { has_outside: bool },
    /// There is no rollback copy, for this reason, so the variables would be lost.
    None(NoCopy),
}

/// Work that ends in [`Event::Prepared`] or [`Event::Failed`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Start,
    /// Makes the rollback copy.
    Copy,
    /// Kills the interpreter, lets the rollback copy take over, and makes a new copy.
    Restore,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Prepared(InterpreterId, Fallback),
    Failed(InterpreterId, JobError),
    Died(InterpreterId, Death),
    CopyLost(InterpreterId, NoCopy),
    /// A takeover has found out what it cannot put back.
    Judged(InterpreterId, NotRestored),
    Done {
        exec: ExecId,
        code: i32,
        timed_out: bool,
    },
    /// Whether the script waits on a person, which stops its clock.
    Paused(ExecId, bool),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Prepare(InterpreterId, Job),
    Send(ExecId),
    Interrupt,
    /// Ends the interpreter, its copy and any job.
    Kill,
    Settle(ExecId, Verdict),
}

#[derive(Debug)]
enum Phase {
    Absent,
    Preparing { job: Job, deadline: Instant },
    Idle { fallback: Fallback },
    Running { exec: Exec, fallback: Fallback, clock: Clock },
    Disposed,
}

#[derive(Clone, Copy, Debug)]
struct Exec {
    id: ExecId,
    time_limit: Duration,
    is_deferred: bool,
}

#[derive(Clone, Copy, Debug)]
enum Clock {
    Ticking { until: Instant },
    Paused { left: Duration },
    Grace { until: Instant, interrupt_at: Instant },
}

#[derive(Debug)]
pub struct Lifecycle {
    rollback: bool,
    grace: Duration,
    start_timeout: Duration,
    /// How long an idle interpreter is kept, and the setting that gave this duration.
    pub idle_reclaim: (Duration, Setting),
    phase: Phase,
    interpreter: InterpreterId,
    last_exec: ExecId,
    /// When an exec last settled.
    used: Instant,
    /// The exec that has claimed the runner and has not been sent.
    waiting: Option<Exec>,
    /// A loss of variables between scripts, which the next result must report.
    loss: Option<Loss>,
    /// An exec that was stopped, and whose result waits for [`Event::Judged`].
    stopped: Option<(ExecId, Ending)>,
    /// What the next result must report of the takeovers since the last.
    not_restored: Option<Box<NotRestored>>,
    idle_takeovers: u8,
    actions: VecDeque<Action>,
}

impl Lifecycle {
    /// If `has_spare` is true, the runner starts with a ready interpreter, whose id is 0.
    pub fn new(settings: &Settings, has_spare: bool, now: Instant) -> Self {
        Self {
            rollback: settings.rollback,
            grace: settings.grace,
            start_timeout: settings.start_timeout,
            idle_reclaim: (settings.idle_reclaim, Setting::IdleReclaim),
            phase: if has_spare {
                Phase::Idle { fallback: Fallback::Fresh }
            } else {
                Phase::Absent
            },
            used: now,
            interpreter: 0,
            last_exec: 0,
            waiting: None,
            loss: None,
            stopped: None,
            not_restored: None,
            idle_takeovers: 0,
            actions: VecDeque::new(),
        }
    }

    /// The exec that has claimed the runner and has not been sent.
    pub fn waiting(&self) -> Option<ExecId> {
        self.waiting.map(|exec| exec.id)
    }

    /// The exec that holds the runner.
    pub fn current(&self) -> Option<ExecId> {
        self.running().or(self.waiting())
    }

    pub fn running(&self) -> Option<ExecId> {
        match self.phase {
            Phase::Running { exec, .. } => Some(exec.id),
            _ => None,
        }
    }

    pub fn is_disposed(&self) -> bool {
        matches!(self.phase, Phase::Disposed)
    }

    pub fn claim(&mut self, time_limit: Duration) -> Result<ExecId, Box<Verdict>> {
        if self.is_disposed() {
            return Err(Verdict::disposed().into());
        }
        if self.current().is_some() {
            return Err(Verdict::refused(Ending::Busy).into());
        }
        self.last_exec = self.last_exec.wrapping_add(1);
        self.waiting = Some(Exec { id: self.last_exec, time_limit, is_deferred: false });
        Ok(self.last_exec)
    }

    /// Sets whether the waiting exec is deferred. A deferred exec holds the runner, but no
    /// interpreter is started for it and its script is not sent.
    pub fn defer(&mut self, exec: ExecId, is_deferred: bool) {
        if let Some(waiting) = self.waiting.as_mut().filter(|waiting| waiting.id == exec) {
            waiting.is_deferred = is_deferred;
        }
    }

    pub fn abort(&mut self, exec: ExecId, reason: &str, now: Instant) {
        let ending = Ending::Aborted(reason.to_owned());
        if self.running() == Some(exec) {
            self.stop(ending, now);
        } else if self.current() == Some(exec) {
            if matches!(self.phase, Phase::Preparing { job: Job::Start, .. }) {
                self.kill();
            }
            self.settle_unsent(ending);
        }
    }

    pub fn dispose(&mut self) {
        if self.is_disposed() {
            return;
        }
        let current = self.current();
        self.kill();
        self.settle_stopped(Variables::Lost(NoCopy::Disposed));
        self.phase = Phase::Disposed;
        self.waiting = None;
        self.actions.extend(current.map(|exec| Action::Settle(exec, Verdict::disposed())));
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        let (interpreter, running) = (self.interpreter, self.running());
        match (event, &mut self.phase) {
            (Event::Prepared(id, fallback), Phase::Preparing { .. }) if id == interpreter => {
                self.phase = Phase::Idle { fallback };
                self.settle_stopped(Variables::RolledBack);
            }
            (Event::Judged(id, not_restored), Phase::Preparing { job: Job::Restore, .. })
                if id == interpreter =>
            {
                if not_restored != NotRestored::default() {
                    self.not_restored.get_or_insert_default().merge(not_restored);
                }
                self.settle_stopped(Variables::RolledBack);
            }
            (Event::Failed(id, cause), &mut Phase::Preparing { job, .. }) if id == interpreter => {
                self.fail(job, cause);
            }
            (Event::Died(id, death), Phase::Running { exec, clock, .. }) if id == interpreter => {
                let ending = match clock {
                    Clock::Grace { .. } => Ending::DiedInGrace(death, exec.time_limit),
                    _ => Ending::Died(death),
                };
                self.stop(ending, now);
            }
            (Event::Died(id, death), Phase::Idle { fallback, .. }) if id == interpreter => {
                // The copy holds the same memory and is confined to the same folders, so restoring
                // it cannot cure an exceeded limit or a removed folder.
                let affects_copy = matches!(death, Death::OverLimit(_) | Death::FoldersRemoved);
                let has_copy = matches!(fallback, Fallback::Copy { .. });
                if has_copy && !affects_copy && self.idle_takeovers < MOST_IDLE_TAKEOVERS {
                    self.idle_takeovers += 1;
                    self.prepare(Job::Restore, now);
                } else {
                    self.retire(Loss::Died(death));
                }
            }
            (
                Event::CopyLost(id, cause),
                Phase::Idle { fallback, .. } | Phase::Running { fallback, .. },
            ) if id == interpreter => {
                *fallback = Fallback::None(cause);
            }
            // The copy was found dead as its takeover began. If the stopped script's result has not
            // been delivered, it must not promise the variables.
            (Event::CopyLost(id, cause), Phase::Preparing { job: Job::Restore, .. })
                if id == interpreter =>
            {
                self.kill();
                match self.actions.front_mut() {
                    Some(Action::Settle(
                        _,
                        Verdict { variables: variables @ Variables::RolledBack, .. },
                    )) => *variables = Variables::Lost(cause),
                    _ if self.stopped.is_some() => self.settle_stopped(Variables::Lost(cause)),
                    _ => self.loss = Some(Loss::KilledWithCopy),
                }
            }
            (Event::Done { exec, code, timed_out }, Phase::Running { exec: sent, clock, .. })
                if running == Some(exec) =>
            {
                let ending = match clock {
                    Clock::Grace { .. } if timed_out => Ending::TimedOut(sent.time_limit),
                    _ => Ending::Finished(code),
                };
                self.settle(exec, ending, Variables::Kept);
                if self.rollback {
                    self.prepare(Job::Copy, now);
                } else {
                    self.phase = Phase::Idle { fallback: Fallback::None(NoCopy::RollbackOff) };
                }
            }
            (Event::Paused(exec, held), Phase::Running { clock, .. }) if running == Some(exec) => {
                *clock = match *clock {
                    Clock::Ticking { until } if held => Clock::Paused { left: until - now },
                    Clock::Paused { left } if !held => Clock::Ticking { until: after(now, left) },
                    unchanged => unchanged,
                };
            }
            _ => {}
        }
    }

    /// When [`Self::poll`] must next be called, if no event comes first.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Preparing { deadline, .. } => Some(deadline),
            Phase::Idle { .. } if self.waiting.is_none() => {
                Some(after(self.used, self.idle_reclaim.0))
            }
            Phase::Running { clock: Clock::Ticking { until }, .. } => Some(until),
            Phase::Running { clock: Clock::Grace { until, interrupt_at }, .. } => {
                Some(until.min(interrupt_at))
            }
            _ => None,
        }
    }

    /// Returns the next action. A script counts as sent only once this method returns its `Send`.
    /// No script is sent unless `is_ready` returns true: the tools must be ready, and the
    /// interpreter must be alive, or the script would be blamed for an earlier death.
    pub fn poll(&mut self, now: Instant, is_ready: impl FnOnce() -> bool) -> Option<Action> {
        if self.actions.is_empty() {
            self.advance(now, is_ready);
        }
        if self.actions.is_empty() && self.deadline().is_some_and(|deadline| deadline <= now) {
            self.expire(now);
        }
        if let Some(Action::Settle(..)) = self.actions.front() {
            self.used = now;
        }
        self.actions.pop_front()
    }

    fn advance(&mut self, now: Instant, is_ready: impl FnOnce() -> bool) {
        let Some(exec) = self.waiting.filter(|exec| !exec.is_deferred) else { return };
        match &mut self.phase {
            Phase::Absent => {
                match self.loss.take_if(|loss| matches!(loss, Loss::TakeoverFailed(_))) {
                    Some(Loss::TakeoverFailed(cause)) => {
                        self.settle_unsent(Ending::TakeoverFailed(cause))
                    }
                    _ => self.prepare(Job::Start, now),
                }
            }
            Phase::Idle { fallback, .. } if is_ready() => {
                let fallback = mem::replace(fallback, Fallback::Fresh);
                let clock = Clock::Ticking { until: after(now, exec.time_limit) };
                self.phase = Phase::Running { exec, fallback, clock };
                (self.waiting, self.idle_takeovers) = (None, 0);
                self.actions.push_back(Action::Send(exec.id));
            }
            _ => {}
        }
    }

    fn expire(&mut self, now: Instant) {
        match &mut self.phase {
            &mut Phase::Preparing { job, .. } => {
                self.fail(job, JobError::Start(StartFailure::NotReady))
            }
            Phase::Idle { .. } => {
                self.retire(Loss::Reclaimed(self.idle_reclaim.0, self.idle_reclaim.1))
            }
            Phase::Running { exec, clock, .. } => {
                let until = match *clock {
                    Clock::Grace { until, .. } if until <= now => {
                        let ending =
                            Ending::Unresponsive { limit: exec.time_limit, grace: self.grace };
                        return self.stop(ending, now);
                    }
                    Clock::Grace { until, .. } => until,
                    _ => after(now, self.grace),
                };
                *clock = Clock::Grace { until, interrupt_at: now + INTERRUPT_INTERVAL };
                self.actions.push_back(Action::Interrupt);
            }
            Phase::Absent | Phase::Disposed => {}
        }
    }

    /// Ends the running script by ending its interpreter.
    fn stop(&mut self, ending: Ending, now: Instant) {
        let Phase::Running { exec, fallback, .. } = mem::replace(&mut self.phase, Phase::Absent)
        else {
            return;
        };
        match fallback {
            Fallback::Copy { .. } => self.prepare(Job::Restore, now),
            _ => self.kill(),
        }
        let variables = match fallback {
            Fallback::Copy { has_outside: true } => return self.stopped = Some((exec.id, ending)),
            Fallback::None(cause) => Variables::Lost(cause),
            _ if self.rollback => Variables::RolledBack,
            _ => Variables::Lost(NoCopy::RollbackOff),
        };
        self.settle(exec.id, ending, variables);
    }

    fn fail(&mut self, job: Job, cause: JobError) {
        self.kill();
        match job {
            Job::Start => self.settle_unsent(Ending::StartFailed(cause)),
            Job::Copy => self.loss = Some(Loss::Died(cause.into())),
            // No result has promised the variables yet, so the next script need not be refused.
            Job::Restore if self.stopped.is_some() => {
                self.settle_stopped(Variables::Lost(NoCopy::TakeoverFailed(cause.into())))
            }
            Job::Restore => self.loss = Some(Loss::TakeoverFailed(cause.into())),
        }
    }

    /// Ends an interpreter that has no script.
    fn retire(&mut self, loss: Loss) {
        if !matches!(self.phase, Phase::Idle { fallback: Fallback::Fresh, .. }) {
            self.loss = Some(loss);
        }
        self.kill();
    }

    fn kill(&mut self) {
        (self.phase, self.not_restored) = (Phase::Absent, None);
        self.actions.push_back(Action::Kill);
    }

    fn prepare(&mut self, job: Job, now: Instant) {
        self.interpreter += 1;
        self.phase = Phase::Preparing { job, deadline: after(now, self.start_timeout) };
        self.actions.push_back(Action::Prepare(self.interpreter, job));
    }

    fn settle_unsent(&mut self, ending: Ending) {
        if let Some(exec) = self.waiting.take() {
            self.settle(exec.id, ending, Variables::Untouched);
        }
    }

    fn settle_stopped(&mut self, variables: Variables) {
        if let Some((exec, ending)) = self.stopped.take() {
            self.settle(exec, ending, variables);
        }
    }

    fn settle(&mut self, exec: ExecId, ending: Ending, variables: Variables) {
        let (lost_before, not_restored) = (self.loss.take(), self.not_restored.take());
        let verdict = Verdict { ending, variables, lost_before, not_restored };
        self.actions.push_back(Action::Settle(exec, verdict));
    }
}
