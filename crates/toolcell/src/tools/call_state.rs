//! How far one tool call has got. The runner and the call's handler share this.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::units::after;

/// What a call needs of the runner whose script made it.
pub trait Caller: Send + Sync {
    /// Runs `dispatch` unless this exec has been stopped. No stop returns in between.
    fn unless_stopped(&self, exec: u32, dispatch: &mut dyn FnMut());

    /// A call has begun or ended its wait on a person, which stops the script's clock.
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
    /// How many waits on a person it is in.
    people: usize,
    /// When a person last answered.
    answered: Option<Instant>,
}

/// The one record of whether a call may have taken effect. Only the methods here change it.
#[derive(Clone, Copy, Default)]
enum Progress {
    /// Its handler has not been called, or has held it back.
    #[default]
    Unsent,
    Sent,
    /// Nobody waits for it any more, and whether it was sent is final.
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

    /// Returns whether it was sent. If it was not, it never will be.
    pub fn end(&self) -> bool {
        let progress = &mut self.inner.lock().progress;
        let was_sent = matches!(progress, Progress::Sent | Progress::Ended { was_sent: true });
        *progress = Progress::Ended { was_sent };
        was_sent
    }

    pub fn waits_on_person(&self) -> bool {
        self.inner.lock().people > 0
    }

    pub async fn wait_on_person<T>(&self, answer: impl Future<Output = T>) -> T {
        struct Waiting<'a>(&'a CallState);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                let mut state = self.0.inner.lock();
                (state.people, state.answered) = (state.people - 1, Some(Instant::now()));
                self.0.caller.clock_changed();
            }
        }
        self.inner.lock().people += 1;
        let _waiting = Waiting(self);
        self.caller.clock_changed();
        answer.await
    }

    /// Ends when the tool has had its time. That begins anew when a person has answered.
    pub async fn timed_out(&self, timeout: Duration) {
        let mut since = Instant::now();
        loop {
            tokio::time::sleep_until(after(since.into_std(), timeout).into()).await;
            since = match *self.inner.lock() {
                Inner { people: 1.., .. } => Instant::now(),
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
