//! Ends the runtimes at the host's exit, also those that it has dropped and that are still closing.

use std::sync::mpsc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use toolcell::Runtime;

/// How long the host's exit waits. Any process still left is killed when the host is gone.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

struct Entry {
    /// A fork inherits the entries, but not their threads.
    process: u32,
    maker: ThreadId,
    worker: ThreadId,
    runtime: Runtime,
    executor: Handle,
}

static OPEN: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// Lists a runtime until its `worker` thread calls [`unregister`].
pub(crate) fn register(runtime: Runtime, executor: Handle, worker: ThreadId) {
    let (process, maker) = (std::process::id(), thread::current().id());
    OPEN.lock().push(Entry { process, maker, worker, runtime, executor });
}

pub(crate) fn unregister() {
    let own = Vec::from_iter(OPEN.lock().extract_if(.., |it| it.worker == thread::current().id()));
    drop(own);
}

/// Closes every runtime, or those that one thread made, and waits a short while for that.
pub fn close_all(maker: Option<ThreadId>) {
    let (deadline, (closing, closed)) = (Instant::now() + EXIT_TIMEOUT, mpsc::channel::<()>());
    let is_wanted =
        |it: &&Entry| it.process == std::process::id() && maker.is_none_or(|m| m == it.maker);
    for entry in OPEN.try_lock_until(deadline).iter().flat_map(|open| open.iter()).filter(is_wanted)
    {
        let (runtime, closing) = (entry.runtime.clone(), closing.clone());
        entry.executor.spawn(async move {
            runtime.close().await;
            drop(closing);
        });
    }
    drop(closing);
    closed.recv_timeout(deadline - Instant::now()).ok();
}
