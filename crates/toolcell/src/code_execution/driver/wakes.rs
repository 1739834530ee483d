//! Wakes the agent through the host, when a background script asks for that or fails.

use std::sync::Arc;

use super::Driver;
use super::reply::view;
use crate::code_execution::pacer::Pacer;
use crate::code_execution::state::{Script, ScriptId};
use crate::code_execution::text;
use crate::code_execution::types::Wake;
use crate::units::milliseconds_since;
use crate::{Journal, WakeHandler, WakeRequest};

impl Driver {
    /// Answers a background script's calls of `wake_agent`.
    pub(super) fn wake_handler(
        self: &Arc<Self>,
        script: &Script,
        journal: &Journal,
    ) -> WakeHandler<WakeRequest> {
        let pacer = Pacer::new(&self.pool.settings);
        let shared = Arc::new((self.clone(), script.clone(), journal.clone(), pacer));
        Arc::new(move |request| {
            let shared = shared.clone();
            Box::pin(async move {
                let (driver, script, journal, pacer) = &*shared;
                pacer.wake(driver.wake(script, journal, request)).await
            })
        })
    }

    async fn wake(
        &self,
        script: &Script,
        journal: &Journal,
        WakeRequest { line, payload }: WakeRequest,
    ) -> Result<(), String> {
        let settings = &self.pool.settings;
        journal.note(&format!("[wake_agent at line {line}] {}", payload.get()));
        let room = text::limit(settings) / 4;
        let text = text::wake(&view(script, journal, settings), line, payload.get(), room);
        let wake = self.update(|locked| locked.state.post_wake(text));
        let Some(host) = &self.options.on_wake else { return Ok(()) };
        let Some(text) = self.when(|locked| locked.state.wake_for_host(wake)).await else {
            return Ok(());
        };
        host(Wake {
            script_id: script.id.to_string(),
            text,
            payload: Some(payload),
            line: Some(line),
            elapsed_ms: milliseconds_since(script.began),
        })
        .await
    }

    pub(super) async fn wake_for_failure(&self, id: ScriptId) -> Option<()> {
        let (host, settings) = (self.options.on_wake.as_ref()?, &self.pool.settings);
        let wake = self.when(|locked| {
            locked.state.failure_for_host(id).map(|script| {
                let (script, handles) = (script?, locked.handles.get(&id)?);
                let (ended, tail) = (handles.ended.as_ref()?, handles.journal.tail());
                let view = view(&script, &handles.journal, settings);
                Some(Wake {
                    script_id: id.to_string(),
                    text: text::failure_wake(&view, ended, &tail, text::limit(settings)),
                    payload: None,
                    line: None,
                    elapsed_ms: ended.result.duration_ms,
                })
            })
        });
        let was_taken = host(wake.await?).await.is_ok();
        self.update(|locked| {
            let reported = locked.state.host_answered(id, was_taken)?;
            locked.release(&reported);
            Some(())
        })
    }
}
