//! A frame is a 3-byte mark, a length (a little-endian `u32`), and one message in postcard's
//! encoding. Descriptors that go with a message are sent with its frame's first byte.

use std::{fmt, io};

use bytes::{Buf, Bytes, BytesMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MARK: &[u8] = b"\xf7tc";
const HEADER: usize = 7;
/// After a larger frame the buffer is replaced, so that an idle session does not keep its memory.
const KEPT_BUFFER: usize = 1 << 16;
/// The most bytes of a frame for `read_small` and `write_small`.
const SMALL: usize = 64;

/// One message, not yet decoded. Long texts in the decoded message borrow from it.
#[derive(Debug)]
pub struct Frame(Bytes);

/// Why bytes from the other side are of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameError {
    /// They do not begin with a frame's mark.
    NotAFrame,
    /// The frame has this many bytes, which is over the receiver's limit.
    TooLong(usize),
    /// The frame holds no message of the expected type.
    Malformed,
}

impl fmt::Display for FrameError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotAFrame => write!(f, "bytes that are not a frame"),
            Self::TooLong(length) => {
                write!(f, "a frame of {length} bytes, which is over the limit")
            }
            Self::Malformed => write!(f, "a malformed message"),
        }
    }
}

impl std::error::Error for FrameError {}

/// The whole frame of a message.
///
/// # Panics
///
/// If the message has 4 GiB or more. Both sides limit what they send to less.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let counter = postcard::ser_flavors::Size::default();
    let length: usize =
        postcard::serialize_with_flavor(message, counter).expect("it is plain data");
    let mut frame = Vec::with_capacity(HEADER + length);
    frame.extend(MARK);
    frame.extend(u32::try_from(length).expect("it is under 4 GiB").to_le_bytes());
    postcard::to_io(message, frame).expect("it is plain data")
}

/// A frame up to its message's final text, for a sender that then writes the text without copying it.
/// In `message` that text must be empty, and `length` is its true one.
pub fn encode_head(message: &impl Serialize, length: usize) -> Vec<u8> {
    let mut head = encode(message);
    assert_eq!(head.pop(), Some(0), "the message ends with an empty text");
    let mut head = postcard::to_io(&length, head).expect("it is plain data");
    let total = u32::try_from(head.len() - HEADER + length).expect("it is under 4 GiB");
    head[MARK.len()..HEADER].copy_from_slice(&total.to_le_bytes());
    head
}

/// Passes a small message's frame to `write`, and allocates no memory.
pub fn write_small<T>(message: &impl Serialize, write: impl FnOnce(&[u8]) -> T) -> T {
    let mut frame = [0; SMALL];
    let length = postcard::to_slice(message, &mut frame[HEADER..]).expect("it is small").len();
    frame[..MARK.len()].copy_from_slice(MARK);
    frame[MARK.len()..HEADER].copy_from_slice(&(length as u32).to_le_bytes());
    write(&frame[..HEADER + length])
}

/// Reads exactly one small message, and allocates no memory.
pub fn read_small<T: DeserializeOwned>(mut source: impl io::Read) -> io::Result<T> {
    let mut frame = [0; SMALL];
    source.read_exact(&mut frame[..HEADER])?;
    let length = announced_length(&frame).unwrap_or(SMALL);
    let message = frame.get_mut(HEADER..HEADER + length).ok_or(io::ErrorKind::InvalidData)?;
    source.read_exact(message)?;
    postcard::from_bytes(message).map_err(|_| io::ErrorKind::InvalidData.into())
}

fn announced_length(inbox: &[u8]) -> Option<usize> {
    Some(inbox.get(MARK.len()..HEADER)?.get_u32_le() as usize)
}

/// How many bytes the first frame still lacks, as far as its header tells.
pub fn missing_bytes(inbox: &[u8]) -> usize {
    (HEADER + announced_length(inbox).unwrap_or(0)).saturating_sub(inbox.len())
}

impl Frame {
    /// Takes the first frame, if all of it is there. One over the limit is refused by its header.
    pub fn take(inbox: &mut BytesMut, limit: usize) -> Result<Option<Self>, FrameError> {
        if !MARK.starts_with(&inbox[..inbox.len().min(MARK.len())]) {
            return Err(FrameError::NotAFrame);
        }
        let Some(length) = announced_length(inbox) else { return Ok(None) };
        if length > limit {
            return Err(FrameError::TooLong(length));
        }
        if missing_bytes(inbox) > 0 {
            return Ok(None);
        }
        let message = inbox.split_to(HEADER + length).freeze().slice(HEADER..);
        if length > KEPT_BUFFER {
            *inbox = BytesMut::from(&inbox[..]);
        }
        Ok(Some(Self(message)))
    }

    /// The bytes of its message.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Fails if any byte is left over.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, FrameError> {
        match postcard::take_from_bytes(&self.0) {
            Ok((message, [])) => Ok(message),
            _ => Err(FrameError::Malformed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FromInterpreter;

    #[test]
    fn messages_arrive_whole_however_the_stream_is_cut() {
        let long = "\0é".repeat(50_000);
        let sent = [
            FromInterpreter::Ready,
            FromInterpreter::Call { call: u64::MAX, tool: "a\0b", arguments: &long },
            FromInterpreter::Image(MARK),
        ];
        let stream = sent.each_ref().map(encode).concat();
        for size in [1, 5, 4096, stream.len()] {
            let (mut inbox, mut frames) = (BytesMut::new(), Vec::new());
            for read in stream.chunks(size) {
                inbox.extend(read);
                frames.extend(std::iter::from_fn(|| Frame::take(&mut inbox, 1 << 20).unwrap()));
            }
            let received = frames.iter().map(|frame| frame.decode::<FromInterpreter>().unwrap());
            assert!(received.eq(sent.clone()) && inbox.is_empty());
        }
    }

    #[test]
    fn a_head_and_its_text_make_the_same_frame() {
        for text in ["", "é", &"x".repeat(70_000)] {
            let head = encode_head(&(7u8, ""), text.len());
            assert_eq!([&head, text.as_bytes()].concat(), encode(&(7u8, text)));
        }
    }

    #[test]
    fn what_is_no_message_is_refused_as_early_as_can_be() {
        let take = |bytes: &[u8]| Frame::take(&mut bytes.into(), 10);
        assert_eq!(take(b"x").unwrap_err(), FrameError::NotAFrame);
        assert_eq!(take(&encode(&[0u8; 11])[..HEADER]).unwrap_err(), FrameError::TooLong(11));
        for wrong in [encode(&99u8), encode(&(FromInterpreter::Ready, 0u8)), encode(&())] {
            let frame = take(&wrong).unwrap().unwrap();
            assert_eq!(frame.decode::<FromInterpreter>(), Err(FrameError::Malformed));
        }
    }
}
