//! `toolcell.node`: the bridge as JavaScript classes. `lib/native.ts` has their types.
#![allow(missing_docs)]

use std::sync::Arc;

use napi::bindgen_prelude::{Buffer, Function, Uint8Array};
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi::{Error, Result};
use napi_derive::napi;
use toolcell_bridge as bridge;

#[napi]
pub struct Mailbox(Arc<bridge::Mailbox>);

type Message = (&'static str, u32, u32, String, String, Option<Vec<Buffer>>);

#[napi]
impl Mailbox {
    /// `notify` is called when messages have come. It does not keep the process alive.
    #[napi(constructor)]
    pub fn new(notify: Function<(), ()>) -> Result<Self> {
        let notify = notify.build_threadsafe_function().weak::<true>().build()?;
        Ok(Self(bridge::Mailbox::new(move || {
            _ = notify.call((), ThreadsafeFunctionCallMode::NonBlocking)
        })))
    }

    #[napi]
    pub fn read(&self) -> Vec<Message> {
        let flat = |m: bridge::Message| {
            let blobs =
                (!m.blobs.is_empty()).then(|| m.blobs.into_iter().map(Buffer::from).collect());
            (m.kind.into(), m.ticket, m.number, m.name, m.text, blobs)
        };
        self.0.read().into_iter().map(flat).collect()
    }

    #[napi]
    pub fn release(&self, number: u32) -> bool {
        self.0.release(number)
    }

    #[napi]
    pub fn answer(
        &self,
        number: u32,
        text: String,
        status: String,
        structured: Option<String>,
        media: Option<Vec<(String, Uint8Array)>>,
    ) -> Result<()> {
        let status = status.parse().map_err(|_| Error::from_reason("unknown status"))?;
        let media = media.into_iter().flatten().map(|(mime_type, data)| (mime_type, data.to_vec()));
        let answered = self.0.answer(number, text, status, structured.as_deref(), media);
        answered.map_err(|error| Error::from_reason(format!("structuredJson is not JSON: {error}")))
    }
}

/// Closes the runtimes that this thread made, when it exits. It may be the main thread or a worker.
#[napi]
pub fn close_all() {
    bridge::close_all(Some(std::thread::current().id()));
}

#[napi]
pub struct Engine(Arc<bridge::Engine>);

#[napi]
impl Engine {
    #[napi(constructor)]
    pub fn new(settings: String) -> Result<Self> {
        bridge::Engine::new(&settings, toolcell::Spelling::Node)
            .map(Self)
            .map_err(Error::from_reason)
    }

    #[napi]
    pub fn start(&self, to: &Mailbox, ticket: u32) {
        self.0.start(to.0.ticket(ticket));
    }

    #[napi]
    pub fn close(&self, to: &Mailbox, ticket: u32) {
        self.0.close(to.0.ticket(ticket));
    }

    #[napi]
    pub fn servers(
        &self,
        path: String,
        deny: Vec<String>,
        to: &Mailbox,
        ticket: u32,
    ) -> Result<Servers> {
        self.0
            .servers(path.into(), deny, to.0.ticket(ticket))
            .map(Servers)
            .map_err(Error::from_reason)
    }

    /// Lists the workspace or, given a path, reads it or writes the data to it.
    #[napi]
    pub fn use_files(
        &self,
        files: &Workspace,
        path: Option<String>,
        data: Option<Uint8Array>,
        to: &Mailbox,
        ticket: u32,
    ) {
        let (files, data) = (files.0.clone(), data.map(|data| data.to_vec()));
        self.0.spawn_blocking(to.0.ticket(ticket), move || match (path, data) {
            (Some(path), Some(data)) => files.write(path, data).map(|()| Default::default()),
            (Some(path), None) => Ok((String::new(), vec![files.read(path)?])),
            (None, _) => Ok((serde_json::to_string(&files.list()?)?, Vec::new())),
        });
    }
}

#[napi]
pub struct Servers(toolcell_mcp::Servers);

#[napi]
pub struct Toolset(Arc<bridge::Toolset>);

#[napi]
impl Toolset {
    #[napi(constructor)]
    pub fn new(tools: String, servers: Vec<&Servers>) -> Result<Self> {
        let servers = servers.iter().map(|servers| servers.0.clone()).collect();
        bridge::Toolset::new(&tools, servers).map(Self).map_err(Error::from_reason)
    }

    /// Each tool's exact name, and its function's.
    #[napi]
    pub fn names(&self) -> Vec<(String, String)> {
        self.0
            .catalog()
            .iter()
            .map(|(function, tool)| (tool.name.clone(), function.into()))
            .collect()
    }
}

#[napi]
pub struct Workspace(toolcell::Workspace);

#[napi]
impl Workspace {
    #[napi]
    pub fn path(&self) -> String {
        self.0.path().to_string_lossy().into()
    }
}

#[napi]
pub struct Runner(bridge::Runner);

#[napi(object)]
pub struct ExecRequest {
    pub time_limit: Option<f64>,
    pub streams: bool,
    pub is_background: bool,
    pub log: Option<String>,
}

#[napi]
impl Runner {
    #[napi(constructor)]
    pub fn new(engine: &Engine, label: String, workspace: Option<String>) -> Result<Self> {
        bridge::Runner::new(&engine.0, label, workspace.map(Into::into))
            .map(Self)
            .map_err(Error::from_reason)
    }

    #[napi]
    pub fn exec(
        &self,
        code: String,
        tools: &Toolset,
        request: ExecRequest,
        to: &Mailbox,
        ticket: u32,
    ) -> Result<Exec> {
        let ExecRequest { time_limit, streams, is_background, log } = request;
        let log = log.map(Into::into);
        let request =
            bridge::ExecRequest { time_limit, streams, is_background, log, deferred: true };
        self.0
            .exec(code, &tools.0, request, to.0.ticket(ticket))
            .map(Exec)
            .map_err(Error::from_reason)
    }

    #[napi]
    pub fn busy(&self) -> bool {
        self.0.busy()
    }

    #[napi]
    pub fn abort(&self, reason: String) {
        self.0.abort(&reason);
    }

    #[napi]
    pub fn dispose(&self) {
        self.0.dispose();
    }

    #[napi]
    pub fn workspace(&self) -> Workspace {
        Workspace(self.0.workspace().borrowed())
    }
}

#[napi]
pub struct Exec(toolcell::AbortHandle);

#[napi]
impl Exec {
    #[napi]
    pub fn begin(&self) {
        self.0.begin();
    }

    #[napi]
    pub fn abort(&self, reason: String) {
        self.0.abort(&reason);
    }
}

#[napi]
pub struct Agent(bridge::Agent);

#[napi]
impl Agent {
    #[napi(constructor)]
    pub fn new(
        engine: &Engine,
        tools: &Toolset,
        label: String,
        workspace: Option<String>,
        default_wait: Option<f64>,
        wants: (bool, bool),
    ) -> Result<Self> {
        let (tools, workspace) = (tools.0.clone(), workspace.map(Into::into));
        let agent =
            bridge::Agent::new(&engine.0, tools, label, workspace, default_wait, wants.into());
        agent.map(Self).map_err(Error::from_reason)
    }

    #[napi]
    pub fn listen(&self, to: &Mailbox, ticket: u32) {
        self.0.listen(to.0.ticket(ticket));
    }

    #[napi]
    pub fn definition(&self) -> String {
        self.0.definition()
    }

    #[napi]
    pub fn call(&self, input: String, turn: &Turn, to: &Mailbox, ticket: u32) {
        self.0.call(input, Some(&turn.0), to.0.ticket(ticket));
    }

    #[napi]
    pub fn turn(&self) -> Turn {
        Turn(self.0.turn())
    }

    #[napi]
    pub fn busy(&self) -> bool {
        self.0.busy()
    }

    #[napi]
    pub fn dispose(&self) {
        self.0.dispose();
    }

    #[napi]
    pub fn workspace(&self) -> Workspace {
        Workspace(self.0.workspace().borrowed())
    }
}

#[napi]
pub struct Turn(toolcell::Turn);

#[napi]
impl Turn {
    #[napi]
    pub fn end(&self) {
        self.0.end();
    }

    #[napi]
    pub fn reset(&self) {
        self.0.reset();
    }
}
