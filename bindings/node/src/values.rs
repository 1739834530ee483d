//! Makes the objects that `lib/types.ts` describes from the library's results.

use napi::bindgen_prelude::{Buffer, JsObjectValue, Object};
use napi::{Env, Error, Result};
use toolcell::{ExecResult, Media, ModelReply, WorkspaceFile};
use toolcell_bridge::name_of;

macro_rules! object {
    ($env:expr, $($key:literal: $value:expr),* $(,)?) => {{
        let mut object = Object::new($env)?;
        $(object.set_c_named_property($key, $value)?;)*
        Result::Ok(object)
    }};
}

pub fn exception(error: toolcell_bridge::Error) -> Error {
    Error::from_reason(error.to_string())
}

fn list<'a, T>(items: Vec<T>, make: impl Fn(T) -> Result<Object<'a>>) -> Result<Vec<Object<'a>>> {
    items.into_iter().map(make).collect()
}

fn images(env: &Env, images: Vec<Media>) -> Result<Vec<Object<'_>>> {
    list(images, |it| object!(env, c"mimeType": it.mime_type, c"data": Buffer::from(it.data)))
}

pub fn files(env: &Env, files: Vec<WorkspaceFile>) -> Result<Vec<Object<'_>>> {
    list(files, |it| object!(env, c"path": &*it.path.to_string_lossy(), c"size": it.size as f64))
}

pub fn result(env: &Env, it: ExecResult, tail: Option<String>) -> Result<Object<'_>> {
    let calls = list(it.calls, |call| {
        object!(env,
            c"tool": call.tool,
            c"arguments": call.arguments,
            c"status": name_of(call.status),
            c"durationMs": call.duration_ms,
        )
    })?;
    let mut result = object!(env,
        c"stdout": it.stdout,
        c"stderr": it.stderr,
        c"returnCode": it.return_code,
        c"outcome": name_of(it.outcome),
        c"aborted": it.aborted,
        c"state": name_of(it.state),
        c"missing": it.missing,
        c"value": it.value,
        c"calls": calls,
        c"callCount": it.call_count as f64,
        c"images": images(env, it.images)?,
        c"durationMs": it.duration_ms,
    )?;
    tail.map_or(Ok(()), |tail| result.set_c_named_property(c"tail", tail)).map(|()| result)
}

pub fn reply(env: &Env, it: ModelReply) -> Result<Object<'_>> {
    object!(env,
        c"text": it.text,
        c"isError": it.is_error,
        c"images": images(env, it.images)?,
        c"files": files(env, it.files)?,
        c"scriptId": it.script_id,
        c"result": it.result.map(|ended| result(env, ended, None)).transpose()?,
    )
}
