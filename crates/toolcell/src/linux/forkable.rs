//! Checks that a template has nothing that its forks would lose, or share with each other.

use std::time::{Duration, Instant};

use toolcell_protocol::mappings;

use super::outside::descriptor::{self, Descriptor, Info};
use super::{Pid, procfs};
use crate::cause::Obstacle;

/// The threads beside the main one. jemalloc's fork handlers make it safe to fork without its own.
fn other_threads(pid: Pid) -> Vec<procfs::Stat> {
    let others = procfs::threads(pid).into_iter().filter(|thread| *thread != pid);
    others.filter_map(procfs::stat).filter(|stat| stat.name != "jemalloc_bg_thd").collect()
}

/// Gives exiting threads time to end first. A thread stays in `/proc` for a moment after it is joined.
pub async fn check(pid: Pid) -> Result<(), Obstacle> {
    let began = Instant::now();
    loop {
        let threads = other_threads(pid);
        let patience = if threads.iter().all(|thread| thread.asleep) { 25 } else { 500 };
        if threads.is_empty() || began.elapsed() > Duration::from_millis(patience) {
            return check_now(pid);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub fn check_now(pid: Pid) -> Result<(), Obstacle> {
    if let Some(thread) = other_threads(pid).pop() {
        return Err(Obstacle::Thread(thread.name));
    }
    if let Some(&child) = procfs::children_of_thread(pid, pid)?.first() {
        return Err(Obstacle::Child(procfs::stat(child).map(|stat| stat.name).unwrap_or_default()));
    }
    let maps = procfs::maps_if_shared(pid)?;
    if let Some(shared) = mappings::parse(&maps).find(|it| it.is_writable && it.is_shared) {
        return Err(Obstacle::SharedMemory(shared.name.into()));
    }
    for number in descriptor::numbers(pid)? {
        let open = Descriptor::of(pid, number)?;
        if !open.is_stateless(&Info::of(pid, number)?) {
            return Err(Obstacle::OpenFile(open.path));
        }
    }
    Ok(())
}
