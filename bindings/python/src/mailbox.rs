//! Delivers the bridge's events as calls of the methods of a `toolcell._requests.Request`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;
use pyo3::{IntoPyObjectExt, intern};
use rustix::event::{EventfdFlags, eventfd};
use toolcell_bridge::{self as bridge, Answer, Event, Outcome, name_of};

use crate::local::Local;
use crate::values::{self, exception, lossy};

#[pyclass(frozen)]
pub struct Servers(pub Local<toolcell_mcp::Servers>);

#[pyclass(frozen)]
pub struct Mailbox {
    pub events: Arc<bridge::Mailbox<Py<PyAny>>>,
    wakeup: Arc<OwnedFd>,
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> std::io::Result<Self> {
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let written = wakeup.clone();
        let notify = move || _ = rustix::io::write(&written, &1u64.to_ne_bytes());
        Ok(Self { events: bridge::Mailbox::new(notify), wakeup })
    }

    fn fileno(&self) -> i32 {
        self.wakeup.as_raw_fd()
    }

    fn ignore(&self) {
        rustix::io::read(&self.wakeup, &mut [0; 8]).ok();
    }

    fn deliver(&self, py: Python) -> PyResult<()> {
        self.ignore();
        self.events.deliver(|request, event| deliver(request.bind(py), event).map(drop))
    }

    fn has_listeners(&self) -> bool {
        self.events.has_listeners()
    }

    fn release(&self, number: u32) -> bool {
        self.events.release(number)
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
        let answer = Answer::new(lossy(text), status, structured, media).map_err(|error| {
            PyValueError::new_err(format!("its structured content is not JSON: {error}"))
        })?;
        self.events.answer(number, answer);
        Ok(())
    }
}

fn deliver<'py>(request: &Bound<'py, PyAny>, event: Event) -> PyResult<Bound<'py, PyAny>> {
    let py = request.py();
    macro_rules! call {
        ($method:literal $(, $argument:expr)*) => {
            request.call_method1(intern!(py, $method), ($($argument,)*))
        };
    }
    match event {
        Event::Done(done) => match done.map_err(exception).and_then(|done| convert(py, done)) {
            Ok(result) => call!("on_done", result),
            Err(error) => call!("on_failed", error),
        },
        Event::Call { number, tool, arguments } => call!("on_call", number, tool, arguments),
        Event::Wake { number, wake } => call!("on_wake", number, wake),
        Event::Output { number, stream, text } => call!("on_output", number, name_of(stream), text),
        Event::Cancel(number) => call!("on_cancel", number),
        Event::Progress(event) => call!("on_progress", event),
        Event::Released => call!("on_released"),
    }
}

fn convert(py: Python<'_>, outcome: Outcome) -> PyResult<Bound<'_, PyAny>> {
    match outcome {
        Outcome::Nothing => py.None().into_bound_py_any(py),
        Outcome::Servers(servers) => {
            let failures = Vec::from_iter(servers.failures());
            (Servers(Local::new(servers.clone())), failures).into_bound_py_any(py)
        }
        Outcome::Exec(result, _) => values::result(py, result),
        Outcome::Reply(reply) => values::reply(py, reply),
        Outcome::Contents(contents) => contents.into_bound_py_any(py),
        Outcome::Files(files) => values::files(py, files)?.into_bound_py_any(py),
    }
}
