//! The frames on a channel.
//!
//! A frame is a 3-byte mark, a kind, a number and a length (little-endian `u32`s), and then the
//! payload. Fields in a payload are separated by NUL. Descriptors ride on a frame's first byte.

use bytes::{Buf, BufMut, Bytes, BytesMut};

const MARK: &[u8] = b"\xf7tc";
const HEADER: usize = 12;
/// The cap on a frame that is neither a tool call nor an image.
const SMALL_FRAME: usize = 1 << 20;
const IMAGE_FRAME: usize = 5 << 20;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($(#[$doc])* $kind,)* }
        const KINDS: &[Kind] = &[$(Kind::$kind,)*];
    };
}

kinds! {
    /// From a guest: the last request is done.
    Ready,
    /// From a guest: the last request failed, with the cause.
    Failed,
    /// From a new process: its id.
    Hello,
    /// To the template: import this module.
    Preload,
    /// To the template, with the host's pidfd: the temporary root, the limits, the filters and the environment.
    Configure,
    /// To the template: import what most scripts need.
    Warm,
    /// To the template, with a channel: fork an interpreter.
    Fork,
    /// From the template: the id and wait status of a child.
    Exited,
    /// To the template: end every descendant and exit.
    Quit,
    /// To an interpreter, with two pipes and any ruleset: its workspace and scratch folder.
    Setup,
    /// To an interpreter, with two pipes: use these for output from now on.
    Streams,
    /// To an interpreter: its tools.
    Catalog,
    /// To an interpreter: the number and source of a script.
    Run,
    /// From an interpreter: how that script ended.
    Done,
    /// From a script: a call's number, tool and arguments.
    Call,
    /// From a script: a call's number, and what it asks of the runtime itself, as JSON.
    Request,
    /// From a script: the data of an image that it shows.
    Image,
    /// From a script: it no longer waits for that call.
    Cancel,
    /// To a script: a media type (empty for structured content) and data, ahead of an answer.
    Part,
    /// To a script: a call's answer.
    Reply,
    /// To a script: a call's answer, to be raised.
    ToolError,
    /// To a script: a call's timeout, to be raised.
    Timeout,
    /// To an interpreter: let libraries stop their idle threads.
    Quiesce,
    /// To an interpreter, with a channel: fork the rollback copy.
    Copy,
    /// To a copy: take over, with the offsets of its open files.
    Resume,
    /// From a guest: the kernel refused a part of the sandbox, with the cause.
    Unenforceable,
}

#[derive(Debug)]
pub struct Frame {
    pub kind: Kind,
    pub number: u32,
    pub payload: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("it closed its channel")]
    Closed,
    #[error("it sent {0}")]
    Garbled(String),
    #[error("{0}")]
    Failed(String),
}

impl Frame {
    pub fn unexpected(&self) -> Broken {
        Broken::Garbled(format!("an unexpected {:?} frame", self.kind))
    }
}

pub fn header(kind: Kind, number: u32, length: usize) -> Bytes {
    let mut header = Vec::with_capacity(HEADER);
    header.put_slice(MARK);
    header.put_u8(kind as u8);
    header.put_u32_le(number);
    header.put_u32_le(length as u32);
    header.into()
}

/// Takes the first frame, if all of it is there. One over its cap is refused by its header.
pub fn take(inbox: &mut BytesMut, call_limit: usize) -> Result<Option<Frame>, Broken> {
    let not_a_frame = || Broken::Garbled("bytes that are not a frame".into());
    if !MARK.starts_with(&inbox[..inbox.len().min(MARK.len())]) {
        return Err(not_a_frame());
    }
    let Some(mut header) = inbox.get(MARK.len()..HEADER) else { return Ok(None) };
    let kind = *KINDS.get(usize::from(header.get_u8())).ok_or_else(not_a_frame)?;
    let (number, length) = (header.get_u32_le(), header.get_u32_le() as usize);
    let limit = match kind {
        Kind::Call => call_limit,
        Kind::Image => IMAGE_FRAME,
        _ => SMALL_FRAME,
    };
    if length > limit {
        return Err(Broken::Garbled(format!("a frame of {length} bytes, which is over the limit")));
    }
    if inbox.len() < HEADER + length {
        return Ok(None);
    }
    let payload = inbox.split_to(HEADER + length).freeze().slice(HEADER..);
    if length > SMALL_FRAME {
        *inbox = BytesMut::from(&inbox[..]); // Lets the large buffer go.
    }
    Ok(Some(Frame { kind, number, payload }))
}
