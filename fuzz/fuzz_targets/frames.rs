//! Any bytes, cut into reads in any way, give the same messages, and those survive being encoded.
#![no_main]

use toolcell_protocol::{Frame, FrameError, FromInterpreter, encode};

const LIMIT: usize = 200;

/// Each frame's message encoded again, and whether the rest was refused.
fn decode(bytes: &[u8], read_size: usize) -> (Vec<Result<Vec<u8>, FrameError>>, bool) {
    let (mut inbox, mut messages) = (bytes::BytesMut::new(), Vec::new());
    for read in bytes.chunks(read_size) {
        inbox.extend(read);
        loop {
            match Frame::take(&mut inbox, LIMIT) {
                Ok(Some(frame)) => {
                    assert!(frame.size() <= LIMIT);
                    messages.push(frame.decode::<FromInterpreter>().map(|it| encode(&it)));
                }
                Ok(None) => break,
                Err(_) => return (messages, true),
            }
        }
    }
    (messages, false)
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (read_size, bytes) = input;
    let whole = decode(bytes, bytes.len().max(1));
    assert_eq!(decode(bytes, usize::from(read_size) + 1), whole);
    for frame in whole.0.into_iter().flatten() {
        assert_eq!(decode(&frame, frame.len()), (vec![Ok(frame)], false));
    }
});
