//! The package `_toolcell` in Python, and its module `native`. `python/native.pyi` describes that.

use std::sync::OnceLock;

use toolcell_protocol::descriptors::STANDARD_STREAMS;
use toolcell_protocol::libraries::{self, LIBRARIES, Library};
use toolcell_protocol::{
    Answer, CallError, CallId, FontList, FromInterpreter, IMAGE_COUNT_LIMIT, IMAGE_SIDE_LIMIT,
    IMAGE_SIZE_LIMIT, SMALL_FRAME_LIMIT, ToInterpreter, encode,
};

use crate::calls::{self, calls, of_running_script};
use crate::linux::{confinement, descriptors, socket, threads};
use crate::python::{self, Object, Raised, Result, ToPython, function};
use crate::{channel, rollback};

macro_rules! sources {
    ($($name:ident)*) => {
        &[$((stringify!($name), include_str!(concat!("../python/", stringify!($name), ".py")))),*]
    };
}

const SOURCES: &[(&str, &str)] = sources![
    arguments calls closing closing_sqlite compiler failure figures fonts images imported imports interrupt leftovers logs loop names
    patches pictures process_ids reloading results script session shelves sources streams threads tools unawaited unflushed
    values warm warm_fixups warming
];

/// The list that the host has kept, if it has one.
pub static FONT_LIST: OnceLock<FontList> = OnceLock::new();

pub fn install() -> Result<()> {
    python::add_native_module(
        c"_toolcell.native",
        &[
            (c"source", function!(|name: &str| source(name))),
            (c"is_forked_child", function!(|| Ok(!channel::is_owner()))),
            (c"interpreter_id", function!(|| Ok(channel::owner()))),
            (c"channel", function!(|| Ok(std::os::fd::AsRawFd::as_raw_fd(&socket::channel())))),
            (c"call", function!(|tool: &str, arguments: &str| call(tool, arguments))),
            (
                c"search",
                function!(|query: &str| ask(query, |call| FromInterpreter::Search { call, query })),
            ),
            (
                c"wake",
                function!(|line: u32, payload: &str| {
                    ask(payload, |call| FromInterpreter::Wake { call, line, payload })
                }),
            ),
            (c"cancel", function!(|call: CallId| cancel(call))),
            (c"answers", function!(|| answers())),
            (c"spin", function!(|| Ok(calls::spin()))),
            (
                c"end_calls",
                function!(|| Ok(of_running_script().map(|mut calls| calls.end_script()))),
            ),
            (c"image_limits", function!(|| image_limits())),
            (c"show", function!(|image: &[u8]| show(image))),
            (
                c"flush_c_streams",
                function!(|| {
                    descriptors::flush_c_streams();
                    Ok(())
                }),
            ),
            (
                c"restore_standard_streams",
                function!(|| Ok(descriptors::restore_standard_streams()?)),
            ),
            (c"own_stderr", function!(|| Ok(STANDARD_STREAMS[2]))),
            (c"well_known_modules", function!(|| Ok(Vec::from_iter(libraries::modules())))),
            (c"fixed_variables", function!(|| Ok(fixed_variables()))),
            (c"confine_thread", function!(|ruleset: Option<i32>| Ok(confine_thread(ruleset)?))),
            (c"font_list", function!(|| Ok(FONT_LIST.get().map(|it| (&it.name, &it.contents))))),
            (
                c"call_chosen",
                function!(|choose: Object, name: Object| {
                    choose.call(c"__call__", (&name,))?.call(c"__call__", (&name,))
                }),
            ),
            (c"ended_child", function!(|child: i32| Ok(ended_child(child)))),
            (c"signal_thread", function!(|id: u32, signal: i32| Ok(threads::signal(id, signal)?))),
            (c"written_files", function!(|| Ok(descriptors::written_files()))),
        ],
    )?;
    let package = include_str!("../python/__init__.py");
    python::add_source_module(c"_toolcell", c"<toolcell _toolcell>", package).map(drop)
}

fn source(module: &str) -> Result<&'static str> {
    let found = SOURCES.iter().find(|(name, _)| *name == module);
    found
        .map(|(_, source)| *source)
        .ok_or_else(|| Raised::value_error("the guest has no such module"))
}

