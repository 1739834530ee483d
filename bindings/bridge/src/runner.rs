//! A runner whose results go to a mailbox.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::mpsc;
use toolcell::{
    AbortHandle, ExecOptions, ExecResult, Journal, Media, Output, RunnerOptions, Stream,
};

use crate::engine::{self, Engine};
use crate::{Kind, Message, Ticket, Toolset, settings};

/// What sets one exec apart.
#[derive(Default)]
pub struct ExecRequest {
    /// In seconds.
    pub time_limit: Option<f64>,
    /// Whether the host wants its output as it comes.
    pub streams: bool,
    /// Such a script can wake the host, and its result has a `tail`.
    pub is_background: bool,
    /// The file that a background script's output is appended to.
    pub log: Option<PathBuf>,
    /// As in [`ExecOptions`].
    pub deferred: bool,
}

/// It dereferences to the library's runner.
pub struct Runner {
    runner: toolcell::Runner,
    engine: Arc<Engine>,
}

impl Deref for Runner {
    type Target = toolcell::Runner;

    fn deref(&self) -> &Self::Target {
        &self.runner
    }
}

/// Leaves each image's type in place, and returns its data.
pub(crate) fn take_data(images: &mut [Media]) -> Vec<Vec<u8>> {
    images.iter_mut().map(|image| std::mem::take(&mut image.data)).collect()
}

/// A value as it crosses to the host.
pub fn json(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("its keys are strings")
}

impl Runner {
    /// The runner has no tools of its own, as each exec brings them.
    pub fn new(
        engine: &Arc<Engine>,
        label: String,
        workspace: Option<PathBuf>,
    ) -> Result<Self, String> {
        let options = RunnerOptions { label, workspace: engine::workspace(workspace)? };
        let runner = engine.runtime.runner_with(toolcell::Functions::new(), options);
        Ok(Self { runner: runner.map_err(|error| error.to_string())?, engine: engine.clone() })
    }

    /// Claims the runner before it returns.
    pub fn exec(
        &self,
        code: String,
        tools: &Arc<Toolset>,
        request: ExecRequest,
        ticket: Arc<Ticket>,
    ) -> Result<AbortHandle, String> {
        #[derive(Serialize)]
        struct WithTail {
            #[serde(flatten)]
            result: ExecResult,
            #[serde(skip_serializing_if = "Option::is_none")]
            tail: Option<String>,
        }
        let open = |path: PathBuf| {
            self.open_log(&path)
                .map_err(|error| format!("cannot open the log {}: {error}", path.display()))
        };
        let log = request.log.map(open).transpose()?;
        let journal =
            request.is_background.then(|| Journal::new(self.engine.runtime.settings(), log));
        let (output, outputs) = request.streams.then(|| mpsc::channel(4)).unzip();
        let woken = ticket.clone();
        let options = ExecOptions {
            time_limit: request.time_limit.map(settings::duration).transpose()?,
            tools: Some(Arc::new(tools.with(Some(ticket.clone())))),
            output,
            journal: journal.clone(),
            on_call: None,
            deferred: request.deferred,
            on_wake: request.is_background.then(|| Ticket::waker(move || Some(woken.clone()))),
        };
        let exec = self.runner.exec_with(code, options);
        let (handle, streaming) = (exec.abort_handle(), stream(outputs, ticket.clone()));
        self.engine.spawn(ticket, async move {
            let (mut result, ()) = tokio::join!(exec, streaming);
            let images = take_data(&mut result.images);
            Ok((json(WithTail { result, tail: journal.map(|journal| journal.tail()) }), images))
        });
        Ok(handle)
    }

    /// A log inside the workspace is opened without following links, which a script may have planted.
    fn open_log(&self, path: &Path) -> io::Result<File> {
        let (workspace, path) = (self.runner.workspace(), std::path::absolute(path)?);
        if let Ok(inside) = path.strip_prefix(workspace.path()) {
            return workspace.append(inside);
        }
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        File::options().create(true).append(true).open(path)
    }
}

async fn stream(outputs: Option<mpsc::Receiver<Output>>, ticket: Arc<Ticket>) {
    let Some(mut outputs) = outputs else { return };
    while let Some(Output { stream, bytes }) = outputs.recv().await {
        let name = if stream == Stream::Stdout { "stdout" } else { "stderr" }.into();
        let message =
            Message { kind: Kind::Output, name, blobs: vec![bytes], ..Message::default() };
        ticket.clone().ask(message, None).await.ok();
    }
}
