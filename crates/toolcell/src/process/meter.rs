//! Checks one runner's memory and processes against its limits.

use std::io;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::budget::{Budget, Key, Usage};
use crate::cause::Limit;
use crate::linux::Pid;
use crate::linux::usage::{self, processor_time};
use crate::settings::Settings;

const THREADS_PER_PROCESS: usize = 16;

#[derive(Clone, Copy)]
pub struct Pids {
    pub interpreter: Pid,
    pub copy: Option<Pid>,
    pub template: Pid,
    /// The memory of the template's warm imports, which the session may never use.
    pub warm_bytes: u64,
}

/// Measures one interpreter, with its descendants and its copy.
pub struct Meter {
    settings: Arc<Settings>,
    budget: Arc<Budget>,
    key: Key,
    /// The interpreter and its processor time at the last sample, if it had no descendant.
    childless: Mutex<Option<(Pid, Duration)>>,
    /// The template's memory, which the interpreter may still share.
    inherited: OnceLock<u64>,
}

fn unmeasured(error: io::Error) -> Limit {
    Limit::Unmeasurable(error.into())
}

impl Meter {
    pub fn new(settings: Arc<Settings>, budget: Arc<Budget>) -> Self {
        Self::with(budget.open(None), settings, budget)
    }

    /// Returns the meter for the copy that takes over. The old meter's account is closed now,
    /// because a sample in progress may keep the old meter alive.
    pub fn hand_over(&self) -> Self {
        let key = self.budget.open(Some(self.key));
        self.budget.close(self.key);
        Self::with(key, self.settings.clone(), self.budget.clone())
    }

    fn with(key: Key, settings: Arc<Settings>, budget: Arc<Budget>) -> Self {
        Self { key, settings, budget, childless: Mutex::default(), inherited: OnceLock::new() }
    }

    pub fn script_began(&self) {
        self.budget.script_began(self.key);
    }

    pub fn script_ended(&self) -> Result<(), Limit> {
        if self.budget.script_ended(self.key) { Ok(()) } else { Err(self.over_total()) }
    }

    /// Checks an interpreter's own memory, which is quick.
    pub fn check_interpreter(&self, pids: Pids, has_children: bool) -> Result<(), Limit> {
        let resident = usage::anonymous_memory(pids.interpreter).map_err(unmeasured)?;
        self.check_memory(resident, pids)?;
        if !has_children {
            self.record(pids, &[resident]);
        }
        Ok(())
    }

    /// Fails once this runner is chosen to be stopped because all runners together hold too much.
    pub fn check_total(&self, driver: &Waker) -> Result<(), Limit> {
        if self.budget.must_stop(self.key, driver) { Err(self.over_total()) } else { Ok(()) }
    }

    /// Whether the rollback copy must now give way to the runners' total limit.
    pub fn take_order_to_drop_copy(&self) -> bool {
        self.budget.take_order_to_drop_copy(self.key)
    }

    /// Whether a sample can be skipped: the interpreter had no descendants at the last sample and
    /// has not run since, so it cannot have grown, and no exact measurement is due.
    pub fn is_dormant(&self, pid: Pid) -> bool {
        let childless = *self.childless.lock();
        childless.is_some()
            && childless == processor_time(pid).map(|time| (pid, time))
            && !self.budget.wants_exact(self.key)
    }

    pub fn is_near_total(&self) -> bool {
        self.budget.is_near_limit()
    }

    /// How many runners the runtime has.
    pub fn count(&self) -> usize {
        self.budget.count()
    }

    /// Checks the interpreter and its descendants against the limits. This blocks, for a time that
    /// grows with their number and their memory.
    pub fn sample(&self, pids: Pids) -> Result<(), Limit> {
        let pid = pids.interpreter;
        let processes = self.settings.process_limit;
        let threads = processes.saturating_mul(THREADS_PER_PROCESS);
        let time = processor_time(pid);
        let census = usage::census(pid, threads.saturating_add(1));
        let tree = census.pids;
        *self.childless.lock() = time.filter(|_| tree.len() == 1).map(|time| (pid, time));
        if census.processes > processes {
            return Err(Limit::Processes);
        }
        if census.threads > threads {
            return Err(Limit::Threads(threads));
        }

        let measure = |pids: &[Pid], how: fn(Pid) -> io::Result<u64>| {
            pids.iter().copied().map(how).collect::<io::Result<Vec<_>>>().map_err(unmeasured)
        };
        let each = measure(&tree, usage::anonymous_memory)?;
        self.check_memory(each[0], pids)?;
        let resident = self.record(pids, &each);
        // Forks share most pages, so the sum of resident sizes is too high. Near a limit, the
        // slower proportional size is measured.
        if resident > self.settings.memory_limit || self.budget.wants_exact(self.key) {
            let own =
                measure(&tree, |pid| Ok(usage::exact_memory(pid)?.proportional))?.iter().sum();
            let copy = pids.copy.map(usage::exact_memory).transpose().map_err(unmeasured)?;
            let copy = copy.unwrap_or_default();
            // The resident size is read again, as it may have grown during the slow measurement.
            let later: u64 = measure(&tree, usage::anonymous_memory)?.iter().sum();
            let held = Usage::new(resident.max(later), own + copy.proportional);
            self.budget.record_exact(self.key, held, copy.unshared);
            self.check_memory(own, pids)?;
        }
        Ok(())
    }

    /// Records the resident memory of `each` process in the budget, and returns the sum.
    fn record(&self, pids: Pids, each: &[u64]) -> u64 {
        let template = || usage::anonymous_memory(pids.template).unwrap_or(0);
        let inherited = *self.inherited.get_or_init(template);
        let least = each.iter().max().map_or(0, |largest| largest.saturating_sub(inherited));
        let resident = each.iter().sum();
        self.budget.record(self.key, each.len(), resident, least);
        resident
    }

    fn check_memory(&self, held: u64, pids: Pids) -> Result<(), Limit> {
        if held.saturating_sub(pids.warm_bytes) > self.settings.memory_limit {
            Err(Limit::Memory)
        } else {
            Ok(())
        }
    }

    fn over_total(&self) -> Limit {
        Limit::TotalMemory(self.budget.limit)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.budget.close(self.key);
    }
}