fn fixed_variables() -> Vec<(&'static str, &'static str)> {
    let of =
        |it: &Library| Vec::from_iter(it.fixed_variables.iter().map(|name| (it.package, *name)));
    LIBRARIES.iter().flat_map(of).collect()
}

fn ended_child(child: i32) -> Option<i32> {
    // In a script's forked child the lock may be stuck.
    channel::is_owner().then(rollback::ended_children)?.remove(&child.try_into().ok()?)
}

fn confine_thread(ruleset: Option<i32>) -> std::io::Result<()> {
    confinement::lower_thread_priority();
    ruleset.map_or(Ok(()), confinement::restrict_files)
}

fn call(tool: &str, arguments: &str) -> Result<Option<CallId>> {
    let Some(mut calls) = of_running_script() else { return Ok(None) };
    let (size, limit) = (arguments.len(), calls.limits.size);
    if size > limit {
        let setting = calls.limits.size_setting.clone();
        drop(calls);
        return Err(Raised::value_error(&format!(
            "the arguments for {tool} are {size} bytes, over the limit of {limit} ({setting})"
        )));
    }
    let frame = encode(&FromInterpreter::Call { call: calls.next_id(), tool, arguments });
    let begun = calls.begin(frame);
    drop(calls);
    Ok(Some(begun?))
}

/// A call that the runtime itself answers.
fn ask<'a>(text: &str, message: impl Fn(CallId) -> FromInterpreter<'a>) -> Result<Option<CallId>> {
    if encode(&message(CallId::MAX)).len() > SMALL_FRAME_LIMIT {
        let size = text.len();
        return Err(Raised::value_error(&format!(
            "{size} bytes are over the limit of 1 MiB: put them in a file"
        )));
    }
    let begun = of_running_script().map(|mut calls| {
        let frame = encode(&message(calls.next_id()));
        calls.begin(frame)
    });
    Ok(begun.transpose()?)
}

fn cancel(call: CallId) -> Result<()> {
    let cancelled = of_running_script().map_or(Ok(()), |mut calls| calls.cancel(call));
    Ok(cancelled?)
}

fn answers() -> Result<Option<Object>> {
    let received = of_running_script().map(|mut calls| calls.receive());
    let Some(frames) = received else { return Ok(None) };
    let frames = frames.unwrap_or_else(|_| channel::await_kill());
    let mut answers = Vec::from_iter(frames.iter().filter_map(|frame| match frame.decode() {
        Ok(ToInterpreter::Answer(answer)) => Some(answer),
        _ => None,
    }));
    let sent = {
        let mut calls = calls();
        answers.retain(|answer| calls.answered(answer.call));
        calls.send_queued()
    };
    sent?;
    answers.to_python().map(Some)
}

impl ToPython for Answer<'_> {
    fn to_python(&self) -> Result<Object> {
        let error = self.error.map(|error| match error {
            CallError::ToolError => "ToolError",
            CallError::TimeoutError => "TimeoutError",
        });
        let media = Vec::from_iter(self.media.iter().map(|part| (part.mime_type, part.data)));
        (self.call, error, self.text, self.structured, media).to_python()
    }
}

/// It raises if the script may show no more, so that no image is drawn in vain.
fn image_limits() -> Result<(usize, usize)> {
    if of_running_script().is_some_and(|calls| !calls.has_room_for_image()) {
        let message =
            format!("a script can show {IMAGE_COUNT_LIMIT} images: save the others as files");
        return Err(Raised::value_error(&message));
    }
    Ok((IMAGE_SIDE_LIMIT, IMAGE_SIZE_LIMIT))
}

/// Returns false if no script is running.
fn show(image: &[u8]) -> Result<bool> {
    let size = image.len();
    if size > IMAGE_SIZE_LIMIT {
        return Err(Raised::value_error(&format!(
            "the image is {size} bytes, over the limit of {IMAGE_SIZE_LIMIT}, and Pillow is not \
             installed to scale it down"
        )));
    }
    // Another thread may have taken the last place meanwhile.
    let calls = of_running_script().filter(|calls| calls.has_room_for_image());
    let shown = calls.map(|mut calls| calls.show(image));
    Ok(shown.transpose()?.is_some())
}
