//! `toolcell._native`: the bridge as Python classes. `_native.pyi` has their types.

mod local;

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;
use rustix::event::{EventfdFlags, eventfd};
use toolcell::Unsent;
use toolcell_bridge as bridge;

use local::Local;

/// A lone surrogate becomes U+FFFD, as it does in Node.
fn lossy(text: &Bound<PyString>) -> String {
    text.extract().unwrap_or_else(|_| text.to_string_lossy().into_owned())
}

#[pyclass(frozen)]
struct Mailbox {
    mailbox: Arc<bridge::Mailbox>,
    wakeup: Arc<OwnedFd>,
}

type Message = (&'static str, u32, u32, String, String, Vec<Vec<u8>>);

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> std::io::Result<Self> {
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let written = wakeup.clone();
        let mailbox =
            bridge::Mailbox::new(move || _ = rustix::io::write(&written, &1u64.to_ne_bytes()));
        Ok(Self { mailbox, wakeup })
    }

    fn fileno(&self) -> i32 {
        self.wakeup.as_raw_fd()
    }

    fn read(&self) -> Vec<Message> {
        rustix::io::read(&self.wakeup, &mut [0; 8]).ok();
        let flat =
            |m: bridge::Message| (m.kind.into(), m.ticket, m.number, m.name, m.text, m.blobs);
        self.mailbox.read().into_iter().map(flat).collect()
    }

    fn release(&self, number: u32) -> bool {
        self.mailbox.release(number)
    }

    #[pyo3(signature = (number, text, status = "ok", structured = None, media = Vec::new()))]
    fn answer(
        &self,
        number: u32,
        text: &Bound<PyString>,
        status: &str,
        structured: Option<&str>,
        media: Vec<(String, PyBackedBytes)>,
    ) -> PyResult<()> {
        let status = status.parse().map_err(|_| PyValueError::new_err("unknown status"))?;
        let media = media.into_iter().map(|(mime_type, data)| (mime_type, data.to_vec()));
        let answered = self.mailbox.answer(number, lossy(text), status, structured, media);
        answered.map_err(|error| {
            PyValueError::new_err(format!("its structured content is not JSON: {error}"))
        })
    }
}

#[pyclass(frozen)]
struct Engine(Local<Arc<bridge::Engine>>);

#[pymethods]
impl Engine {
    #[new]
    fn new(settings: &str) -> PyResult<Self> {
        bridge::Engine::new(settings, toolcell::Spelling::Python)
            .map(Local::new)
            .map(Self)
            .map_err(PyValueError::new_err)
    }

    fn start(&self, to: &Mailbox, ticket: u32) -> PyResult<()> {
        self.0.get().map(|it| it.start(to.mailbox.ticket(ticket)))
    }

    fn close(&self, to: &Mailbox, ticket: u32) -> PyResult<()> {
        self.0.get().map(|it| it.close(to.mailbox.ticket(ticket)))
    }

    fn servers(
        &self,
        path: PathBuf,
        deny: Vec<String>,
        to: &Mailbox,
        ticket: u32,
    ) -> PyResult<Servers> {
        self.0
            .get()?
            .servers(path, deny, to.mailbox.ticket(ticket))
            .map(Local::new)
            .map(Servers)
            .map_err(PyValueError::new_err)
    }
}

#[pyclass(frozen)]
struct Servers(Local<toolcell_mcp::Servers>);

#[pyclass(frozen)]
struct Toolset(Local<Arc<bridge::Toolset>>);

#[pymethods]
impl Toolset {
    #[new]
    fn new(tools: &str, servers: Vec<PyRef<Servers>>) -> PyResult<Self> {
        let servers =
            servers.iter().map(|servers| servers.0.get().cloned()).collect::<PyResult<_>>()?;
        bridge::Toolset::new(tools, servers)
            .map(Local::new)
            .map(Self)
            .map_err(PyValueError::new_err)
    }
}

#[pyclass(frozen)]
struct Workspace(toolcell::Workspace);

#[pymethods]
impl Workspace {
    fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    fn write(&self, py: Python, path: PathBuf, data: PyBackedBytes) -> std::io::Result<()> {
        py.detach(|| self.0.write(path, data))
    }

    fn read(&self, py: Python, path: PathBuf) -> std::io::Result<Vec<u8>> {
        py.detach(|| self.0.read(path))
    }

    fn list(&self, py: Python) -> std::io::Result<Vec<(OsString, u64)>> {
        let files = py.detach(|| self.0.list())?;
        Ok(files.into_iter().map(|file| (file.path.into(), file.size)).collect())
    }
}

