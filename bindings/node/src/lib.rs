//! `toolcell.node`: the bridge as JavaScript classes. `lib/native.ts` has their types.
#![allow(missing_docs)]

mod mailbox;
mod values;

use std::sync::Arc;

use napi::Result;
use napi::bindgen_prelude::{ObjectRef, Uint8Array};
use napi_derive::napi;
use toolcell_bridge::{self as bridge, Request};

use mailbox::{Listener, Mailbox, Servers};
use values::exception;

/// Where a request's events go: a mailbox, and the listener.
type To<'a> = (&'a Mailbox, ObjectRef<false>);

/// Closes the runtimes that this thread made, when it exits. It may be the main thread or a worker.
#[napi]
pub fn close_all() {
    bridge::close_all(Some(std::thread::current().id()));
}

#[napi(object)]
pub struct Script {
    pub code: String,
    pub time_limit: Option<f64>,
    pub streams: bool,
    pub is_background: bool,
    pub log: Option<String>,
}

#[napi(object)]
pub struct AgentOptions {
    pub label: String,
    pub workspace: Option<String>,
    pub default_wait: Option<f64>,
    pub wants_wakes: bool,
    pub wants_progress: bool,
}

#[napi]
pub struct Engine(Arc<bridge::Engine>);

impl Engine {
    fn submit(&self, (mailbox, listener): To, request: Request<Listener>) -> Result<bridge::Work> {
        self.0.submit(request, &mailbox.0, listener.into()).map_err(exception)
    }
}

#[napi]
impl Engine {
    #[napi(constructor)]
    pub fn new(settings: String) -> Result<Self> {
        bridge::Engine::new(&settings, toolcell::Spelling::Node).map(Self).map_err(exception)
    }

    #[napi]
    pub fn runner(&self, label: String, workspace: Option<String>) -> Result<Runner> {
        self.0.runner(label, workspace.map(Into::into)).map(Runner).map_err(exception)
    }

    #[napi]
    pub fn agent(&self, tools: &Toolset, options: AgentOptions) -> Result<Agent> {
        let AgentOptions { label, workspace, default_wait, wants_wakes, wants_progress } = options;
        let workspace = workspace.map(Into::into);
        let options =
            bridge::AgentOptions { label, workspace, default_wait, wants_wakes, wants_progress };
        bridge::Agent::new(&self.0, tools.0.clone(), options).map(Agent).map_err(exception)
    }

    #[napi]
    pub fn start(&self, to: To) -> Result<()> {
        self.submit(to, Request::Start).map(drop)
    }

    #[napi]
    pub fn close(&self, to: To) -> Result<()> {
        self.submit(to, Request::Close).map(drop)
    }

    #[napi]
    pub fn servers(&self, to: To, config: String, deny: Vec<String>) -> Result<()> {
        self.submit(to, Request::Servers { config: config.into(), deny }).map(drop)
    }

    #[napi]
    pub fn exec(&self, to: To, runner: &Runner, tools: &Toolset, script: Script) -> Result<Work> {
        let Script { code, time_limit, streams, is_background, log } = script;
        let (log, deferred) = (log.map(Into::into), true);
        let script = bridge::Script { code, time_limit, streams, is_background, log, deferred };
        self.submit(to, Request::Exec { runner: &runner.0, tools: &tools.0, script }).map(Work)
    }

    #[napi]
    pub fn call(&self, to: To, agent: &Agent, turn: &Turn, input: String) -> Result<()> {
        self.submit(to, Request::Call { agent: &agent.0, turn: Some(&turn.0), input }).map(drop)
    }

    #[napi]
    pub fn list(&self, to: To, files: &Workspace) -> Result<()> {
        self.submit(to, Request::List(files.0.clone())).map(drop)
    }

    #[napi]
    pub fn read(&self, to: To, files: &Workspace, path: String) -> Result<()> {
        self.submit(to, Request::Read(files.0.clone(), path.into())).map(drop)
    }

    #[napi]
    pub fn write(&self, to: To, files: &Workspace, path: String, data: Uint8Array) -> Result<()> {
        self.submit(to, Request::Write(files.0.clone(), path.into(), data.to_vec())).map(drop)
    }
}

#[napi]
pub struct Work(bridge::Work);

#[napi]
impl Work {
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
pub struct Toolset(Arc<bridge::Toolset>);

#[napi]
impl Toolset {
    #[napi(constructor)]
    pub fn new(tools: String, servers: Vec<&Servers>) -> Result<Self> {
        let servers = servers.iter().map(|servers| servers.0.clone()).collect();
        bridge::Toolset::new(&tools, servers).map(Self).map_err(exception)
    }

    /// Each tool's exact name, and its function's.
    #[napi]
    pub fn names(&self) -> Vec<(String, String)> {
        let catalog = self.0.catalog();
        catalog.iter().map(|(function, tool)| (tool.name.clone(), function.into())).collect()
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
pub struct Runner(toolcell::Runner);

#[napi]
impl Runner {
    #[napi]
    pub fn abort(&self, reason: String) {
        self.0.abort(&reason);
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
pub struct Agent(bridge::Agent<Listener>);

#[napi]
impl Agent {
    #[napi]
    pub fn definition(&self) -> String {
        self.0.definition()
    }

    #[napi]
    pub fn turn(&self) -> Turn {
        Turn(self.0.tool.turn())
    }

    #[napi]
    pub fn busy(&self) -> bool {
        self.0.tool.busy()
    }

    #[napi]
    pub fn dispose(&self) {
        self.0.tool.dispose();
    }

    #[napi]
    pub fn workspace(&self) -> Workspace {
        Workspace(self.0.tool.workspace().borrowed())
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
