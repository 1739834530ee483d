//! Hands the bridge's events to Python, each as a call to make of a `toolcell._requests.Request`.
//!
//! Python makes the calls itself. At its exit it ends a daemon thread by unwinding the thread's stack,
//! which would abort the process if a hook were running beneath Rust's frames.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyString, PyTuple};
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

    fn take<'py>(&self, py: Python<'py>) -> PyResult<Vec<(Py<PyAny>, Call<'py>)>> {
        self.ignore();
        let mut calls = Vec::new();
        self.events.deliver(|request, event| {
            as_call(py, event).map(|call| calls.push((request.clone_ref(py), call)))
        })?;
        Ok(calls)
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

/// The name of a listener's method, and its arguments.
type Call<'py> = (Bound<'py, PyString>, Bound<'py, PyTuple>);

fn as_call(py: Python<'_>, event: Event) -> PyResult<Call<'_>> {
    macro_rules! call {
        ($method:literal $(, $argument:expr)*) => {
            Ok((intern!(py, $method).clone(), ($($argument,)*).into_pyobject(py)?))
        };
    }
    match event {
        Event::Done(done) => match *done {
            Ok(Outcome::Servers(servers)) => {
                let failures = Vec::from_iter(servers.failures());
                call!("on_done", (Servers(Local::new(servers.clone())), failures))
            }
            Ok(Outcome::Exec(result, _)) => call!("on_result", values::result(result)),
            Ok(Outcome::Reply(reply)) => call!("on_reply", values::reply(reply)),
            Ok(_) => call!("on_done", py.None()),
            Err(error) => call!("on_failed", exception(error)),
        },
        Event::Call { number, tool, arguments } => call!("on_call", number, tool, arguments),
        Event::Wake { number, wake } => call!("on_wake", number, wake),
        Event::Output { number, stream, text } => call!("on_output", number, name_of(stream), text),
        Event::Cancel(number) => call!("on_cancel", number),
        Event::Progress(event) => call!("on_progress", event),
        Event::Released => call!("on_released"),
    }
}