#[pyclass(frozen)]
struct Runner(Local<bridge::Runner>);

#[pymethods]
impl Runner {
    #[new]
    fn new(engine: &Engine, label: String, workspace: Option<PathBuf>) -> PyResult<Self> {
        bridge::Runner::new(engine.0.get()?, label, workspace)
            .map(Local::new)
            .map(Self)
            .map_err(PyRuntimeError::new_err)
    }

    fn exec(
        &self,
        code: &Bound<PyString>,
        tools: &Toolset,
        time_limit: Option<f64>,
        streams: bool,
        to: &Mailbox,
        ticket: u32,
    ) -> PyResult<Exec> {
        let request = bridge::ExecRequest { time_limit, streams, ..Default::default() };
        let exec =
            self.0.get()?.exec(lossy(code), tools.0.get()?, request, to.mailbox.ticket(ticket));
        exec.map(Local::new).map(Exec).map_err(PyValueError::new_err)
    }

    fn busy(&self) -> PyResult<bool> {
        Ok(self.0.get()?.busy())
    }

    fn abort(&self, reason: &Bound<PyString>) {
        self.0.stop(|it| it.abort(&lossy(reason)));
    }

    fn dispose(&self) {
        self.0.stop(|it| it.dispose());
    }

    fn workspace(&self) -> PyResult<Workspace> {
        Ok(Workspace(self.0.get()?.workspace().borrowed()))
    }
}

#[pyclass(frozen)]
struct Exec(Local<toolcell::AbortHandle>);

#[pymethods]
impl Exec {
    fn cancel(&self) {
        self.0.stop(|it| it.abort("its result is no longer awaited"));
    }
}

#[pyclass(frozen)]
struct Agent(Local<bridge::Agent>);

#[pymethods]
impl Agent {
    #[new]
    fn new(
        engine: &Engine,
        tools: &Toolset,
        label: String,
        workspace: Option<PathBuf>,
        default_wait: Option<f64>,
        wants: [bool; 2],
    ) -> PyResult<Self> {
        let agent = bridge::Agent::new(
            engine.0.get()?,
            tools.0.get()?.clone(),
            label,
            workspace,
            default_wait,
            wants,
        );
        agent.map(Local::new).map(Self).map_err(PyRuntimeError::new_err)
    }

    fn listen(&self, to: &Mailbox, ticket: u32) -> PyResult<()> {
        self.0.get().map(|it| it.listen(to.mailbox.ticket(ticket)))
    }

    fn definition(&self) -> PyResult<String> {
        Ok(self.0.get()?.definition())
    }

    fn call(
        &self,
        input: &Bound<PyString>,
        turn: Option<&Turn>,
        to: &Mailbox,
        ticket: u32,
    ) -> PyResult<Call> {
        let turn = turn.map(|turn| turn.0.get()).transpose()?;
        Ok(Call(Local::new(self.0.get()?.call(lossy(input), turn, to.mailbox.ticket(ticket)))))
    }

    fn turn(&self) -> PyResult<Turn> {
        Ok(Turn(Local::new(self.0.get()?.turn())))
    }

    fn busy(&self) -> PyResult<bool> {
        Ok(self.0.get()?.busy())
    }

    fn dispose(&self) {
        self.0.stop(|it| it.dispose());
    }

    fn workspace(&self) -> PyResult<Workspace> {
        Ok(Workspace(self.0.get()?.workspace().borrowed()))
    }
}

#[pyclass(frozen)]
struct Call(Local<Arc<bridge::CallHandle>>);

#[pymethods]
impl Call {
    fn cancel(&self) {
        self.0.stop(|it| it.cancel());
    }
}

#[pyclass(frozen)]
struct Turn(Local<toolcell::Turn>);

#[pymethods]
impl Turn {
    fn end(&self) {
        self.0.stop(|it| it.end());
    }

    fn reset(&self) {
        self.0.stop(|it| it.reset());
    }
}

#[pyfunction]
fn disposed_result() -> String {
    bridge::json(Unsent::Disposed.result())
}

#[pyfunction]
fn busy_result() -> String {
    bridge::json(Unsent::Busy.result())
}

#[pyfunction]
fn aborted_result(reason: &Bound<PyString>) -> String {
    bridge::json(Unsent::Aborted(lossy(reason)).result())
}

#[pyfunction]
fn close_all(py: Python) {
    py.detach(|| bridge::close_all(None));
}

#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| toolcell_cli::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Agent, Engine, Mailbox, Runner, Toolset, aborted_result, busy_result, close_all, command,
        disposed_result,
    };
}
