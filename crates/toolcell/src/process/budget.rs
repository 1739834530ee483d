//! Tracks the memory of all runners together, and chooses which to stop when it passes the limit.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::linux::usage::available_memory;

/// A runner that grew this recently counts as growing.
const RECENT: Duration = Duration::from_secs(1);
/// The least increase, in bytes, that counts as growth. Smaller changes are noise.
const GROWTH: u64 = 256 << 10;
/// How much a runner may add while the total is only slightly over the limit. Any script copies pages
/// and may import a module, so without this a full runtime would even stop one that frees memory.
const ALLOWANCE: u64 = 8 << 20;
/// An idle session is stopped only when the total is over the limit by more than
/// `limit / IDLE_SLACK`, because it loses all its variables. Without the slack, a more exact
/// measurement could cost a session its variables just after a script had been stopped.
const IDLE_SLACK: u64 = 16;
/// Under a small limit, the slack must still have room for a few allowances.
const LEAST_SLACK: u64 = 4 * ALLOWANCE;
/// How often a running script is measured exactly when the total is near the limit. Writing to a
/// page that is shared with the copy takes memory, but does not change the resident size.
const EXACT_INTERVAL: Duration = Duration::from_millis(250);

pub type Key = u64;

pub struct Budget {
    pub limit: u64,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    accounts: HashMap<Key, Account>,
    /// The sum of `Account::counted` over all accounts. It is an underestimate until they are
    /// measured exactly.
    total: u64,
    /// The sum of all accounts' resident memory, which counts shared pages more than once.
    resident: u64,
    /// The memory of warm templates, which is part of both sums and is never chosen to be stopped.
    reserved: u64,
    last_key: Key,
}

/// One interpreter's memory, with its descendants and its copy.
#[derive(Default)]
struct Account {
    processes: usize,
    held: Usage,
    /// The baseline for growth: the usage when the script began or, for an idle interpreter, when
    /// the total was last within the limit.
    before: Usage,
    /// The baseline for `ALLOWANCE`: the resident memory when the total was last within the limit, or
    /// when a script was last rolled back.
    fitting: u64,
    measured_exactly: Option<Instant>,
    grew: Option<Instant>,
    /// The resident memory at the time `grew`, or the lowest value since. Growth is measured from
    /// here, so that many small steps add up.
    growth_baseline: u64,
    is_running: bool,
    must_stop: bool,
    /// The bytes that only the rollback copy holds, at the last exact measurement.
    copy_only: u64,
    must_drop_copy: bool,
    driver: Option<Waker>,
}

/// An account's memory, as its resident size and a correction. The resident size is quick to read,
/// but counts in full the pages that forks share, and leaves out the copy. The correction makes up
/// for both errors.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    resident: u64,
    correction: i64,
}

impl Usage {
    pub fn new(resident: u64, bytes: u64) -> Self {
        Self { resident, correction: bytes as i64 - resident as i64 }
    }

    fn bytes(self) -> u64 {
        self.resident.saturating_add_signed(self.correction)
    }
}

impl Account {
    fn growth(&self) -> u64 {
        let resident = self.held.resident.saturating_sub(self.before.resident);
        resident.max(self.held.bytes().saturating_sub(self.before.bytes())).min(self.held.bytes())
    }

    fn is_worth_stopping(&self, is_far_over: bool) -> bool {
        if !self.is_running {
            return is_far_over;
        }
        self.growth() >= GROWTH && (is_far_over || self.held.resident > self.fitting + ALLOWANCE)
    }

    /// Whether the memory went to duplicating the session's pages, and not to new ones. Such a script
    /// could never finish beside its copy, so the copy gives way.
    fn is_burdened_by_copy(&self) -> bool {
        self.copy_only > ALLOWANCE.max(self.held.resident.saturating_sub(self.before.resident))
            && !self.must_stop
    }

    /// A running script is rolled back, which frees only what it has added.
    fn freed_by_stop(&self) -> u64 {
        if self.is_running { self.growth() } else { self.held.bytes() }
    }

    /// The bytes that count towards the total. Memory that a pending stop will free is left out, so
    /// that no other runner is stopped for it.
    fn counted(&self) -> u64 {
        self.held.bytes() - if self.must_stop { self.freed_by_stop() } else { 0 }
    }

    fn hold(&mut self, held: Usage) {
        if held.resident >= self.growth_baseline + GROWTH {
            (self.grew, self.growth_baseline) = (Some(Instant::now()), held.resident);
        }
        self.growth_baseline = self.growth_baseline.min(held.resident);
        self.held = held;
    }
}

pub struct Reserved(Arc<Budget>, u64);

impl Drop for Reserved {
    fn drop(&mut self) {
        self.0.ledger.lock().add_reserved(-(self.1 as i64));
    }
}

