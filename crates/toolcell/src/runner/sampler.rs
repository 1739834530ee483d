//! Decides when an interpreter's memory and processes are measured, off the async threads.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinHandle;
use toolcell_protocol::Done;

use crate::cause::Death;
use crate::lifecycle::{Event, InterpreterId};
use crate::pool::Pool;
use crate::process::{Interpreter, Meter};

const WHILE_RUNNING: Duration = Duration::from_millis(25);
/// Threads and children can go on growing between scripts.
const WHILE_IDLE: Duration = Duration::from_secs(1);
/// Memory is not checked at the end of a shorter script, which cannot have added much.
const CHECK_AT_END_AFTER: Duration = Duration::from_millis(3);
/// Interpreters that have not run are checked less often the more there are, by this much for each.
const PER_DORMANT: Duration = Duration::from_millis(4);

/// Rounds a time down to a quarter of a second, so that one wake of the host serves many runners.
fn aligned(due: Instant) -> Instant {
    static FIRST: OnceLock<Instant> = OnceLock::new();
    due - Duration::from_nanos(
        (due - *FIRST.get_or_init(|| due)).subsec_nanos() as u64 % 250_000_000,
    )
}

/// By the wall clock, sampling would seem costly, and become rare, just when many scripts are busy.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub struct Sampler {
    meter: Arc<Meter>,
    due: Instant,
    /// Gives the death of an interpreter that is over a limit, and the time that measuring took.
    sampling: Option<JoinHandle<(Option<Event>, Duration)>>,
}

impl Sampler {
    pub fn new(pool: &Pool) -> Self {
        Self::with(Meter::new(pool.settings.clone(), pool.budget.clone()))
    }

    /// For the copy that takes over.
    pub fn hand_over(&self) -> Self {
        Self::with(self.meter.hand_over())
    }

    fn with(meter: Meter) -> Self {
        Self { meter: Arc::new(meter), due: Instant::now() + WHILE_IDLE, sampling: None }
    }

    /// When [`Self::poll`] must next be called, if it does not wake the task itself.
    pub fn deadline(&self) -> Option<Instant> {
        self.sampling.is_none().then_some(self.due)
    }

    pub fn script_began(&mut self, now: Instant) {
        self.meter.script_began();
        self.due = self.due.min(now + WHILE_RUNNING);
    }

    /// Checks the memory while the script can still be rolled back. An excess that a later sample
    /// finds costs all variables.
    pub fn script_ended(
        &self,
        began: Instant,
        interpreter: &Interpreter,
        done: &Done,
    ) -> Result<(), Death> {
        if began.elapsed() >= CHECK_AT_END_AFTER || self.meter.is_near_total() {
            self.meter
                .check_interpreter(interpreter.pids(), done.has_children)
                .map_err(Death::OverLimit)?;
        }
        self.meter.script_ended().map_err(Death::OverLimit)
    }

    /// Ready after each sample.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        id: InterpreterId,
        interpreter: &Interpreter,
        is_running: bool,
    ) -> Poll<Option<Event>> {
        let died = move |limit| Event::Died(id, Death::OverLimit(limit));
        if let Err(limit) = self.meter.check_total(cx.waker()) {
            return Poll::Ready(Some(died(limit)));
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
