//! Makes the dataclasses of `toolcell._values` from the library's results, and exceptions from errors.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use toolcell::{ExecResult, Media, ModelReply, WorkspaceFile};
use toolcell_bridge::{Error, name_of};

type Made<'py> = PyResult<Bound<'py, PyAny>>;

/// Calls a dataclass with its fields in order.
macro_rules! make {
    ($py:expr, $class:ident($($field:expr),* $(,)?)) => {{
        static CLASS: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        CLASS.import($py, "toolcell._values", stringify!($class))?.call1(($($field,)*))
    }};
}

pub fn exception(error: Error) -> PyErr {
    match error.is_bad_argument() {
        true => PyValueError::new_err(error.to_string()),
        false => PyRuntimeError::new_err(error.to_string()),
    }
}

/// A lone surrogate becomes U+FFFD, as it does in Node.
pub fn lossy(text: &Bound<PyString>) -> String {
    text.extract().unwrap_or_else(|_| text.to_string_lossy().into_owned())
}

fn list<'py, T>(items: Vec<T>, make: impl Fn(T) -> Made<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    items.into_iter().map(make).collect()
}

fn images(py: Python<'_>, images: Vec<Media>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    list(images, |image| make!(py, Media(image.mime_type, image.data)))
}

pub fn files(py: Python<'_>, files: Vec<WorkspaceFile>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    list(files, |file| make!(py, WorkspaceFile(file.path.into_os_string(), file.size)))
}

pub fn result(py: Python<'_>, it: ExecResult) -> Made<'_> {
    let calls = list(it.calls, |call| {
        make!(py, CallRecord(call.tool, call.arguments, call.duration_ms, name_of(call.status)))
    })?;
    make!(
        py,
        ExecResult(
            it.stdout,
            it.stderr,
            it.return_code,
            name_of(it.outcome),
            it.aborted,
            name_of(it.state),
            it.value,
            calls,
            it.call_count,
            images(py, it.images)?,
            it.duration_ms,
        )
    )
}

pub fn reply(py: Python<'_>, it: ModelReply) -> Made<'_> {
    let (images, files) = (images(py, it.images)?, files(py, it.files)?);
    let result = it.result.map(|ended| result(py, ended)).transpose()?;
    make!(py, Reply(it.text, it.is_error, images, files, it.script_id, result))
}
