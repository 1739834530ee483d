//! Tracks which of the template's descendants are interpreters or copies, and kills the strays.
//!
//! Interpreters and copies are the template's children. The template and each interpreter are
//! subreapers, so whatever a script starts stays below its interpreter, and is reparented to the
//! template when the interpreter dies. A child of the template that the host has not adopted as a
//! `Member` is therefore a stray, which a sweep kills.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rustix::process::{
    PidfdFlags, Resource, Rlimit, Signal, pidfd_open, pidfd_send_signal, prlimit,
};
use tokio::sync::oneshot;

use super::Pid;
use super::descriptors::despite_shortage;
use super::procfs::{self, Stat};
use crate::cause::Death;

/// Opens a pidfd, and only then reads the process's state. In this order, the state cannot belong
/// to an earlier process with the same id.
fn open(pid: Pid) -> io::Result<Option<(OwnedFd, Stat)>> {
    let id = i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw);
    let pidfd = id.map(|id| pidfd_open(id, PidfdFlags::empty())).transpose()?;
    Ok(pidfd.zip(procfs::stat(pid)))
}

/// Kills the process if `is_ours` accepts its state, and returns whether the signal was sent.
fn kill_if(pid: Pid, is_ours: impl Fn(&Stat) -> bool + Sync) -> bool {
    let kill = || match open(pid)? {
        Some((pidfd, stat)) if is_ours(&stat) => Ok(pidfd_send_signal(pidfd, Signal::KILL).is_ok()),
        _ => Ok(false),
    };
    despite_shortage(kill).unwrap_or(false)
}

/// Kills `root`, a child of `parent`, and its descendants. Each process is killed before its
/// children are listed, so that it cannot fork another afterwards.
fn kill_tree(root: Pid, parent: Pid) {
    let mut parents = HashSet::from([parent]);
    let mut left = vec![root];
    while let Some(pid) = left.pop() {
        if kill_if(pid, |stat| parents.contains(&stat.parent)) {
            parents.insert(pid);
            left.extend(procfs::children(pid));
        }
    }
}

/// Whether the kernel lists this process's children.
pub fn can_list_children(pid: Pid) -> bool {
    procfs::children_of_thread(pid, pid).is_ok()
}

/// Opens a pidfd of the host. The template watches it to learn of the host's death.
pub fn own_pidfd() -> io::Result<OwnedFd> {
    Ok(pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?)
}

pub struct ProcessTree {
    pub template: Pid,
    session: Pid,
    /// A random value that is set as the template's `RLIMIT_LOCKS`. Linux ignores that limit and
    /// every descendant inherits it, so the value identifies orphans after the template's death.
    mark: u64,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// Where to report the exit of each interpreter and copy.
    exits: HashMap<Pid, oneshot::Sender<ExitStatus>>,
    /// The members that are paused copies, and so have no descendants.
    paused: HashSet<Pid>,
    /// The Unix sessions in which a copy is being forked. Such a copy is not yet a member, but must
    /// not be killed as a stray.
    copying: HashSet<Pid>,
    ended: bool,
}

impl ProcessTree {
    /// Returns `None` unless `template` is the process that the host `spawned` or, behind a shim
    /// that does not `exec`, one of its descendants. The kernel must also list its children.
    pub fn new(spawned: Pid, template: Pid) -> Option<Self> {
        procfs::tree(spawned).find(|found| *found == template && can_list_children(template))?;
        let mark = RandomState::new().hash_one(template) >> 2 | 1 << 62;
        let limit = Rlimit { current: Some(mark), maximum: Some(mark) };
        // Where the host's own limit is lower, no process gets the mark.
        prlimit(Some(rustix::process::Pid::from_raw(template as i32)?), Resource::Locks, limit)
            .ok();
        Some(Self {
            template,
            session: procfs::stat(template)?.session,
            mark,
            members: Mutex::default(),
        })
    }

