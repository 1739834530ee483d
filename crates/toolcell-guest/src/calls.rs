//! What the running script sends to the host, from any thread: its calls, and its images.
//!
//! Calls past the host's limits wait here, so that the host holds a bounded amount.

use std::collections::BTreeMap;
use std::io;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use toolcell_protocol::{CallId, CallLimits, Frame, FromInterpreter, IMAGE_COUNT_LIMIT, encode};

use crate::channel::{self, inbox};
use crate::python;

/// Falling asleep and being woken takes longer than a tool in the host's own process does, so a
/// script stays awake this long for an answer.
const SPIN_TIME: Duration = Duration::from_micros(400);

static CALLS: LazyLock<Mutex<Calls>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub struct Calls {
    pub limits: CallLimits,
    is_script_running: bool,
    last_id: CallId,
    queued: BTreeMap<CallId, Vec<u8>>,
    /// The size of each call that the host has. It answers each once, even a cancelled one.
    sent: BTreeMap<CallId, usize>,
    sent_bytes: usize,
    images: usize,
    /// How many of the next waits sleep at once, and how many did after the last spin that failed.
    sleeps_left: u32,
    penalty: u32,
}

/// No Python code may run while it is held: a finalizer could ask for it again.
pub fn calls() -> MutexGuard<'static, Calls> {
    CALLS.lock().expect("a panic aborts")
}

/// `None` unless this process runs a script. In a script's forked child the lock may be stuck.
pub fn of_running_script() -> Option<MutexGuard<'static, Calls>> {
    channel::is_owner().then(calls).filter(|calls| calls.is_script_running)
}

impl Calls {
    pub fn begin_script(&mut self) {
        (self.is_script_running, self.images) = (true, 0);
    }

    /// Once this returns, no thread sends or reads anything until the next script.
    pub fn end_script(&mut self) {
        (self.is_script_running, self.sent_bytes) = (false, 0);
        self.queued.clear();
        self.sent.clear();
    }

    pub fn next_id(&self) -> CallId {
        self.last_id + 1
    }

    /// Sends the frame of the call with [`Self::next_id`], as soon as the limits allow.
    pub fn begin(&mut self, frame: Vec<u8>) -> io::Result<CallId> {
        self.last_id += 1;
        self.queued.insert(self.last_id, frame);
        self.send_queued().map(|()| self.last_id)
    }

    pub fn cancel(&mut self, call: CallId) -> io::Result<()> {
        if self.queued.remove(&call).is_some() || !self.sent.contains_key(&call) {
            return Ok(());
        }
        channel::send(&encode(&FromInterpreter::Cancel(call)))
    }

    pub fn has_room_for_image(&self) -> bool {
        self.images < IMAGE_COUNT_LIMIT
    }

    pub fn show(&mut self, image: &[u8]) -> io::Result<()> {
        self.images += 1;
        channel::send(&encode(&FromInterpreter::Image(image)))
    }

    /// The frames that have come, without waiting. Each must be passed to [`Self::answered`].
    pub fn receive(&mut self) -> io::Result<Vec<Frame>> {
        let (mut inbox, mut frames) = (inbox(), Vec::new());
        loop {
            while let Some(frame) = inbox.take()? {
                frames.push(frame);
            }
            // What else has come keeps the socket readable, so the event loop calls again.
            if !frames.is_empty() {
                return Ok(frames);
            }
            match inbox.read(false) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(frames),
                read => read?,
            };
        }
    }

    /// Frees a call's place. Returns false for a late answer to a call of an earlier script.
    pub fn answered(&mut self, call: CallId) -> bool {
        self.sent.remove(&call).inspect(|size| self.sent_bytes -= size).is_some()
    }

    pub fn send_queued(&mut self) -> io::Result<()> {
        let mut frames = Vec::new();
        while let Some(next) = self.queued.first_entry()
            && self.sent.len() < self.limits.count
            && self.sent_bytes + next.get().len() <= self.limits.total_size
        {
            let (call, frame) = next.remove_entry();
            self.sent.insert(call, frame.len());
            self.sent_bytes += frame.len();
            if frames.is_empty() { frames = frame } else { frames.extend(frame) }
        }
        channel::send(&frames)
    }
}

/// Stays awake for a moment, and returns whether the host has sent something meanwhile. Where that
/// fails, as with a slow tool or a busy machine, it is tried ever less often.
pub fn spin() -> bool {
    // With one processor, the host could not answer meanwhile.
    static HAS_PROCESSORS: LazyLock<bool> =
        LazyLock::new(|| rustix::thread::sched_getaffinity(None).is_ok_and(|set| set.count() > 1));
    let Some(mut state) = of_running_script().filter(|_| *HAS_PROCESSORS) else { return false };
    if state.sleeps_left > 0 {
        state.sleeps_left -= 1;
        return false;
    }
    drop(state);
    let has_come = python::detached(|| {
        let began = Instant::now();
        while began.elapsed() < SPIN_TIME {
            std::thread::yield_now(); // The host's thread may be waiting for this very processor.
            if rustix::io::ioctl_fionread(crate::linux::socket::channel()) != Ok(0) {
                return true;
            }
        }
        false
    });
    let mut state = calls();
    state.penalty = if has_come { 0 } else { (2 * state.penalty + 1).min(255) };
    state.sleeps_left = state.penalty;
    has_come
}
