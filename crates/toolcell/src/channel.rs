//! The private socket to a guest process.
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use toolcell_protocol::{Answer, Frame, ToInterpreter, encode, encode_head};

use crate::cause::ChannelError;
use crate::reactor;

/// A text of fewer bytes is quicker to copy into its frame than to write apart.
const SHORT_TEXT: usize = 4096;

/// The part of a frame that is still to be written.
struct Outgoing {
    bytes: Bytes,
    descriptors: Vec<OwnedFd>,
    is_answer: bool,
}

/// The host's end of the socket. Every method that waits is safe to cancel, and goes on writing
/// queued frames while it reads.
pub struct Channel {
    socket: AsyncFd<UnixStream>,
    label: String,
    frame_limit: usize,
    inbox: BytesMut,
    outbox: VecDeque<Outgoing>,
    /// The last descriptor that the guest sent.
    pub descriptor: Option<OwnedFd>,
}

impl Channel {
    /// Makes a channel, and returns it with the guest's end of the socket.
    pub fn pair(label: &str, frame_limit: usize) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        let channel = Self {
            socket: reactor::watch(ours, Interest::READABLE | Interest::WRITABLE)?,
            label: label.to_owned(),
            frame_limit,
            inbox: BytesMut::new(),
            outbox: VecDeque::new(),
            descriptor: None,
        };
        Ok((channel, theirs.into()))
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn set_label(&mut self, label: &str) {
        label.clone_into(&mut self.label);
    }

    /// Queues a frame. It is written by the next `receive`, `poll_receive` or `write`.
    pub fn send(&mut self, message: &impl Serialize) {
        self.send_with(message, Vec::new());
    }

    pub fn send_with(&mut self, message: &impl Serialize, descriptors: Vec<OwnedFd>) {
        self.send_bytes(encode(message).into(), descriptors);
    }

    /// Queues a frame that is already encoded.
    pub fn send_bytes(&mut self, bytes: Bytes, descriptors: Vec<OwnedFd>) {
        self.outbox.push_back(Outgoing { bytes, descriptors, is_answer: false });
    }

    /// Queues an answer with this `text` in place of its own, which must be empty.
    pub fn send_answer(&mut self, answer: Answer, text: String) {
        let mut last = encode_head(&ToInterpreter::Answer(answer), text.len());
        if text.len() < SHORT_TEXT {
            last.extend(text.as_bytes());
        } else {
            self.send_bytes(std::mem::replace(&mut last, text.into()).into(), Vec::new());
        }
        let bytes = last.into();
        self.outbox.push_back(Outgoing { bytes, descriptors: Vec::new(), is_answer: true });
    }

    /// How many answers to tool calls are not yet fully written, so that the guest cannot have read
    /// them.
    pub fn unsent_answers(&self) -> usize {
        self.outbox.iter().filter(|frame| frame.is_answer).count()
    }

    pub async fn receive(&mut self) -> Result<Frame, ChannelError> {
        poll_fn(|cx| self.poll_receive(cx)).await
    }

    /// Whether the guest has closed its end. This polls the socket directly, because the async
    /// runtime may not have seen the event yet.
    pub fn has_hung_up(&self) -> bool {
        let mut state = [PollFd::new(&self.socket, PollFlags::empty())];
        rustix::event::poll(&mut state, Some(&Timespec::default())) == Ok(1)
    }

    pub fn poll_receive(&mut self, cx: &mut Context) -> Poll<Result<Frame, ChannelError>> {
        let written = self.poll_flush(cx);
        loop {
            if let Some(frame) = self.take()? {
                return Poll::Ready(Ok(frame));
            }
            match self.poll_read(cx) {
                Poll::Ready(Ok(0)) => return Poll::Ready(Err(ChannelError::Closed)),
                Poll::Ready(Ok(_)) => {}
                Poll::Ready(Err(error)) => return Poll::Ready(Err(self.failed("read", error))),
                Poll::Pending => return written.map(|()| Poll::Pending)?,
            }
        }
    }

    /// Waits until the queue is written.
    pub async fn flush(&mut self) -> Result<(), ChannelError> {
        poll_fn(|cx| {
            self.poll_flush(cx)?;
            if self.outbox.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Writes what it can, and wakes the task when it can write more.
    fn poll_flush(&mut self, cx: &mut Context) -> Result<(), ChannelError> {
        loop {
            match self.write() {
                Ok(()) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Err(self.failed("write", error));
                }
                Err(_) => match self.socket.poll_write_ready(cx) {
                    Poll::Ready(Ok(mut ready)) => ready.clear_ready(),
                    Poll::Ready(Err(error)) => return Err(self.failed("write", error)),
                    Poll::Pending => return Ok(()),
                },
            }
        }
    }

    fn failed(&self, operation: &str, error: io::Error) -> ChannelError {
        tracing::warn!(runner = self.label, %error, "a {operation} on the python runtime's channel failed");
        ChannelError::Closed
    }

    /// Writes the queue without waiting.
    pub fn write(&mut self) -> io::Result<()> {
        while let Some(Outgoing { descriptors, .. }) = self.outbox.front() {
            let rest = self.outbox.iter().skip(1).take_while(|frame| frame.descriptors.is_empty());
            let batch = self.outbox.iter().take(1).chain(rest).take(256);
            let slices: Vec<_> = batch.map(|frame| IoSlice::new(&frame.bytes)).collect();
            let rights: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !rights.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&rights));
            }
            // NOSIGNAL is needed because the host may not ignore SIGPIPE, which would then kill it.
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let mut sent = rustix::net::sendmsg(&self.socket, &slices, &mut control, flags)?;
            while let Some(Outgoing { bytes, descriptors, .. }) =
                self.outbox.front_mut().filter(|_| sent > 0)
            {
                descriptors.clear();
                let part = sent.min(bytes.len());
                bytes.advance(part);
                sent -= part;
                if bytes.is_empty() {
                    self.outbox.pop_front();
                }
            }
        }
        Ok(())
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.socket.poll_read_ready(cx))?;
            let had = self.inbox.len();
            let room = had.clamp(4096, 1 << 18);
            self.inbox.resize(had + room, 0);
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let buffer = &mut [IoSliceMut::new(&mut self.inbox[had..])];
            let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
            let read = rustix::net::recvmsg(&self.socket, buffer, &mut control, flags);
            let read = read.map(|message| message.bytes);
            self.inbox.truncate(had + read.unwrap_or(0));
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = message {
                    self.descriptor = rights.last();
                }
            }
            match read {
                Err(rustix::io::Errno::AGAIN) => ready.clear_ready(),
                read => return Poll::Ready(Ok(read?)),
            }
        }
    }

    /// The next frame, if all of it has been read already.
    pub fn take(&mut self) -> Result<Option<Frame>, ChannelError> {
        Ok(Frame::take(&mut self.inbox, self.frame_limit)?)
    }
}