    /// Kills the descendants of a template that has died. They have been reparented to init, so
    /// only the mark that they inherited identifies them.
    pub fn end_orphans(&self) {
        let mark = format!(" {} ", self.mark);
        let is_marked =
            |pid| procfs::read(pid, "limits").is_ok_and(|limits| limits.contains(&mark));
        // The mark is checked again once the pidfd is open, in case the id was reused meanwhile.
        let kill_marked =
            |pid| is_marked(pid) && kill_if(pid, |stat| !stat.exiting && is_marked(pid));
        for _ in 0..500 {
            if procfs::all()
                .is_ok_and(|all| all.into_iter().filter(|pid| kill_marked(*pid)).count() == 0)
            {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Adopts a new fork of the template. The fork starts its own Unix session only afterwards;
    /// until then, sweeps spare it because it is in the template's session.
    pub fn adopt_interpreter(self: &Arc<Self>, pid: Pid) -> Option<Member> {
        self.adopt(pid, self.session)
    }

    /// Keeps sweeps from killing the template's new children in this Unix session, until the
    /// returned guard is dropped.
    pub fn expect_copy(self: &Arc<Self>, session: Pid) -> ExpectedCopy {
        self.members.lock().copying.insert(session);
        ExpectedCopy { tree: self.clone(), session }
    }

    /// Makes the process a member. Its id comes from the guest, which is not trusted, so the kernel
    /// must confirm its parent and its Unix session.
    fn adopt(self: &Arc<Self>, pid: Pid, session: Pid) -> Option<Member> {
        // The lock is taken first, so that the process's exit cannot be reported between the check
        // and its becoming a member.
        let mut members = self.members.lock();
        let (pidfd, stat) = open(pid).ok()??;
        if (stat.parent, stat.session) != (self.template, session)
            || members.ended
            || members.exits.contains_key(&pid)
        {
            return None;
        }
        let (sender, exit) = oneshot::channel();
        members.exits.insert(pid, sender);
        Some(Member { pid, pidfd, exit, death: None, tree: self.clone() })
    }

    /// Records the exit of a child of the template, and returns whether it may have left strays. A
    /// paused copy cannot have. That saves a sweep, which looks at every child of the template,
    /// when the old copy exits after each script.
    pub fn exited(&self, pid: Pid, status: ExitStatus) -> bool {
        let mut members = self.members.lock();
        if let Some(member) = members.exits.remove(&pid) {
            member.send(status).ok();
        }
        !members.paused.remove(&pid)
    }

    /// Tells every member that the template is gone.
    pub fn end(&self) {
        *self.members.lock() = Members { ended: true, ..Members::default() };
    }

    pub fn has_ended(&self) -> bool {
        self.members.lock().ended
    }

    /// Kills the strays and their descendants. Returns whether there were any, or `None` if that
    /// could not be found out.
    pub fn sweep(&self) -> Option<bool> {
        if self.has_ended() {
            return Some(false);
        }
        let mut strays = procfs::children_of_thread(self.template, self.template).ok()?;
        let members = self.members.lock();
        let mut unknown = false;
        strays.retain(|pid| {
            if members.exits.contains_key(pid) {
                return false;
            }
            let session = procfs::stat(*pid).map(|stat| stat.session);
            unknown |= session.is_none();
            session.is_some_and(|session| {
                session != self.session && !members.copying.contains(&session)
            })
        });
        drop(members);
        strays.iter().for_each(|&stray| kill_tree(stray, self.template));
        (!unknown).then_some(!strays.is_empty())
    }
}

pub struct ExpectedCopy {
    tree: Arc<ProcessTree>,
    session: Pid,
}

impl ExpectedCopy {
    pub fn adopt(self, pid: Pid) -> Option<Member> {
        let copy = self.tree.adopt(pid, self.session)?;
        copy.set_paused(true);
        Some(copy)
    }
}

impl Drop for ExpectedCopy {
    fn drop(&mut self) {
        self.tree.members.lock().copying.remove(&self.session);
    }
}

/// The process of an interpreter or a copy. Dropping the member kills the process, and the sweep
/// that follows its exit kills its descendants.
pub struct Member {
    pub pid: Pid,
    pidfd: OwnedFd,
    exit: oneshot::Receiver<ExitStatus>,
    death: Option<Death>,
    tree: Arc<ProcessTree>,
}

impl Member {
    pub fn set_paused(&self, is_paused: bool) {
        let mut members = self.tree.members.lock();
        match is_paused && members.exits.contains_key(&self.pid) {
            true => members.paused.insert(self.pid),
            false => members.paused.remove(&self.pid),
        };
    }

    /// Sends the signal that the guest turns into the time limit's interrupt.
    pub fn interrupt(&self) {
        self.signal(Signal::XCPU);
    }

    /// Returns false if the process has been reaped.
    fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.pidfd, signal).is_ok()
    }

    /// Kills the process and, without waiting for a sweep, its descendants.
    pub fn kill(&self) {
        // The process is stopped first, so that it stays its children's parent while they are
        // listed. Its death would reparent them to the template, or to init if the template has
        // died too.
        if self.signal(Signal::STOP) {
            procfs::children(self.pid).into_iter().for_each(|child| kill_tree(child, self.pid));
            self.signal(Signal::KILL);
        }
    }

    pub fn is_dying(&self) -> bool {
        procfs::stat(self.pid).is_none_or(|stat| stat.exiting)
    }

    /// Waits until the process and its descendants are dead. Strays cannot be told apart by runner,
    /// so the wait gives up after about a second if another runner keeps making them. While `/proc`
    /// cannot be read it goes on, and the caller's start timeout bounds it.
    pub async fn ended(&mut self) {
        std::future::poll_fn(|cx| self.poll_death(cx)).await;
        let mut rounds = 0;
        while rounds < 1000 {
            match self.tree.sweep() {
                Some(false) => return,
                Some(true) => rounds += 1,
                None => {}
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub fn poll_death(&mut self, cx: &mut Context) -> Poll<Death> {
        let death = match self.death.take() {
            Some(death) => death,
            None => ready!(self.exit.poll_unpin(cx)).map_or(Death::TemplateDied, Death::Exited),
        };
        Poll::Ready(self.death.insert(death).clone())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.tree.has_ended() {
            self.kill();
        }
        self.signal(Signal::KILL);
    }
}
