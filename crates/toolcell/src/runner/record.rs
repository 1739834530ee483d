//! All that one exec gathers between its claim and its result.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::sync::oneshot;
use tokio_util::sync::PollSender;

use super::images::Images;
use super::journal::Journal;
use super::options::{ExecOptions, Hooks};
use super::output::{Capture, Output, Stream};
use super::tool_wait::ToolWait;
use crate::lifecycle::{Ending, Verdict};
use crate::result::{CallRecord, ExecResult};
use crate::settings::Settings;
use crate::units::milliseconds_since;

pub struct Record {
    pub source: String,
    pub hooks: Hooks,
    /// What the script waits for before it is sent, if some tools are still starting.
    pub wait: Option<ToolWait>,
    pub is_only_script: bool,
    pub value: Option<String>,
    pub calls: Vec<CallRecord>,
    pub call_count: u64,
    pub exception: Option<String>,
    pub images: Images,
    journal: Option<Journal>,
    began: Instant,
    stdout: Capture,
    stderr: Capture,
    listener: Option<PollSender<Output>>,
    /// Output that is waiting for room in the listener's channel.
    backlog: VecDeque<Output>,
    result: oneshot::Sender<ExecResult>,
}

impl Record {
    pub fn new(
        source: String,
        options: ExecOptions,
        settings: &Settings,
    ) -> (Self, oneshot::Receiver<ExecResult>) {
        let (result, receiver) = oneshot::channel();
        let record = Self {
            source,
            hooks: Hooks {
                tools: options.tools,
                on_call: options.on_call,
                on_wake: options.on_wake,
                span: tracing::Span::current(),
            },
            wait: None,
            is_only_script: false,
            exception: None,
            images: Images::default(),
            journal: options.journal,
            value: None,
            calls: Vec::new(),
            call_count: 0,
            began: Instant::now(),
            stdout: Capture::new(settings),
            stderr: Capture::new(settings),
            listener: options.output.map(PollSender::new),
            backlog: VecDeque::new(),
            result,
        };
        (record, receiver)
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        match stream {
            Stream::Stdout => self.stdout.push(bytes),
            Stream::Stderr => self.stderr.push(bytes),
        }
        self.journal.iter().for_each(|journal| journal.push(stream, bytes));
        self.stream(stream, bytes);
    }

    fn stream(&mut self, stream: Stream, bytes: &[u8]) {
        if self.listener.is_some() && !bytes.is_empty() {
            self.backlog.push_back(Output { stream, bytes: bytes.to_vec() });
        }
    }

    /// Ready once the listener has taken all output so far.
    pub fn poll_streamed(&mut self, cx: &mut Context) -> Poll<()> {
        poll_send_backlog(&mut self.listener, &mut self.backlog, cx)
    }

    /// Delivers the result. The `hints` follow the verdict's own notes.
    pub fn settle(mut self, verdict: &Verdict, hints: Vec<String>, settings: &Settings) {
        let mut stderr = self.stderr.text();
        let printed = stderr.len();
        let mut notes = verdict.notes(settings, self.is_only_script);
        notes.extend(hints.into_iter().chain(self.images.refusals.drain(..)));
        self.journal.iter().for_each(|journal| journal.finish(&notes));
        for note in notes {
            let is_mid_line = !stderr.is_empty() && !stderr.ends_with('\n');
            stderr.extend([if is_mid_line { "\n" } else { "" }, &note, "\n"]);
        }
        self.stream(Stream::Stderr, &stderr.as_bytes()[printed..]);
        // A slow listener must not hold up the result.
        if self.poll_streamed(&mut Context::from_waker(std::task::Waker::noop())).is_pending()
            && let Ok(executor) = tokio::runtime::Handle::try_current()
        {
            let (mut listener, mut backlog) = (self.listener, self.backlog);
            executor.spawn(std::future::poll_fn(move |cx| {
                poll_send_backlog(&mut listener, &mut backlog, cx)
            }));
        }
        let result = ExecResult {
            stdout: self.stdout.text(),
            stderr,
            return_code: verdict.return_code(),
            outcome: verdict.outcome(),
            aborted: verdict.aborted(),
            state: verdict.state(),
            missing: verdict.missing(),
            value: self.value,
            calls: self.calls,
            call_count: self.call_count,
            images: self.images.shown,
            exception: self.exception,
            duration_ms: milliseconds_since(self.began),
        };
        self.result.send(result).ok();
    }
}

fn poll_send_backlog(
    listener: &mut Option<PollSender<Output>>,
    backlog: &mut VecDeque<Output>,
    cx: &mut Context,
) -> Poll<()> {
    while let Some(sender) = listener.as_mut().filter(|_| !backlog.is_empty()) {
        let is_open = std::task::ready!(sender.poll_reserve(cx)).is_ok();
        if !is_open || backlog.pop_front().is_some_and(|output| sender.send_item(output).is_err()) {
            *listener = None;
        }
    }
    Poll::Ready(())
}

/// The endings of a script that never reached an interpreter, for a front end whose runner is on
/// another machine.
#[doc(hidden)]
pub enum Unsent {
    Disposed,
    Busy,
    Aborted(String),
}

impl Unsent {
    pub fn result(self) -> ExecResult {
        let ending = match self {
            Self::Disposed => Ending::Disposed,
            Self::Busy => Ending::Busy,
            Self::Aborted(reason) => Ending::Aborted(reason),
        };
        // None of these endings names a setting.
        let settings = &Settings::default();
        let (record, mut result) = Record::new(String::new(), ExecOptions::default(), settings);
        record.settle(&Verdict::refused(ending), Vec::new(), settings);
        result.try_recv().expect("settling sends the result")
    }
}
