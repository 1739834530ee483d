//! The progress of one tool call, which the runner and the call's handler share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::units::after;

/// What a call needs of the runner whose script made it.
pub trait Caller: Send + Sync {
    /// Runs `dispatch` unless this exec has been stopped. A concurrent stop waits, for up to a
    /// second, until `dispatch` has returned.
    fn unless_stopped(&self, exec: u32, dispatch: &mut dyn FnMut());

    /// Tells the runner that a call has begun or ended a wait on a person. The script's clock is
    /// stopped during such a wait.
    fn clock_changed(&self);
}

pub struct CallState {
    caller: Arc<dyn Caller>,
    exec: u32,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    progress: Progress,
    /// How many `wait_on_person` futures of this call are in progress.
    waits_on_person: usize,
    /// When a person last answered.
    answered: Option<Instant>,
}

/// The one record of whether a call may have taken effect. Only the methods here change it.
#[derive(Clone, Copy, Default)]
enum Progress {
    /// The handler has not been called yet, or has held the call back.
    #[default]
    Unsent,
    Sent,
    /// Nothing awaits the call's answer any more, and `was_sent` can no longer change.
    Ended {
        was_sent: bool,
    },
}

impl CallState {
    pub fn new(caller: Arc<dyn Caller>, exec: u32) -> Arc<Self> {
        Arc::new(Self { caller, exec, inner: Mutex::default() })
    }

    /// Returns false, and changes nothing, if the call has ended.
    fn advance(&self, to: Progress) -> bool {
        let progress = &mut self.inner.lock().progress;
        let is_open = !matches!(progress, Progress::Ended { .. });
        if is_open {
            *progress = to;
        }
        is_open
    }

    /// Counts the call as sent and runs `dispatch`, unless the call or its script has ended.
    pub fn dispatch<T>(&self, dispatch: impl FnOnce() -> T) -> Option<T> {
        let (mut dispatch, mut dispatched) = (Some(dispatch), None);
        self.caller.unless_stopped(self.exec, &mut || {
            dispatched = dispatch.take().filter(|_| self.advance(Progress::Sent)).map(|run| run());
        });
        dispatched
    }

    pub fn hold_back(&self) {
        self.advance(Progress::Unsent);
    }

    /// Ends the call, and returns whether it was sent. An unsent call can never be sent afterwards.
    pub fn end(&self) -> bool {
        let progress = &mut self.inner.lock().progress;
        let was_sent = matches!(progress, Progress::Sent | Progress::Ended { was_sent: true });
        *progress = Progress::Ended { was_sent };
        was_sent
    }

    pub fn waits_on_person(&self) -> bool {
        self.inner.lock().waits_on_person > 0
    }

    pub async fn wait_on_person<T>(&self, answer: impl Future<Output = T>) -> T {
        struct Waiting<'a>(&'a CallState);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                let mut state = self.0.inner.lock();
                (state.waits_on_person, state.answered) =
                    (state.waits_on_person - 1, Some(Instant::now()));
                self.0.caller.clock_changed();
            }
        }
        self.inner.lock().waits_on_person += 1;
        let _waiting = Waiting(self);
        self.caller.clock_changed();
        answer.await
    }

    /// Resolves when the call has timed out. The timeout cannot expire during a wait on a person,
    /// and starts again when the person has answered.
    pub async fn timed_out(&self, timeout: Duration) {
        let mut since = Instant::now();
        loop {
            tokio::time::sleep_until(after(since.into_std(), timeout).into()).await;
            since = match *self.inner.lock() {
                Inner { waits_on_person: 1.., .. } => Instant::now(),
                Inner { answered: Some(answered), .. } if answered > since => answered,
                _ => return,
            };
        }
    }
}

impl fmt::Debug for CallState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("CallState").finish_non_exhaustive()
    }
}
