//! News is a wake, or an ending that no call waits for. Each item reaches the model once: through a
//! call that waits for news, else through the host's wake handler, else ahead of the next reply.

use std::task::Poll;

use super::{Call, Script, ScriptId, State, WakeId};

/// How many scripts whose ending has been reported `list` still shows.
const REMEMBERED: usize = 10;

#[derive(Debug, PartialEq)]
pub enum News {
    Wake(String),
    Ending(Script),
}

impl State {
    pub fn has_news(&self) -> bool {
        !self.wakes.is_empty() || self.scripts.iter().any(|script| self.is_news(script))
    }

    fn is_news(&self, script: &Script) -> bool {
        let is_awaited = || self.calls.values().any(|call| call.awaited() == Some(script.id));
        script.fate.is_some() && !script.is_with_host && !is_awaited()
    }

    fn is_news_awaited(&self) -> bool {
        self.calls.values().any(Call::wants_news)
    }

    /// The oldest wake, else the ending of the oldest script.
    pub fn take_news(&mut self) -> Option<News> {
        if let Some((_, text)) = self.wakes.pop_front() {
            return Some(News::Wake(text));
        }
        let id = self.scripts.iter().find(|script| self.is_news(script))?.id;
        self.report(id).map(News::Ending)
    }

    /// Removes a script that has ended, so that its ending is reported once.
    pub(super) fn report(&mut self, id: ScriptId) -> Option<Script> {
        let place = self.scripts.iter().position(|s| s.id == id && s.fate.is_some())?;
        let script = self.scripts.remove(place);
        if self.reported.len() == REMEMBERED {
            self.reported.pop_front();
        }
        self.reported.push_back(script.clone());
        Some(script)
    }

    pub fn post_wake(&mut self, text: String) -> WakeId {
        let id = self.new_id();
        self.wakes.push_back((id, text));
        id
    }

    /// Gives a wake to the host, or `None` if a reply has taken it. It is pending while a call waits
    /// for news, because that call may yet be dropped without it.
    pub fn wake_for_host(&mut self, id: WakeId) -> Poll<Option<String>> {
        match self.wakes.iter().position(|(wake, _)| *wake == id) {
            None => Poll::Ready(None),
            Some(_) if self.is_news_awaited() => Poll::Pending,
            Some(place) => Poll::Ready(self.wakes.remove(place).map(|(_, text)| text)),
        }
    }

    /// The same for a script that has failed. Its ending is no news until [`Self::host_answered`].
    pub fn failure_for_host(&mut self, id: ScriptId) -> Poll<Option<Script>> {
        if self.script(id).is_some_and(|script| !self.is_news(script) || self.is_news_awaited()) {
            return Poll::Pending;
        }
        Poll::Ready(self.script_mut(id).map(|script| {
            script.is_with_host = true;
            script.clone()
        }))
    }

    /// A failure that the host did not take is news again. It returns the script if this reports it.
    pub fn host_answered(&mut self, id: ScriptId, was_taken: bool) -> Option<Script> {
        self.script_mut(id)?.is_with_host = false;
        was_taken.then(|| self.report(id)).flatten()
    }
}
