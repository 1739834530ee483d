//! Keeps a script's output for reading while the script runs: a log file with the raw output, a
//! tail, and the plain text that has not been read yet.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{FlockOperation, flock};

use super::output::{Capture, Stream};
use super::plain_text::PlainText;
use crate::cause::Source;
use crate::settings::{Setting, Settings, Spelling};
use crate::units::size;

type Open = Box<dyn FnOnce() -> io::Result<(PathBuf, File)> + Send>;

/// The log and the tail of one exec's output. Clones share them.
#[derive(Clone)]
pub struct Journal(Arc<Mutex<Contents>>);

struct Contents {
    log: Log,
    streams: [StreamText; 2],
    tail: VecDeque<u8>,
    tail_limit: usize,
    output_limit: usize,
}

struct StreamText {
    plain: PlainText,
    unread: Capture,
}

struct Log {
    file: LogFile,
    room: u64,
    limit: u64,
    spelling: Spelling,
    is_mid_line: bool,
    /// Whether to lock a file that is opened on demand, so that it is not removed as an old log.
    is_pinned: bool,
}

enum LogFile {
    /// The output is held in memory for now, because most scripts print too little to need a file.
    Unopened {
        open: Open,
        held: Vec<u8>,
    },
    Open(PathBuf, File),
    Unavailable(Source),
}

impl LogFile {
    fn none() -> Self {
        Self::Unavailable(io::Error::from(io::ErrorKind::NotFound).into())
    }
}

impl Journal {
    /// Keeps a tail and, up to the settings' `log_limit`, appends all output to the file.
    pub fn new(settings: &Settings, file: Option<File>) -> Self {
        let open = |file| LogFile::Open(PathBuf::new(), file);
        Self::with(settings, file.map_or(LogFile::none(), open))
    }

    /// Makes a journal that opens its file only when [`Self::log`] is called or the output exceeds
    /// `output_limit`. The file stays locked until [`Self::unpin`], so that it is not removed as an
    /// old log.
    pub(crate) fn on_demand(settings: &Settings, open: Open) -> Self {
        Self::with(settings, LogFile::Unopened { open, held: Vec::new() })
    }

    fn with(settings: &Settings, file: LogFile) -> Self {
        let &Settings { log_limit, tail_limit, output_limit, .. } = settings;
        let stream_text =
            || StreamText { plain: PlainText::default(), unread: Capture::new(settings) };
        Self(Arc::new(Mutex::new(Contents {
            log: Log {
                file,
                room: log_limit,
                limit: log_limit,
                spelling: settings.spelling,
                is_mid_line: false,
                is_pinned: true,
            },
            streams: [stream_text(), stream_text()],
            tail: VecDeque::new(),
            tail_limit,
            output_limit,
        })))
    }

    /// The last `tail_limit` characters of both streams together, as plain text. Once the exec has
    /// ended, the text ends with the runtime's notes.
    pub fn tail(&self) -> String {
        let mut contents = self.0.lock();
        let limit = contents.tail_limit;
        let text = String::from_utf8_lossy(contents.tail.make_contiguous());
        text.chars().skip(text.chars().count().saturating_sub(limit)).collect()
    }

    /// Where the log is, or why there is none.
    pub(crate) fn log(&self) -> Result<PathBuf, Source> {
        self.0.lock().log.open()
    }

    pub(crate) fn unpin(&self) {
        let log = &mut self.0.lock().log;
        log.is_pinned = false;
        if let LogFile::Open(_, file) = &log.file {
            flock(file, FlockOperation::Unlock).ok();
        }
    }

    /// Whether the log has reached its limit, and so lacks what came later.
    pub(crate) fn is_full(&self) -> bool {
        self.0.lock().log.room == 0
    }

    /// Adds a line to the log, but not to the tail or the unread text.
    pub(crate) fn note(&self, line: &str) {
        let Contents { log, output_limit, .. } = &mut *self.0.lock();
        log.push(log.as_own_line(line).as_bytes(), *output_limit);
    }

