//! Converts the library's values for Python. `toolcell._values` makes dataclasses of these tuples.

use std::ffi::OsString;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use toolcell::{CallRecord, ExecResult, Media, ModelReply, WorkspaceFile};
use toolcell_bridge::{Error, name_of};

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

fn images(images: Vec<Media>) -> Vec<(String, Vec<u8>)> {
    images.into_iter().map(|image| (image.mime_type, image.data)).collect()
}

pub fn files(files: Vec<WorkspaceFile>) -> Vec<(OsString, u64)> {
    files.into_iter().map(|file| (file.path.into(), file.size)).collect()
}

pub fn result(it: ExecResult) -> impl for<'py> IntoPyObject<'py> {
    let call = |it: CallRecord| (it.tool, it.arguments, it.duration_ms, name_of(it.status));
    (
        it.stdout,
        it.stderr,
        it.return_code,
        name_of(it.outcome),
        it.aborted,
        name_of(it.state),
        it.value,
        Vec::from_iter(it.calls.into_iter().map(call)),
        it.call_count,
        images(it.images),
        it.duration_ms,
        it.missing,
    )
}

pub fn reply(it: ModelReply) -> impl for<'py> IntoPyObject<'py> {
    (it.text, it.is_error, images(it.images), files(it.files), it.script_id, it.result.map(result))
}