impl Ledger {
    fn add_reserved(&mut self, bytes: i64) {
        for sum in [&mut self.reserved, &mut self.total, &mut self.resident] {
            *sum = sum.saturating_add_signed(bytes);
        }
    }

    /// Changes an account and keeps the totals in step. It does nothing if the account is closed.
    fn update<T>(&mut self, key: Key, change: impl FnOnce(&mut Account) -> T) -> Option<T> {
        let account = self.accounts.get_mut(&key)?;
        self.total -= account.counted();
        self.resident -= account.held.resident;
        let changed = change(account);
        self.total += account.counted();
        self.resident += account.held.resident;
        Some(changed)
    }

    /// Marks accounts to be stopped until the total is within the limit. Accounts that are growing
    /// now come first. Ties go to the one that has grown most, and then to the largest.
    fn choose(&mut self, limit: u64, now: Instant) {
        let rank = |(key, account): (&Key, &Account)| {
            let is_growing = account.grew.is_some_and(|grew| now - grew < RECENT);
            (is_growing, account.growth() / GROWTH, account.held.bytes(), *key)
        };
        let mut ranked = Vec::from_iter(self.accounts.iter().map(rank));
        ranked.sort();
        while let Some((.., key)) = ranked.pop().filter(|_| self.total > limit) {
            let is_far_over = self.total - limit > LEAST_SLACK.max(limit / IDLE_SLACK);
            self.update(key, |account| {
                if account.is_burdened_by_copy() {
                    account.held.correction -= std::mem::take(&mut account.copy_only) as i64;
                    account.must_drop_copy = true;
                } else if account.is_worth_stopping(is_far_over) {
                    account.must_stop = true;
                } else {
                    return;
                }
                account.driver.take().into_iter().for_each(Waker::wake);
            });
        }
    }
}

impl Budget {
    /// The default limit is 3/4 of the memory of the machine or container.
    pub fn new(limit: Option<u64>) -> Self {
        let limit = limit.unwrap_or_else(|| available_memory() / 4 * 3);
        Self { limit, ledger: Mutex::default() }
    }

    /// Opens an account. For a copy that takes over, `original` is the account of the interpreter
    /// that it replaces, and the new account starts with the usage from before the script.
    pub fn open(&self, original: Option<Key>) -> Key {
        let mut ledger = self.ledger.lock();
        let held = original.and_then(|key| ledger.accounts.get(&key)).map(|old| old.before);
        ledger.last_key += 1;
        let (held, key) = (held.unwrap_or_default(), ledger.last_key);
        ledger.accounts.insert(key, Account::default());
        ledger.update(key, |account| {
            (account.held, account.before, account.growth_baseline) = (held, held, held.resident);
            account.fitting = held.resident;
        });
        key
    }

    pub fn close(&self, key: Key) {
        let mut ledger = self.ledger.lock();
        ledger.update(key, |account| *account = Account::default());
        ledger.accounts.remove(&key);
    }

    /// Counts a warm template's memory for as long as the returned value is held.
    pub fn reserve(self: &Arc<Self>, bytes: u64) -> Reserved {
        self.ledger.lock().add_reserved(bytes as i64);
        Reserved(self.clone(), bytes)
    }

    pub fn reserved(&self) -> u64 {
        self.ledger.lock().reserved
    }

    pub fn count(&self) -> usize {
        self.ledger.lock().accounts.len()
    }

    pub fn script_began(&self, key: Key) {
        self.ledger.lock().update(key, |account| {
            (account.is_running, account.before) = (true, account.held);
        });
    }

    /// Marks the account as idle. Returns false instead if it was already chosen to be stopped,
    /// which still applies although the script has ended.
    pub fn script_ended(&self, key: Key) -> bool {
        let end = |account: &mut Account| {
            if !account.must_stop {
                // The old copy is about to be dropped, which frees the pages that only it held.
                account.held.correction = account.held.correction.min(0);
                (account.copy_only, account.must_drop_copy) = (0, false);
                (account.is_running, account.before) = (false, account.held);
            }
            !account.must_stop
        };
        self.ledger.lock().update(key, end).unwrap_or(true)
    }

    /// Whether the account was chosen to be stopped. `driver` is woken if it is chosen later.
    pub fn must_stop(&self, key: Key, driver: &Waker) -> bool {
        let ask = |account: &mut Account| {
            if !account.driver.as_ref().is_some_and(|known| known.will_wake(driver)) {
                account.driver = Some(driver.clone());
            }
            account.must_stop
        };
        self.ledger.lock().update(key, ask).unwrap_or(false)
    }

    pub fn take_order_to_drop_copy(&self, key: Key) -> bool {
        self.ledger.lock().update(key, |account| std::mem::take(&mut account.must_drop_copy))
            == Some(true)
    }

