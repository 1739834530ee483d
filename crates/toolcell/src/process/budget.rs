//! The memory of all runners together, and which of them must give way when it passes the limit.

use std::collections::HashMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::linux::usage::available_memory;

/// A runner that grew this recently counts as growing.
const RECENT: Duration = Duration::from_secs(1);
/// Smaller changes are noise.
const GROWTH: u64 = 256 << 10;
/// An idle session loses all its variables, so it gives way only past the limit and this part of it.
/// Otherwise a mere correction of its figure could cost them, just after a script had been stopped.
const IDLE_SLACK: u64 = 16;
/// A script that writes to pages that it shares with its copy takes memory and shows no growth. So
/// near the limit, a running script is measured exactly this often.
const EXACT_INTERVAL: Duration = Duration::from_millis(250);

pub type Key = u64;

pub struct Budget {
    pub limit: u64,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    accounts: HashMap<Key, Account>,
    /// What all accounts count for. Until they are measured exactly, it is on the low side.
    total: u64,
    /// Their resident memory, which is on the high side.
    resident: u64,
    last_key: Key,
}

/// One interpreter's memory, with its descendants and its copy.
#[derive(Default)]
struct Account {
    processes: usize,
    held: Usage,
    /// What it held when its script began or, if idle, when all were last within the limit.
    before: Usage,
    measured_exactly: Option<Instant>,
    grew: Option<Instant>,
    /// Its resident memory then, or the least since, so that many small steps add up.
    grew_to: u64,
    is_running: bool,
    must_give_way: bool,
    driver: Option<Waker>,
}

/// Resident memory is quick to read. It counts pages that forks share in full, and leaves the copy
/// out. The correction is for both.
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

    /// A running script is rolled back, which frees only what it has added.
    fn freed_by_stop(&self) -> u64 {
        if self.is_running { self.growth() } else { self.held.bytes() }
    }

    /// What is about to be freed does not count, so that no other runner is stopped for it.
    fn counted(&self) -> u64 {
        self.held.bytes() - if self.must_give_way { self.freed_by_stop() } else { 0 }
    }

    fn hold(&mut self, held: Usage) {
        if held.resident >= self.grew_to + GROWTH {
            (self.grew, self.grew_to) = (Some(Instant::now()), held.resident);
        }
        self.grew_to = self.grew_to.min(held.resident);
        self.held = held;
    }
}

impl Ledger {
    /// Does nothing for an account that has been closed.
    fn update<T>(&mut self, key: Key, change: impl FnOnce(&mut Account) -> T) -> Option<T> {
        let account = self.accounts.get_mut(&key)?;
        self.total -= account.counted();
        self.resident -= account.held.resident;
        let changed = change(account);
        self.total += account.counted();
        self.resident += account.held.resident;
        Some(changed)
    }

    /// Those that are growing come first, then those that have grown, and the largest idle one last.
    fn choose(&mut self, limit: u64, now: Instant) {
        let rank = |(key, account): (&Key, &Account)| {
            let is_growing = account.grew.is_some_and(|grew| now - grew < RECENT);
            (is_growing, account.growth() / GROWTH, account.held.bytes(), *key)
        };
        let mut ranked = Vec::from_iter(self.accounts.iter().map(rank));
        ranked.sort();
        while let Some((.., key)) = ranked.pop().filter(|_| self.total > limit) {
            let is_far_over = self.total - limit > limit / IDLE_SLACK;
            self.update(key, |account| {
                let pays =
                    if account.is_running { account.growth() >= GROWTH } else { is_far_over };
                if pays {
                    account.must_give_way = true;
                    account.driver.take().into_iter().for_each(Waker::wake);
                }
            });
        }
    }
}

impl Budget {
    /// Without a limit it takes 3/4 of the machine or container.
    pub fn new(limit: Option<u64>) -> Self {
        let limit = limit.unwrap_or_else(|| available_memory() / 4 * 3);
        Self { limit, ledger: Mutex::default() }
    }

