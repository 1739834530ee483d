//! Gathers what the renderer needs for a reply, and puts the reply together.

use super::Locked;
use crate::code_execution::state::{Answer, CallId, Heading, News, Script};
use crate::code_execution::text::{self, Ended, Log, Output, View};
use crate::code_execution::types::ModelReply;
use crate::{Journal, Settings};

pub fn view<'a>(script: &'a Script, journal: &'a Journal, settings: &Settings) -> View<'a> {
    let log = Box::new(|| match journal.log() {
        Ok(path) => Log::File { path, is_full: journal.is_full() },
        Err(cause) => Log::Missing(cause),
    });
    View { script, elapsed: script.began.elapsed(), log, spelling: settings.spelling }
}

fn take_output(journal: &Journal) -> Output {
    let [stdout, stderr] = journal.take_unread();
    Output { stdout, stderr, has_folded_lines: journal.take_folded() }
}

impl Locked {
    pub fn reply(&mut self, call: CallId, note: Option<String>, settings: &Settings) -> ModelReply {
        let script_id = self.state.awaited_by(call);
        let (answer, takes_news) = self.state.answer(call);
        let list = (answer == Answer::List).then(|| self.list());
        let mut reply = if takes_news { self.take_news(settings) } else { ModelReply::default() };
        reply.script_id = script_id.filter(|_| answer != Answer::Reset).map(|id| id.to_string());
        let note = script_id.and(note).map(|note| format!("\n{note}")).unwrap_or_default();
        let room = text::limit(settings).saturating_sub(reply.text.chars().count() + note.len());
        let text = match answer {
            Answer::Refused(refusal) => {
                reply.is_error = true;
                text::refusal(&refusal, settings.spelling)
            }
            Answer::ReportedMeanwhile(refusal) => text::refusal(&refusal, settings.spelling),
            Answer::List => list.unwrap_or_default(),
            Answer::NoneRunning => text::NONE_RUNNING.into(),
            Answer::Reset => text::RESET.into(),
            Answer::OutlivesTurn(id) => text::outlives_turn(id),
            Answer::Running(script, heading) => {
                let handles = &self.handles[&script.id];
                let view = view(&script, &handles.journal, settings);
                let output = take_output(&handles.journal);
                text::running(&view, output, handles.events.calls(), heading, room)
            }
            Answer::Ended(script, heading) => {
                // After news of other scripts, even the call's own script must be named.
                let shown = if reply.text.is_empty() { heading } else { Heading::Named };
                let (text, Ended { result, changes, .. }) =
                    self.ending(&script, shown, room, settings);
                reply.is_error = match heading {
                    Heading::Own => result.return_code != 0,
                    Heading::Named => script.fate.is_some_and(|fate| script.fails_with(fate)),
                };
                reply.images.extend_from_slice(&result.images);
                reply.files.extend(changes.files);
                reply.result = Some(result);
                text
            }
        };
        reply.text.extend([text, note]);
        reply
    }

    fn list(&self) -> String {
        let running = self.state.running().map(|script| {
            let calls = self.handles[&script.id].events.calls();
            text::running_summary(script, script.began.elapsed(), calls)
        });
        text::list(running.collect(), self.state.reported())
    }

    /// Takes news until about a quarter of the reply is used. What is left leads the next reply.
    fn take_news(&mut self, settings: &Settings) -> ModelReply {
        let (mut news, room) = (ModelReply::default(), text::limit(settings) / 4);
        let mut used = 0;
        while used < room {
            let item = match self.state.take_news() {
                None => break,
                Some(News::Wake(text)) => text,
                Some(News::Ending(script)) => {
                    let (text, ended) = self.ending(&script, Heading::Named, room, settings);
                    news.images.extend(ended.result.images);
                    news.files.extend(ended.changes.files);
                    text
                }
            };
            used += item.chars().count();
            news.text.extend([&item, "\n\n"]);
        }
        if self.state.has_news() {
            news.text.extend([text::MORE_NEWS, "\n\n"]);
        }
        news
    }

    fn ending(
        &mut self,
        script: &Script,
        heading: Heading,
        room: usize,
        settings: &Settings,
    ) -> (String, Ended) {
        let (journal, ended) = self.release(script);
        let view = view(script, &journal, settings);
        (text::ending(&view, &ended, take_output(&journal), heading, room), ended)
    }

    /// Forgets a script that the state machine has just reported. Its log may now be removed as old.
    pub fn release(&mut self, script: &Script) -> (Journal, Ended) {
        let handles = self.handles.remove(&script.id).expect("a script is reported once");
        handles.journal.unpin();
        (handles.journal, handles.ended.expect("only a script that has ended is reported"))
    }
}
