//! Decides when to measure an interpreter's memory and processes, and takes those samples on a
//! blocking thread.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinHandle;
use toolcell_protocol::Done;

use crate::cause::{Death, NoCopy};
use crate::lifecycle::{Event, InterpreterId};
use crate::pool::Pool;
use crate::process::{Interpreter, Meter};

const WHILE_RUNNING: Duration = Duration::from_millis(25);
/// An idle interpreter is still sampled, because its threads and child processes can go on growing
/// between scripts.
const WHILE_IDLE: Duration = Duration::from_secs(1);
/// A script that ran for less than this cannot have allocated much, so its memory is not checked at
/// its end, unless the runtime is near its total limit.
const CHECK_AT_END_AFTER: Duration = Duration::from_millis(3);
/// An interpreter that has not run since its last sample is checked less often as runners are
/// added: the interval is this much per runner, and at least `WHILE_IDLE`.
const PER_DORMANT: Duration = Duration::from_millis(4);

/// Rounds a time down to a quarter of a second, so that one wake of the host serves many runners.
fn aligned(due: Instant) -> Instant {
    static FIRST: OnceLock<Instant> = OnceLock::new();
    due - Duration::from_nanos(
        (due - *FIRST.get_or_init(|| due)).subsec_nanos() as u64 % 250_000_000,
    )
}

/// The CPU time of this thread, which measures what a sample costs. By the wall clock, samples
/// would seem costly, and so be spaced out, just when many scripts are busy.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub struct Sampler {
    meter: Arc<Meter>,
    due: Instant,
    /// The sample in progress. It yields a `Died` event if the interpreter is over a limit, and the
    /// CPU time that the sample took.
    sampling: Option<JoinHandle<(Option<Event>, Duration)>>,
}

impl Sampler {
    pub fn new(pool: &Pool) -> Self {
        Self::with(Meter::new(pool.settings.clone(), pool.budget.clone()))
    }

    /// Makes the sampler for the rollback copy that takes over from this interpreter.
    pub fn hand_over(&self) -> Self {
        Self::with(self.meter.hand_over())
    }

    fn with(meter: Meter) -> Self {
        Self { meter: Arc::new(meter), due: Instant::now() + WHILE_IDLE, sampling: None }
    }

    /// When [`Self::poll`] must next be called. `None` while a sample is in progress, because its
    /// end wakes the task.
    pub fn deadline(&self) -> Option<Instant> {
        self.sampling.is_none().then_some(self.due)
    }

    pub fn script_began(&mut self, now: Instant) {
        self.meter.script_began();
        self.due = self.due.min(now + WHILE_RUNNING);
    }

    /// Checks the memory while the script can still be rolled back. If only a later sample found
    /// the excess, the new copy would hold that memory too, and all variables would be lost.
    pub fn script_ended(
        &self,
        began: Instant,
        interpreter: &Interpreter,
        done: &Done,
    ) -> Result<(), Death> {
        if began.elapsed() >= CHECK_AT_END_AFTER || self.meter.is_near_total() {
            self.meter
                .check_interpreter(interpreter.pids(), done.leftovers.has_children)
                .map_err(Death::OverLimit)?;
        }
        self.meter.script_ended().map_err(Death::OverLimit)
    }

    /// Ready after each sample, with a `Died` event if the interpreter is over a limit.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        id: InterpreterId,
        interpreter: &mut Interpreter,
        is_running: bool,
    ) -> Poll<Option<Event>> {
        let died = move |limit| Event::Died(id, Death::OverLimit(limit));
        if let Err(limit) = self.meter.check_total(cx.waker()) {
            return Poll::Ready(Some(died(limit)));
        }
        if self.meter.take_order_to_drop_copy() {
            interpreter.drop_copy();
            return Poll::Ready(Some(Event::CopyLost(id, NoCopy::GaveWay)));
        }
        let began = Instant::now();
        if self.deadline().is_some_and(|due| due <= began) {
            let (meter, pids) = (self.meter.clone(), interpreter.pids());
            if !is_running && meter.is_dormant(pids.interpreter) {
                self.due = aligned(began + WHILE_IDLE.max(PER_DORMANT * meter.count() as u32));
                return Poll::Ready(None);
            }
            self.sampling = Some(tokio::task::spawn_blocking(move || {
                let began = thread_time();
                (meter.sample(pids).err().map(died), thread_time() - began)
            }));
        }
        let Some(sampling) = &mut self.sampling else { return Poll::Pending };
        let (event, took) = ready!(sampling.poll_unpin(cx)).unwrap_or_default();
        self.sampling = None;
        let interval = if is_running { WHILE_RUNNING } else { WHILE_IDLE };
        self.due = Instant::now() + interval.max((took * 4).min(WHILE_IDLE));
        Poll::Ready(event)
    }
}