    /// A new account. That of a copy which takes over starts with what its `original` had before
    /// its script.
    pub fn open(&self, original: Option<Key>) -> Key {
        let mut ledger = self.ledger.lock();
        let held = original.and_then(|key| ledger.accounts.get(&key)).map(|old| old.before);
        ledger.last_key += 1;
        let (held, key) = (held.unwrap_or_default(), ledger.last_key);
        ledger.accounts.insert(key, Account::default());
        ledger.update(key, |account| {
            (account.held, account.before, account.grew_to) = (held, held, held.resident);
        });
        key
    }

    pub fn close(&self, key: Key) {
        let mut ledger = self.ledger.lock();
        ledger.update(key, |account| *account = Account::default());
        ledger.accounts.remove(&key);
    }

    pub fn count(&self) -> usize {
        self.ledger.lock().accounts.len()
    }

    pub fn script_began(&self, key: Key) {
        self.ledger.lock().update(key, |account| {
            (account.is_running, account.before) = (true, account.held);
        });
    }

    /// Returns false if the script must give way, though it has ended.
    pub fn script_ended(&self, key: Key) -> bool {
        let end = |account: &mut Account| {
            if !account.must_give_way {
                // The pages that only the old copy had go with it.
                account.held.correction = account.held.correction.min(0);
                (account.is_running, account.before) = (false, account.held);
            }
            !account.must_give_way
        };
        self.ledger.lock().update(key, end).unwrap_or(true)
    }

    /// The waker is woken when that may have changed.
    pub fn must_give_way(&self, key: Key, driver: &Waker) -> bool {
        let ask = |account: &mut Account| {
            if !account.driver.as_ref().is_some_and(|known| known.will_wake(driver)) {
                account.driver = Some(driver.clone());
            }
            account.must_give_way
        };
        self.ledger.lock().update(key, ask).unwrap_or(false)
    }

    /// Below half of the limit, even copies that share nothing with their interpreters would fit.
    pub fn is_near_limit(&self) -> bool {
        self.ledger.lock().resident > self.limit / 2
    }

    /// Whether its figure is too rough for how near all are to the limit.
    pub fn wants_exact(&self, key: Key) -> bool {
        let is_stale = |account: &Account| {
            // While scripts grow the host has little processor time, and needs it to stop them.
            let is_growing = account.grew.is_some_and(|grew| grew.elapsed() < EXACT_INTERVAL);
            !(is_growing && account.processes == 1)
                && account
                    .measured_exactly
                    .is_none_or(|at| account.is_running && at.elapsed() > EXACT_INTERVAL)
        };
        self.is_near_limit() && self.ledger.lock().accounts.get(&key).is_some_and(is_stale)
    }

    /// Notes a quick measurement of an interpreter and its descendants. The last correction holds
    /// while their number does. Otherwise they count for the `least` that they can have.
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

    pub fn record_exact(&self, key: Key, held: Usage) {
        self.change(key, |account| {
            if !account.is_running {
                account.before.correction = held.correction; // A better figure is no growth.
            }
            account.hold(held);
            account.measured_exactly = Some(Instant::now());
        });
    }

    /// It measures nothing more before it chooses, as the others go on growing meanwhile.
    fn change(&self, key: Key, change: impl FnOnce(&mut Account)) {
        let mut ledger = self.ledger.lock();
        ledger.update(key, change);
        if ledger.total > self.limit {
            ledger.choose(self.limit, Instant::now());
        } else if let Some(idle) = ledger.accounts.get_mut(&key).filter(|it| !it.is_running) {
            idle.before = idle.held;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is `(is_running, MiB before, MiB now, seconds since it grew)`. Returns those chosen.
    fn chosen(limit: u64, accounts: &[(bool, u64, u64, u64)]) -> Vec<Key> {
        let (mut ledger, now) = (Ledger::default(), Instant::now() + Duration::from_secs(1000));
        for (key, &(is_running, before, held, since)) in (0..).zip(accounts) {
            let [before, held] = [before, held].map(|n| Usage { resident: n << 20, correction: 0 });
            let grew = Some(now - Duration::from_secs(since));
            ledger
                .accounts
                .insert(key, Account { is_running, before, held, grew, ..Account::default() });
            ledger.total += held.bytes();
            ledger.resident += held.resident;
        }
        // A second look must not choose more.
        (0..2).for_each(|_| ledger.choose(limit << 20, now));
        (0..accounts.len() as Key).filter(|key| ledger.accounts[key].must_give_way).collect()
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
    }
}
