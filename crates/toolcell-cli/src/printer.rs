//! Writes a script's output on a thread of its own, so that a slow reader cannot delay an abort.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use toolcell::{CallEvent, Listener, Output, Stream};

const ERASE: &[u8] = b"\r\x1b[K";

#[derive(Default)]
struct Tally {
    begun: AtomicU64,
    done: AtomicU64,
}

pub struct Printer {
    pub output: mpsc::Sender<Output>,
    pub on_call: Listener<CallEvent>,
    /// Resolves when all senders of `output` are dropped and all output is written, or a write
    /// fails.
    pub printed: oneshot::Receiver<io::Result<()>>,
}

impl Printer {
    pub fn start() -> Self {
        let ((output, outputs), (done, printed)) = (mpsc::channel(8), oneshot::channel());
        let tally = Arc::<Tally>::default();
        let counted = tally.clone();
        std::thread::spawn(move || done.send(print(outputs, &tally)));
        if io::stderr().is_terminal() {
            tokio::spawn(tick(output.downgrade()));
        }
        let on_call = Arc::new(move |call: CallEvent| {
            if call.status.is_none() { &counted.begun } else { &counted.done }
                .fetch_add(1, Relaxed);
        });
        Self { output, on_call, printed }
    }
}

/// Periodically sends an empty `Output`, which tells the printing thread to draw the progress line.
async fn tick(output: mpsc::WeakSender<Output>) {
    tokio::time::sleep(Duration::from_secs(1)).await;
    while let Some(output) = output.upgrade() {
        output.try_send(Output { stream: Stream::Stderr, bytes: Vec::new() }).ok();
        drop(output);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn print(mut outputs: mpsc::Receiver<Output>, tally: &Tally) -> io::Result<()> {
    let (began, mut is_mid_line, mut shows_progress) = (Instant::now(), false, false);
    loop {
        let next = outputs.blocking_recv();
        if std::mem::take(&mut shows_progress) {
            io::stderr().write_all(ERASE)?;
        }
        let Some(Output { stream, bytes }) = next else { return Ok(()) };
        is_mid_line = bytes.last().map_or(is_mid_line, |last| *last != b'\n');
        match stream {
            // No progress line is drawn over an unfinished line, such as a script's own progress
            // bar.
            _ if bytes.is_empty() && is_mid_line => {}
            _ if bytes.is_empty() => {
                let (done, seconds) = (tally.done.load(Relaxed), began.elapsed().as_secs());
                let in_flight = tally.begun.load(Relaxed).saturating_sub(done);
                write!(io::stderr(), "{seconds}s: {done} calls done, {in_flight} in flight")?;
                shows_progress = true;
            }
            Stream::Stdout => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?,
            Stream::Stderr => io::stderr().write_all(&bytes)?,
        }
    }
}