    /// Whether resident memory is over half of the limit. Below that, the total fits even if no
    /// copy shares a page with its interpreter.
    pub fn is_near_limit(&self) -> bool {
        self.ledger.lock().resident > self.limit / 2
    }

    /// Whether the account needs an exact measurement, because the total is near the limit and the
    /// account's last exact figure is missing or stale.
    pub fn wants_exact(&self, key: Key) -> bool {
        let is_stale = |account: &Account| {
            // A single process that is growing is not measured exactly. While scripts grow, the
            // host has little processor time, and needs that time to stop them.
            let is_growing = account.grew.is_some_and(|grew| grew.elapsed() < EXACT_INTERVAL);
            !(is_growing && account.processes == 1)
                && account
                    .measured_exactly
                    .is_none_or(|at| account.is_running && at.elapsed() > EXACT_INTERVAL)
        };
        self.is_near_limit() && self.ledger.lock().accounts.get(&key).is_some_and(is_stale)
    }

    /// Records a quick measurement of an interpreter and its descendants. The correction from the
    /// last exact measurement is kept while the number of processes is unchanged. Without one, the
    /// account counts as `least`, a lower bound on its memory.
    pub fn record(&self, key: Key, processes: usize, resident: u64, least: u64) {
        self.change(key, |account| {
            if account.processes != processes {
                (account.processes, account.measured_exactly) = (processes, None);
            }
            account.hold(match account.measured_exactly {
                Some(_) => Usage { resident, ..account.held },
                None => Usage::new(resident, least),
            });
        });
    }

    pub fn record_exact(&self, key: Key, held: Usage, copy_only: u64) {
        self.change(key, |account| {
            account.copy_only = copy_only;
            if !account.is_running {
                // A remeasurement is not growth.
                account.before.correction = held.correction;
            }
            account.hold(held);
            account.measured_exactly = Some(Instant::now());
        });
    }

    /// Changes an account and, if the total is then over the limit, chooses accounts to stop. It
    /// does not measure again first, because the other runners would go on growing meanwhile.
    fn change(&self, key: Key, change: impl FnOnce(&mut Account)) {
        let mut ledger = self.ledger.lock();
        ledger.update(key, change);
        if ledger.total > self.limit {
            ledger.choose(self.limit, Instant::now());
        } else if let Some(account) = ledger.accounts.get_mut(&key) {
            account.fitting = account.held.resident;
            if !account.is_running {
                account.before = account.held;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the keys of the accounts that are chosen to be stopped. Each account is given as
    /// `(is_running, MiB before, MiB now, seconds since it grew)`.
    fn chosen(limit: u64, accounts: &[(bool, u64, u64, u64)]) -> Vec<Key> {
        let (mut ledger, now) = (Ledger::default(), Instant::now() + Duration::from_secs(1000));
        for (key, &(is_running, before, held, since)) in (0..).zip(accounts) {
            let [before, held] = [before, held].map(|n| Usage { resident: n << 20, correction: 0 });
            let grew = Some(now - Duration::from_secs(since));
            let fitting = before.resident;
            let account = Account { is_running, before, fitting, held, grew, ..Account::default() };
            ledger.accounts.insert(key, account);
            ledger.total += held.bytes();
            ledger.resident += held.resident;
        }
        // A second call must not choose more accounts.
        (0..2).for_each(|_| ledger.choose(limit << 20, now));
        (0..accounts.len() as Key).filter(|key| ledger.accounts[key].must_stop).collect()
    }

    #[test]
    fn those_that_grow_give_way_first_and_no_more_than_must() {
        let (idle, holding) = ((false, 500, 500, 100), (true, 10, 300, 100));
        let [slow, quick, quicker] = [20, 60, 70].map(|held| (true, 10, held, 0));
        let all = [idle, holding, slow, quick, quicker];
        assert!(chosen(950, &all).is_empty());
        assert_eq!(chosen(900, &all), [4]);
        assert_eq!(chosen(850, &all), [3, 4]);
        assert_eq!(chosen(800, &all), [1, 2, 3, 4]);
        assert_eq!(chosen(450, &all), [0, 1, 2, 3, 4]);
        assert_eq!(chosen(550, &[idle, (false, 110, 110, 0)]), [1], "a thread grows");
        assert!(chosen(600, &[idle, (false, 110, 110, 9)]).is_empty());
        assert_eq!(chosen(600, &[idle, (false, 110, 110, 9), (true, 50, 50, 0)]), [0]);
        assert!(chosen(550, &[idle, (true, 50, 57, 0)]).is_empty(), "it is within the allowance");
        assert_eq!(chosen(550, &[idle, (true, 50, 59, 0)]), [1]);
    }
}
