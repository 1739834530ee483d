//! The script that an interpreter is running, and the messages that it may send.

use std::time::Instant;

use toolcell_protocol::{Done, FrameError, FromInterpreter, SMALL_FRAME_LIMIT};

use super::answer::Request;
use super::calls::Calls;
use super::options::WakeRequest;
use super::record::Record;
use crate::cause::ChannelError;
use crate::channel::Channel;
use crate::lifecycle::ExecId;

pub struct RunningScript {
    pub id: ExecId,
    pub record: Record,
    pub calls: Calls,
    pub sent: Instant,
    pub is_paused: bool,
    pub done: Option<Done>,
}

impl RunningScript {
    /// Acts on a message from the running script. Returns the `Done` message when that arrives.
    pub fn receive(
        &mut self,
        message: FromInterpreter,
        size: usize,
        channel: &mut Channel,
    ) -> Result<Option<Box<Done>>, ChannelError> {
        match message {
            FromInterpreter::Call { call, tool, arguments } => {
                self.calls.call(call, tool, arguments, size, channel)?
            }
            FromInterpreter::Image(data) => self.record.images.add(data)?,
            _ if size > SMALL_FRAME_LIMIT => return Err(FrameError::TooLong(size).into()),
            FromInterpreter::Search { call, query } => {
                self.calls.request(call, Request::Search(query.into()), size, channel)?
            }
            FromInterpreter::Wake { call, line, payload } => {
                let payload = serde_json::from_str(payload).map_err(|_| FrameError::Malformed)?;
                self.calls.request(
                    call,
                    Request::Wake(WakeRequest { line, payload }),
                    size,
                    channel,
                )?
            }
            FromInterpreter::Cancel(call) => self.calls.cancel(call, channel),
            FromInterpreter::Done(done) if done.script == self.id => return Ok(Some(done)),
            _ => return Err(ChannelError::OutOfTurn),
        }
        Ok(None)
    }
}
