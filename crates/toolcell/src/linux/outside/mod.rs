//! The state of a session that a fork does not copy: what its descriptors lead to, its shared memory
//! and its children. This module records it when the copy is made, and says what the copy must do.

pub(super) mod descriptor;
mod files;
mod streams;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use toolcell_protocol::Leftovers;
use toolcell_protocol::copy::{Paused, ToCopy};
use toolcell_protocol::mappings::{self, Mapping};

use super::{Pid, procfs};
use descriptor::{Descriptor, Info};
pub use files::{COMPANION_SUFFIXES, Findings};
use files::{OpenFile, Usage};
use streams::Streams;

/// The most bytes of deleted files whose mappings are saved. Such a file can be far larger than the
/// session's memory.
const MOST_SAVED_OF_FILES: usize = 256 << 20;

/// The most bytes of `fdinfo` that are read of a session. Each duplicate of a descriptor repeats its
/// locks or its epoll entries, so a script could make them very many.
const MOST_INFO: usize = 8 << 20;

/// A descriptor that cannot be put back.
pub struct Closed {
    pub number: RawFd,
    /// A file's path, or else what it was, such as `socket (descriptor 5)`.
    pub name: PathBuf,
}

pub struct Child {
    pub pid: Pid,
    pub name: String,
    /// Its wait status, if it had already ended.
    pub status: Option<i32>,
}

#[derive(Default)]
pub struct Outside {
    /// What the copy must do at once, while the original's threads are still parked.
    pub first_steps: Vec<ToCopy>,
    /// What it must do once the original is dead.
    pub last_steps: Vec<ToCopy>,
    pub closed: Vec<Closed>,
    pub children: Vec<Child>,
    /// The files that are mapped for writing, and whose contents are not put back.
    pub mapped: Vec<PathBuf>,
    files: Vec<OpenFile>,
}

impl Outside {
    pub async fn record(original: Pid, copy: Paused, leftovers: &Leftovers) -> io::Result<Self> {
        let has_children = leftovers.has_children || copy.gate.is_some();
        let leftovers = Leftovers { has_children, ..leftovers.clone() };
        let inspect = move || Self::inspect(original, copy, &leftovers);
        let mut outside = if !copy.has_descriptors && !has_children {
            inspect()?
        } else {
            tokio::task::spawn_blocking(inspect).await??
        };
        for file in &mut outside.files {
            file.settle().await;
        }
        Ok(outside)
    }

    fn inspect(original: Pid, paused: Paused, leftovers: &Leftovers) -> io::Result<Self> {
        let (mut outside, copy) = (Self::default(), paused.pid);
        let mapped_bytes = outside.record_memory(copy)?;
        let mut numbers =
            if paused.has_descriptors { descriptor::numbers(copy)? } else { Vec::new() };
        numbers.retain(|number| Some(*number) != paused.gate);
        let descriptors = numbers.into_iter().map(|number| Descriptor::of(copy, number));
        let mut descriptors = descriptors.collect::<io::Result<Vec<_>>>()?;
        // The type is checked because a script may have closed a socket of the guest's event loop, and
        // opened a file under the same number.
        descriptors.retain(|it| {
            !(it.metadata.file_type().is_socket()
                && leftovers.loop_descriptors.contains(&it.number))
        });
        let usage = |it: &Descriptor| {
            if it.metadata.is_dir() || leftovers.appended_files.contains(&it.number) {
                Usage::Stateless
            } else if mapped_bytes.get(&it.metadata.ino()) >= Some(&it.metadata.size()) {
                Usage::Mapped
            } else {
                Usage::Other
            }
        };
        outside.record_descriptors(original, descriptors, usage)?;
        if leftovers.has_children {
            let child = |pid| {
                let stat = procfs::stat(pid)?;
                Some(Child { pid, name: stat.name, status: stat.wait_status })
            };
            outside.children = procfs::children(original).into_iter().filter_map(child).collect();
        }
        // A dying original shows neither its locks nor its children.
        let needs_original = paused.has_descriptors || leftovers.has_children;
        if needs_original && procfs::stat(original).is_none_or(|stat| stat.exiting) {
            return Err(io::Error::other("the interpreter died meanwhile"));
        }
        Ok(outside)
    }

    /// Returns how many bytes of each file, by its inode, are put back or are named as not.
    fn record_memory(&mut self, copy: Pid) -> io::Result<HashMap<u64, u64>> {
        let (maps, mut room) = (procfs::maps_if_shared(copy)?, MOST_SAVED_OF_FILES);
        // SQLite keeps its `-shm` file right by itself.
        let is_shared = |it: &Mapping| it.is_writable && it.is_shared && !it.name.ends_with("-shm");
        let mut covered = HashMap::new();
        for Mapping { range, name, inode, .. } in mappings::parse(&maps).filter(is_shared) {
            let (start, length) = (range.start, range.len());
            if name.starts_with("/dev/zero") || name.starts_with("[anon_shmem:") {
                self.first_steps.push(ToCopy::SaveMemory { start, length, is_anonymous: true });
            } else if name.ends_with(" (deleted)") && length <= room {
                self.first_steps.push(ToCopy::SaveMemory { start, length, is_anonymous: false });
                room -= length;
                covered.entry(inode).or_insert(length as u64);
            } else if name.starts_with('/') {
                self.mapped.push(name.into());
                covered.insert(inode, u64::MAX);
            }
        }
        Ok(covered)
    }

