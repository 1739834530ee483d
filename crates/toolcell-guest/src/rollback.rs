//! Forks the rollback copy, which stays paused until the host lets it take over.
//!
//! The session's other threads are parked from before the fork until the takeover, so the code in
//! between must not allocate: see `linux/threads.rs`. Python's fork hooks stay out of it too, because
//! the copy continues this process, and `random` must not be seeded again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard};

use toolcell_protocol::copy::{FromCopy, Paused, ToCopy};
use toolcell_protocol::descriptors::CHANNEL;
use toolcell_protocol::{Pid, read_small, write_small};

use crate::linux::shared_memory::SavedMemory;
use crate::linux::threads::Parked;
use crate::linux::{self, descriptors, fork, process_tree, repairs, socket};

/// The wait status of each child that a takeover has taken away, until a script asks for it.
pub fn ended_children() -> MutexGuard<'static, BTreeMap<Pid, i32>> {
    static ENDED: Mutex<BTreeMap<Pid, i32>> = Mutex::new(BTreeMap::new());
    ENDED.lock().expect("a panic aborts")
}

pub enum Forked {
    /// This is the original, whether or not there is a copy now.
    Original { has_threads: bool },
    /// This is the copy, and it has taken over. It holds each thread's old and new id.
    TookOver(Vec<(Pid, Pid)>),
}

fn send(channel: BorrowedFd, message: FromCopy) -> io::Result<()> {
    write_small(&message, |frame| socket::send(channel, frame, None))
}

/// If it fails, the host sees `channel` close.
pub fn fork_copy(channel: OwnedFd, loop_sockets: &[RawFd]) -> Forked {
    let has_descriptors =
        descriptors::has_foreign(&[loop_sockets, &[channel.as_raw_fd()]].concat());
    let Ok(mut parked) = Parked::all() else {
        send(channel.as_fd(), FromCopy::ThreadsNotParked).ok();
        return Forked::Original { has_threads: true };
    };
    let has_threads = parked.has_threads();
    // The threads could use a file or shared memory before the copy has recorded its state, so they
    // stay parked until the copy closes this pipe.
    let Ok(gate) = has_threads.then(rustix::pipe::pipe).transpose() else {
        return Forked::Original { has_threads };
    };
    let (gate_reader, gate_writer) = gate.unzip();
    if let Ok(true) = fork::fork_sibling() {
        drop(gate_reader);
        if stay_paused(channel, gate_writer, has_descriptors || has_threads)
            .and_then(|()| parked.restart())
            .is_err()
        {
            linux::exit(1);
        }
        return Forked::TookOver(parked.release());
    }
    drop((channel, gate_writer));
    gate_reader.map(|gate| rustix::io::read(gate, &mut [0]));
    Forked::Original { has_threads }
}

/// Does what the host says, and returns when the copy is to take over.
fn stay_paused(
    channel: OwnedFd,
    mut gate: Option<OwnedFd>,
    has_descriptors: bool,
) -> io::Result<()> {
    process_tree::leave_process_group()?;
    descriptors::replace(CHANNEL, &channel)?;
    drop(channel);
    // SAFETY: it is open, and never dropped.
    let channel = ManuallyDrop::new(unsafe { File::from_raw_fd(CHANNEL) });
    let answer = |message| send(channel.as_fd(), message);
    let (pid, gate_number) = (crate::channel::claim(), gate.as_ref().map(AsRawFd::as_raw_fd));
    answer(FromCopy::Paused(Paused { pid, gate: gate_number, has_descriptors }))?;

    let mut memory = SavedMemory::default();
    loop {
        match read_small(&*channel)? {
            ToCopy::RenewPipe { reader, writer } => repairs::renew_pipe(reader, writer)?,
            ToCopy::RenewSocketPair(ends) => repairs::renew_socket_pair(ends)?,
            ToCopy::RenewEventFd { descriptor, count, is_semaphore } => {
                repairs::renew_eventfd(descriptor, count, is_semaphore)?
            }
            ToCopy::Duplicate { from, to } => repairs::duplicate(from, to)?,
            // SAFETY: the host has found the range in this process, which does not unmap it.
            ToCopy::SaveMemory { start, length, is_anonymous } => unsafe {
                memory.save(start, length, is_anonymous)?
            },
            ToCopy::Close(descriptor) => repairs::close(descriptor)?,
            ToCopy::Confirm => {
                gate.take();
                answer(FromCopy::Confirmed)?
            }
            ToCopy::Rewind { descriptor, flags, offset } => {
                repairs::rewind(descriptor, flags, offset)
                    .or_else(|_| answer(FromCopy::Failed(descriptor)))?
            }
            ToCopy::Lock(descriptor, lock) => {
                repairs::lock(descriptor, lock).or_else(|_| answer(FromCopy::Failed(descriptor)))?
            }
            ToCopy::CheckSqlite(descriptor) if repairs::is_sqlite(descriptor) => {
                answer(FromCopy::IsSqlite(descriptor))?
            }
            ToCopy::CheckSqlite(_) => {}
            ToCopy::Watch { epoll, descriptor, events, data } => {
                repairs::watch(epoll, descriptor, events, data)
            }
            ToCopy::Resume => {
                memory.put_back();
                return process_tree::become_subreaper();
            }
        }
    }
}
