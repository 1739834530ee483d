//! One agent's scripts, and the news of them that the model has not had.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::files::Changes;
use super::{ModelReply, text};
use crate::{AbortHandle, Catalog, ExecResult, Journal, Runner, Spelling};

/// How many scripts that have ended `list` still shows.
const REMEMBERED: usize = 10;

pub struct Script {
    pub id: String,
    pub is_background: bool,
    pub first_line: String,
    pub began: Instant,
    pub journal: Journal,
    pub spelling: Spelling,
    pub was_refused: AtomicBool,
    pub calls_begun: AtomicU64,
    pub calls_ended: AtomicU64,
    /// Whether the model, or the end of the whole tool, stopped it.
    pub is_cancelled: AtomicBool,
    pub announced: Once,
}

pub struct Ended {
    pub result: ExecResult,
    pub changes: Changes,
    /// Tells which of its calls could change something.
    pub catalog: Catalog,
}

/// One call by the model.
#[derive(Default)]
pub struct Caller {
    /// Cancelled when its turn ends or is reset.
    pub turn: Arc<CancellationToken>,
    /// The script that it waits on.
    pub script: OnceLock<String>,
    /// Whether that script goes on when this call is dropped.
    pub has_let_go: AtomicBool,
}

/// A script that runs, or whose ending has not been reported.
pub struct Entry {
    pub script: Arc<Script>,
    pub abort: AbortHandle,
    pub ended: Option<Ended>,
    /// While there is one, no other reply takes the ending.
    pub callers: Vec<Arc<Caller>>,
}

#[derive(Default)]
pub struct Board {
    /// `None` once the tool is disposed.
    pub foreground: Option<Runner>,
    pub count: u64,
    pub entries: Vec<Entry>,
    /// The texts of wakes that no host took.
    pub wakes: VecDeque<Arc<str>>,
    /// The calls that run foreground code, in order. The first whose turn lasts goes ahead.
    pub queue: Vec<Arc<Caller>>,
    /// The calls that return at any news.
    pub listeners: usize,
    /// The id and a summary of scripts whose endings have been reported.
    past: VecDeque<(String, String)>,
}

impl Board {
    pub fn entry(&mut self, id: &str) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.script.id == id)
    }

    pub fn running(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.ended.is_none())
    }

    pub fn has_news(&self) -> bool {
        !self.wakes.is_empty() || self.entries.iter().any(Entry::is_news)
    }

    /// Why this id names no script that can be waited on or cancelled.
    pub fn absence(&self, id: &str) -> String {
        match self.past.iter().find(|(past, _)| past == id) {
            Some((_, summary)) => text::already_reported(summary),
            None => text::unknown_id(id, self.running().map(|entry| &*entry.script.id)),
        }
    }

    pub fn list(&self) -> String {
        let running = self.running().map(|entry| text::summary(&entry.script, None));
        text::list(running.collect(), self.past.iter().map(|(_, summary)| &**summary))
    }

    /// Takes an ending off the board, so that it is reported once.
    pub fn take(&mut self, id: &str) -> Option<(Arc<Script>, Ended)> {
        let place = self.entries.iter().position(|e| e.script.id == id && e.ended.is_some())?;
        let Entry { script, ended, .. } = self.entries.remove(place);
        let ended = ended?;
        script.journal.unpin();
        if self.past.len() == REMEMBERED {
            self.past.pop_front();
        }
        self.past.push_back((id.into(), text::summary(&script, Some(&ended.result))));
        Some((script, ended))
    }

    /// Takes news until about `room` characters are used. What is left waits for the next reply.
    pub fn take_news(&mut self, room: usize) -> ModelReply {
        let (mut news, mut used) = (ModelReply::default(), 0);
        while used < room {
            let ending = self.entries.iter().find(|entry| entry.is_news());
            let ending = ending.map(|entry| entry.script.id.clone());
            let item = if let Some(wake) = self.wakes.pop_front() {
                wake.to_string()
            } else if let Some((script, mut ended)) = ending.and_then(|id| self.take(&id)) {
                let item = text::ending(&script, &ended, text::Lead::News, room);
                news.images.append(&mut ended.result.images);
                news.files.append(&mut ended.changes.files);
                item
            } else {
                break;
            };
            used += item.chars().count();
            news.text.extend([&item, "\n\n"]);
        }
        if self.has_news() {
            news.text.extend([text::MORE_NEWS, "\n\n"]);
        }
        news
    }
}

impl Entry {
    pub fn is_news(&self) -> bool {
        self.ended.is_some() && self.callers.is_empty()
    }

    /// The abort is to be made once the board is unlocked.
    pub fn cancel(&self) -> AbortHandle {
        self.script.is_cancelled.store(self.ended.is_none(), Ordering::Relaxed);
        self.abort.clone()
    }
}