    fn record_descriptors(
        &mut self,
        original: Pid,
        descriptors: Vec<Descriptor>,
        usage: impl Fn(&Descriptor) -> Usage,
    ) -> io::Result<()> {
        let (mut streams, mut eventfds) = (Streams::default(), HashMap::new());
        let (mut room, mut counts) = (MOST_INFO, HashMap::new());
        descriptors.iter().for_each(|it| *counts.entry(it.metadata.ino()).or_insert(0) += 1);
        for it in descriptors {
            let (number, kind, inode) = (it.number, it.metadata.file_type(), it.metadata.ino());
            let info = Info::of(original, number)?;
            let too_many = || io::Error::other("the session has too many descriptors or locks");
            room = room.checked_sub(info.size()).ok_or_else(too_many)?;
            match it.path.to_str().unwrap_or("/").trim_start_matches("anon_inode:") {
                _ if it.is_stateless(&info) => {}
                "[pidfd]" | "[signalfd]" => {}
                "[eventpoll]" => self.last_steps.extend(info.watches(number)),
                "[eventfd]" => {
                    let id = info.number("eventfd-id", 10).ok_or(number);
                    let count = info.number("eventfd-count", 16).unwrap_or(0);
                    let is_semaphore = info.number("eventfd-semaphore", 10) == Some(1);
                    self.first_steps.push(match *eventfds.entry(id).or_insert(number) {
                        from if from != number => ToCopy::Duplicate { from, to: number },
                        _ => ToCopy::RenewEventFd { descriptor: number, count, is_semaphore },
                    });
                }
                name if name.starts_with("pipe:") => streams.add_pipe(
                    inode,
                    number,
                    info.flags() & libc::O_ACCMODE == libc::O_WRONLY,
                ),
                name if name.starts_with("socket:") => streams.add_socket(inode, number),
                name if !name.starts_with('/') => {
                    self.close(number, format!("{name} (descriptor {number})"))
                }
                _ if kind.is_file() || kind.is_dir() => {
                    let usage = usage(&it);
                    let file = OpenFile::new(it, &info, usage);
                    let closes = file.is_better_closed(kind.is_dir() || counts[&inode] > 1);
                    self.first_steps.extend(closes.then_some(ToCopy::Close(number)));
                    self.files.push(file);
                }
                _ => self.close(number, it.path),
            }
        }
        for (number, name) in streams.plan(original, &mut self.first_steps) {
            self.close(number, name);
        }
        Ok(())
    }

    fn close(&mut self, number: RawFd, name: impl Into<PathBuf>) {
        self.first_steps.push(ToCopy::Close(number));
        self.closed.push(Closed { number, name: name.into() });
    }

    /// Whether the copy shares nothing with the original, and so may take over before that is dead.
    pub fn is_empty(&self) -> bool {
        self.first_steps.is_empty()
            && self.last_steps.is_empty()
            && self.children.is_empty()
            && self.mapped.is_empty()
            && self.files.is_empty()
    }

    /// A child's status is there only until the original reaps it, or dies.
    pub fn update_children(&mut self, original: Pid) {
        for child in self.children.iter_mut().filter(|child| child.status.is_none()) {
            let stat = procfs::stat(child.pid).filter(|stat| stat.parent == original);
            child.status = stat.and_then(|stat| stat.wait_status);
        }
    }

    pub fn changed_databases(&self, copy: Pid) -> Vec<(RawFd, OsString)> {
        let changed = self.files.iter().filter(|file| file.is_changed_database(copy));
        changed.map(|file| (file.number, file.path.clone().into())).collect()
    }

    /// What puts back the files that are still open.
    pub fn file_repairs(&self) -> impl Iterator<Item = ToCopy> {
        self.files.iter().flat_map(OpenFile::repairs)
    }

    /// Gives up the files that have been used, and returns the steps that close them. Without
    /// `findings`, all count as used.
    pub fn close_used_files(&mut self, copy: Pid, findings: Option<&Findings>) -> Vec<ToCopy> {
        let used = findings.map(|findings| files::used(&self.files, copy, findings));
        let is_used =
            |file: &mut OpenFile| used.as_ref().is_none_or(|it| it.contains(&file.number));
        let close = |OpenFile { number, path, .. }| {
            self.closed.push(Closed { number, name: path });
            ToCopy::Close(number)
        };
        self.files.extract_if(.., is_used).map(close).collect()
    }
}