    /// The new plain text of stdout and of stderr since the last call of this method.
    pub(crate) fn take_unread(&self) -> [String; 2] {
        let mut contents = self.0.lock();
        [Stream::Stdout, Stream::Stderr].map(|stream| {
            contents.end_line(stream);
            contents.streams[stream as usize].unread.take()
        })
    }

    /// Whether lines of stdout were folded since the last call of this method. Folded lines of
    /// stderr are not reported, because they are nearly always a progress bar.
    pub(crate) fn take_folded(&self) -> bool {
        mem::take(&mut self.0.lock().streams[Stream::Stdout as usize].plain.has_folded)
    }

    pub(super) fn push(&self, stream: Stream, bytes: &[u8]) {
        let mut contents = self.0.lock();
        let limit = contents.output_limit;
        contents.log.push(bytes, limit);
        contents.print(stream, bytes);
    }

    /// Ends any unfinished line, and appends the runtime's notes, each on a line of its own.
    pub(super) fn finish(&self, notes: &[String]) {
        let mut contents = self.0.lock();
        contents.end_line(Stream::Stdout);
        contents.end_line(Stream::Stderr);
        for note in notes {
            contents.log.write_line(note);
            contents.print(Stream::Stderr, format!("{note}\n").as_bytes());
        }
    }
}

impl Contents {
    fn print(&mut self, stream: Stream, bytes: &[u8]) {
        let text = self.streams[stream as usize].plain.push(bytes);
        self.show(stream, &text);
    }

    fn end_line(&mut self, stream: Stream) {
        let text = self.streams[stream as usize].plain.flush();
        self.show(stream, &text);
    }

    fn show(&mut self, stream: Stream, text: &str) {
        self.streams[stream as usize].unread.push(text.as_bytes());
        let room = self.tail_limit.saturating_mul(4).saturating_add(4);
        self.tail.extend(&text.as_bytes()[text.len().saturating_sub(room)..]);
        let excess = self.tail.len().saturating_sub(room);
        self.tail.drain(..excess);
    }
}

impl Log {
    fn open(&mut self) -> Result<PathBuf, Source> {
        self.file = match mem::replace(&mut self.file, LogFile::none()) {
            LogFile::Unopened { open, held } => open()
                .and_then(|(path, mut file)| {
                    if self.is_pinned {
                        flock(&file, FlockOperation::NonBlockingLockShared).ok();
                    }
                    file.write_all(&held).map(|()| LogFile::Open(path, file))
                })
                .unwrap_or_else(|error| LogFile::Unavailable(error.into())),
            file => file,
        };
        match &self.file {
            LogFile::Open(path, _) => Ok(path.clone()),
            LogFile::Unavailable(cause) => Err(cause.clone()),
            LogFile::Unopened { .. } => unreachable!("it was opened above"),
        }
    }

    fn push(&mut self, bytes: &[u8], most_held: usize) {
        if matches!(&self.file, LogFile::Unopened { held, .. } if held.len() > most_held) {
            self.open().ok();
        }
        if self.room > 0 {
            let kept = &bytes[..bytes.len().min(self.room.try_into().unwrap_or(usize::MAX))];
            self.write(kept);
            self.room -= kept.len() as u64;
            if self.room == 0 {
                self.write_line(&format!(
                    "[The log ends at {} ({}).]",
                    size(self.limit),
                    self.spelling.name(Setting::LogLimit)
                ));
            }
        }
    }

    fn as_own_line(&self, line: &str) -> String {
        format!("{}{line}\n", if self.is_mid_line { "\n" } else { "" })
    }

    fn write_line(&mut self, line: &str) {
        self.write(self.as_own_line(line).as_bytes());
    }

    fn write(&mut self, bytes: &[u8]) {
        self.is_mid_line = bytes.last().map_or(self.is_mid_line, |last| *last != b'\n');
        match &mut self.file {
            LogFile::Unopened { held, .. } => held.extend(bytes),
            LogFile::Open(_, file) => {
                if let Err(error) = file.write_all(bytes) {
                    self.file = LogFile::Unavailable(error.into());
                }
            }
            LogFile::Unavailable(_) => {}
        }
    }
}
