//! Runs one script for a listener.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use toolcell::{
    AbortHandle, ExecOptions, Journal, Output, Runner, SettingKind, Settings, Stream, Workspace,
};

use crate::mailbox::Ticket;
use crate::request::Task;
use crate::{Error, Event, Listener, Outcome, Toolset};

/// A script, and how to run it.
#[derive(Default)]
pub struct Script {
    /// Its source.
    pub code: String,
    /// In seconds.
    pub time_limit: Option<f64>,
    /// Whether the listener wants its output as it comes.
    pub streams: bool,
    /// Such a script can wake the host, and its result has a tail.
    pub is_background: bool,
    /// The file that a background script's output is appended to.
    pub log: Option<PathBuf>,
    /// As in [`ExecOptions`].
    pub deferred: bool,
}

impl Script {
    pub(crate) fn run<L: Listener>(
        self,
        runner: &Runner,
        tools: &Arc<Toolset>,
        settings: &Settings,
        ticket: &Arc<Ticket<L>>,
    ) -> Result<(AbortHandle, Task), Error> {
        let open = |path: PathBuf| {
            open_log(&runner.workspace(), &path).map_err(|error| Error::Log(path, error))
        };
        let log = self.log.map(open).transpose()?;
        let journal = self.is_background.then(|| Journal::new(settings, log));
        let (output, outputs) = self.streams.then(|| mpsc::channel(4)).unzip();
        let woken = ticket.clone();
        let options = ExecOptions {
            time_limit: self.time_limit.map(SettingKind::duration).transpose()?,
            tools: Some(Arc::new(tools.with(Some(ticket.clone()), ()))),
            output,
            journal: journal.clone(),
            on_call: None,
            deferred: self.deferred,
            on_wake: self.is_background.then(|| Ticket::wake_handler(move || Some(woken.clone()))),
        };
        let exec = runner.exec_with(self.code, options);
        let (handle, streaming) = (exec.abort_handle(), stream(outputs, ticket.clone()));
        let task = async move {
            let (result, ()) = tokio::join!(exec, streaming);
            Ok(Outcome::Exec(result, journal.map(|journal| journal.tail())))
        };
        Ok((handle, task.boxed()))
    }
}

/// A log inside the workspace is opened without following links, which a script may have planted.
fn open_log(workspace: &Workspace, path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    if let Ok(inside) = path.strip_prefix(workspace.path()) {
        return workspace.append(inside);
    }
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    File::options().create(true).append(true).open(path)
}

/// Passes the output on as text. A character that a read has split waits for its other bytes.
async fn stream<L: Listener>(outputs: Option<mpsc::Receiver<Output>>, ticket: Arc<Ticket<L>>) {
    let Some(mut outputs) = outputs else { return };
    let mut undecoded = [Vec::new(), Vec::new()];
    while let Some(Output { stream, bytes }) = outputs.recv().await {
        let undecoded = &mut undecoded[usize::from(stream == Stream::Stderr)];
        undecoded.extend(bytes);
        let end = undecoded.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_split = str::from_utf8(end).is_err_and(|error| error.error_len().is_none());
        let whole = undecoded.len() - if is_split { end.len() } else { 0 };
        let text = String::from_utf8_lossy(undecoded.drain(..whole).as_slice()).into_owned();
        if !text.is_empty() {
            ticket.clone().ask(None, |number| Event::Output { number, stream, text }).await.ok();
        }
    }
}
