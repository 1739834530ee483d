//! Drains an interpreter's output pipes, and keeps a bounded part of what comes.

use std::collections::VecDeque;
use std::io::{ErrorKind, PipeReader};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::Sleep;

use crate::reactor;
use crate::settings::{Setting, Settings, Spelling};

/// The size of one read: a pipe's capacity, unless a script enlarges the pipe.
const CHUNK: usize = 1 << 16;
/// Waking the host costs a script more than printing a line does, so after a few small reads the
/// pipe is left to fill for this long.
const PAUSE: Duration = Duration::from_micros(500);
const READS_BEFORE_PAUSE: u32 = 8;

/// One of a script's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// File descriptor 1.
    Stdout,
    /// File descriptor 2, and the runtime's notes.
    Stderr,
}

/// A piece of a script's output. It may end in the middle of a line or of a character.
#[derive(Clone, Debug)]
pub struct Output {
    /// The stream that the script wrote to.
    pub stream: Stream,
    /// The bytes, exactly as the script wrote them.
    pub bytes: Vec<u8>,
}

pub struct Pipe {
    pub stream: Stream,
    /// `None` once every writer has closed the pipe, or reading has failed.
    state: Option<Watch>,
    small_reads: u32,
}

enum Watch {
    On(AsyncFd<PipeReader>),
    Paused(PipeReader, Pin<Box<Sleep>>),
}

impl Pipe {
    pub fn pair([stdout, stderr]: [PipeReader; 2]) -> [Self; 2] {
        [(Stream::Stdout, stdout), (Stream::Stderr, stderr)].map(|(stream, reader)| Self {
            stream,
            state: Some(Watch::on(reader)),
            small_reads: 0,
        })
    }

    /// Reads once, and returns the byte count. Fewer than [`CHUNK`] bytes mean that the pipe is now
    /// empty.
    fn read(&mut self, sink: &mut impl FnMut(Stream, &[u8])) -> usize {
        let reader = match &self.state {
            Some(Watch::On(reader)) => reader.get_ref(),
            Some(Watch::Paused(reader, _)) => reader,
            None => return 0,
        };
        match rustix::io::read(reader, &mut [MaybeUninit::uninit(); CHUNK]) {
            Ok((bytes, _)) if !bytes.is_empty() => {
                sink(self.stream, bytes);
                return bytes.len();
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.state = None,
        }
        0
    }

    /// Reads what is in the pipe now. The limit is 1 MiB, Linux's default maximum for a pipe, so
    /// that a process that keeps writing cannot keep this loop going.
    pub fn drain(&mut self, mut sink: impl FnMut(Stream, &[u8])) {
        self.small_reads = 0;
        for _ in 0..16 {
            if self.read(&mut sink) < CHUNK {
                break;
            }
        }
    }

    /// Ready after each read, with whether the pipe is still open.
    pub fn poll_read(
        &mut self,
        cx: &mut Context,
        mut sink: impl FnMut(Stream, &[u8]),
    ) -> Poll<bool> {
        match &mut self.state {
            None => return Poll::Ready(false),
            Some(Watch::On(reader)) => match ready!(reader.poll_read_ready(cx)) {
                // Readiness is cleared before the read, so that a later write is not missed.
                Ok(mut ready) => ready.clear_ready(),
                Err(_) => self.state = None,
            },
            Some(Watch::Paused(_, pause)) => ready!(pause.poll_unpin(cx)),
        }
        let read = self.read(&mut sink);
        self.small_reads = if (1..CHUNK / 2).contains(&read) { self.small_reads + 1 } else { 0 };
        self.state = self.state.take().map(|watch| match watch {
            watch if self.small_reads > READS_BEFORE_PAUSE => Watch::paused(watch.into_reader()),
            Watch::On(reader) if read < CHUNK => Watch::On(reader),
            // Registering the pipe again makes the reactor report any bytes that are left in it.
            watch => Watch::on(watch.into_reader()),
        });
        Poll::Ready(true)
    }

    /// Keeps a child that outlived its script from blocking on the pipe, or dying of SIGPIPE.
    pub async fn discard(mut self) {
        while std::future::poll_fn(|cx| self.poll_read(cx, |_, _| {})).await {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

impl Watch {
    fn on(reader: PipeReader) -> Self {
        reactor::watch(reader, Interest::READABLE)
            .map_or_else(|error| Self::paused(error.into_parts().0), Self::On)
    }

    fn paused(reader: PipeReader) -> Self {
        Self::Paused(reader, Box::pin(tokio::time::sleep(PAUSE)))
    }

    fn into_reader(self) -> PipeReader {
        match self {
            Self::On(reader) => reader.into_inner(),
            Self::Paused(reader, _) => reader,
        }
    }
}

/// The length in bytes of an incomplete or invalid UTF-8 sequence at the end of `bytes`.
pub fn incomplete_utf8_len(bytes: &[u8]) -> usize {
    bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len())
}

/// The head and the tail of a stream.
pub struct Capture {
    spelling: Spelling,
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: u64,
}

impl Capture {
    pub fn new(settings: &Settings) -> Self {
        Self {
            spelling: settings.spelling,
            half: settings.output_limit / 2,
            head: Vec::new(),
            tail: VecDeque::new(),
            omitted: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.omitted += excess as u64;
    }

    /// Returns the captured text, and empties the capture.
    pub fn take(&mut self) -> String {
        let empty = Self { head: Vec::new(), tail: VecDeque::new(), omitted: 0, ..*self };
        std::mem::replace(self, empty).text()
    }

    pub fn text(&self) -> String {
        let tail = Vec::from_iter(self.tail.iter().copied());
        if self.omitted == 0 {
            return String::from_utf8_lossy(&[&self.head[..], &tail].concat()).into_owned();
        }
        // A character that was split by the omission is left out entirely.
        let torn_head = incomplete_utf8_len(&self.head);
        let torn_tail = tail.iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count();
        format!(
            "{}\n[... {} bytes omitted ({}) ...]\n{}",
            String::from_utf8_lossy(&self.head[..self.head.len() - torn_head]),
            self.omitted + (torn_head + torn_tail) as u64,
            self.spelling.name(Setting::OutputLimit),
            String::from_utf8_lossy(&tail[torn_tail..])
        )
    }
}
