//! `toolcell._native`: the bridge as Python classes. `_native.pyi` has their types.

mod local;
mod mailbox;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;
use toolcell::Unsent;
use toolcell_bridge::{self as bridge, AgentOptions, Request, Script};

use local::Local;
use mailbox::{Mailbox, Servers};
use values::{exception, lossy};

/// Where a request's events go: a mailbox, and the listener.
type To<'py> = (PyRef<'py, Mailbox>, Py<PyAny>);

fn local<T>(made: Result<T, bridge::Error>) -> PyResult<Local<T>> {
    made.map(Local::new).map_err(exception)
}

#[pyclass(frozen)]
struct Engine(Local<Arc<bridge::Engine>>);

impl Engine {
    fn submit(&self, (mailbox, listener): To, request: Request<Py<PyAny>>) -> PyResult<Work> {
        local(self.0.get()?.submit(request, &mailbox.events, listener)).map(Work)
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(settings: &str) -> PyResult<Self> {
        local(bridge::Engine::new(settings, toolcell::Spelling::Python)).map(Self)
    }

    fn runner(&self, label: String, workspace: Option<PathBuf>) -> PyResult<Runner> {
        local(self.0.get()?.runner(label, workspace)).map(Runner)
    }

    fn agent(
        &self,
        tools: &Toolset,
        label: String,
        workspace: Option<PathBuf>,
        default_wait: Option<f64>,
        wants_wakes: bool,
        wants_progress: bool,
    ) -> PyResult<Agent> {
        let options = AgentOptions { label, workspace, default_wait, wants_wakes, wants_progress };
        local(bridge::Agent::new(self.0.get()?, tools.0.get()?.clone(), options)).map(Agent)
    }

    fn start(&self, to: To) -> PyResult<Work> {
        self.submit(to, Request::Start)
    }

    fn close(&self, to: To) -> PyResult<Work> {
        self.submit(to, Request::Close)
    }

    fn servers(&self, to: To, config: PathBuf, deny: Vec<String>) -> PyResult<Work> {
        self.submit(to, Request::Servers { config, deny })
    }

    fn exec(
        &self,
        to: To,
        runner: &Runner,
        tools: &Toolset,
        code: &Bound<PyString>,
        time_limit: Option<f64>,
        streams: bool,
    ) -> PyResult<Work> {
        let script = Script { code: lossy(code), time_limit, streams, ..Script::default() };
        self.submit(to, Request::Exec { runner: runner.0.get()?, tools: tools.0.get()?, script })
    }

    fn call(
        &self,
        to: To,
        agent: &Agent,
        turn: Option<&Turn>,
        input: &Bound<PyString>,
    ) -> PyResult<Work> {
        let turn = turn.map(|turn| turn.0.get()).transpose()?;
        self.submit(to, Request::Call { agent: agent.0.get()?, turn, input: lossy(input) })
    }
}

#[pyclass(frozen)]
struct Work(Local<bridge::Work>);

#[pymethods]
impl Work {
    fn cancel(&self) {
        self.0.stop(|it| it.abort("its result is no longer awaited"));
    }
}

#[pyclass(frozen)]
struct Toolset(Local<Arc<bridge::Toolset>>);

#[pymethods]
impl Toolset {
    #[new]
    fn new(tools: &str, servers: Vec<PyRef<Servers>>) -> PyResult<Self> {
        let servers = servers.iter().map(|servers| servers.0.get().cloned());
        local(bridge::Toolset::new(tools, servers.collect::<PyResult<_>>()?)).map(Self)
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
        py.detach(|| self.0.list()).map(values::files)
    }
}

#[pyclass(frozen)]
struct Runner(Local<toolcell::Runner>);

#[pymethods]
impl Runner {
    fn abort(&self, reason: &Bound<PyString>) {
        self.0.stop(|it| it.abort(&lossy(reason)));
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
struct Agent(Local<bridge::Agent<Py<PyAny>>>);

#[pymethods]
impl Agent {
    fn definition(&self) -> PyResult<String> {
        Ok(self.0.get()?.definition())
    }

    fn turn(&self) -> PyResult<Turn> {
        Ok(Turn(Local::new(self.0.get()?.tool.turn())))
    }

    fn busy(&self) -> PyResult<bool> {
        Ok(self.0.get()?.tool.busy())
    }

    fn dispose(&self) {
        self.0.stop(|it| it.tool.dispose());
    }

    fn workspace(&self) -> PyResult<Workspace> {
        Ok(Workspace(self.0.get()?.tool.workspace().borrowed()))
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

#[pymodule]
mod _native {
    use super::*;
    #[pymodule_export]
    use super::{Engine, Mailbox, Toolset};

    #[pyfunction]
    fn disposed_result(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        values::result(Unsent::Disposed.result()).into_bound_py_any(py)
    }

    #[pyfunction]
    fn busy_result(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        values::result(Unsent::Busy.result()).into_bound_py_any(py)
    }

    #[pyfunction]
    fn aborted_result<'py>(reason: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        values::result(Unsent::Aborted(lossy(reason)).result()).into_bound_py_any(reason.py())
    }

    #[pyfunction]
    fn close_all(py: Python) {
        py.detach(|| bridge::close_all(None));
    }

    #[pyfunction]
    fn command(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| toolcell_cli::main(arguments))
    }
}
