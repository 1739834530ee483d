//! The memory of all runners together, and which of them must give way when it passes the limit.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::Path;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::procfs::{self, Pid};

/// A runner that grew this recently counts as growing.
const RECENT: Duration = Duration::from_secs(1);
/// Smaller changes are noise.
const GROWTH: u64 = 1 << 20;
/// A script that writes to pages that it shares with its copy takes memory and shows no growth. So
/// near the limit, a running script is measured exactly this often.
const EXACT_INTERVAL: Duration = Duration::from_millis(250);

pub type Key = u64;

pub struct Budget {
    pub limit: u64,
    ledger: Mutex<Ledger>,
    /// Held while runners are chosen, so that one excess is not paid for twice.
    choosing: Mutex<()>,
}

#[derive(Default)]
struct Ledger {
    accounts: HashMap<Key, Account>,
    total: u64,
    last_key: Key,
}

/// One interpreter's memory, with its descendants and its copy.
#[derive(Default)]
struct Account {
    tree: Vec<Pid>,
    copy: Option<Pid>,
    held: Usage,
    /// What it held when its script began or, if idle, when all were last within the limit.
    before: Usage,
    measured_exactly: Option<Instant>,
    grew: Option<Instant>,
    is_running: bool,
    must_give_way: bool,
    driver: Option<Waker>,
}

/// Resident memory is quick to read. It counts pages that forks share in full, and leaves the copy
/// out. The correction for both comes from the last exact measurement, which is slow.
#[derive(Clone, Copy, Default)]
struct Usage {
    resident: u64,
    correction: i64,
}

impl Usage {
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

    fn hold(&mut self, held: Usage, now: Instant) {
        if held.bytes() >= self.held.bytes() + GROWTH {
            self.grew = Some(now);
        }
        self.held = held;
    }
}

impl Ledger {
    /// Does nothing for an account that has been closed.
    fn update<T>(&mut self, key: Key, change: impl FnOnce(&mut Account) -> T) -> Option<T> {
        let account = self.accounts.get_mut(&key)?;
        self.total -= account.counted();
        let changed = change(account);
        self.total += account.counted();
        Some(changed)
    }

    /// Those that are growing come first, then those that have grown, and the largest idle one last.
    fn choose(&mut self, limit: u64, now: Instant) {
        let rank = |(key, account): (&Key, &Account)| {
            let growth = Some(account.growth()).filter(|growth| *growth >= GROWTH);
            let is_growing = account.grew.is_some_and(|grew| now - grew < RECENT);
            (growth.is_some() && is_growing, growth, account.freed_by_stop(), *key)
        };
        let mut ranked = Vec::from_iter(self.accounts.iter().map(rank));
        ranked.sort();
        while let Some((.., freed, key)) = ranked.pop().filter(|_| self.total > limit) {
            self.update(key, |account| {
                account.must_give_way |= freed > 0;
                account.driver.take().into_iter().for_each(Waker::wake);
            });
        }
    }
}

impl Budget {
    /// Without a limit it takes 3/4 of the machine or container.
    pub fn new(limit: Option<u64>) -> Self {
        let limit = limit.unwrap_or_else(|| available_memory() / 4 * 3);
        Self { limit, ledger: Mutex::default(), choosing: Mutex::default() }
    }

    /// A new account. That of a copy which takes over starts with what its `original` had before
    /// its script.
    pub fn open(&self, original: Option<Key>) -> Key {
        let mut ledger = self.ledger.lock();
        let held = original.and_then(|key| ledger.accounts.get(&key)).map(|old| old.before);
        let (held, key) = (held.unwrap_or_default(), ledger.last_key + 1);
        ledger.accounts.insert(key, Account { held, before: held, ..Account::default() });
        (ledger.last_key, ledger.total) = (key, ledger.total + held.bytes());
        key
    }

    pub fn close(&self, key: Key) {
        let mut ledger = self.ledger.lock();
        ledger.total -= ledger.accounts.remove(&key).map_or(0, |account| account.counted());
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

    /// Whether its figure is too rough for how near all are to the limit. Below half of it, even
    /// copies that share nothing with their interpreters would fit.
    pub fn wants_exact(&self, key: Key) -> bool {
        let ledger = self.ledger.lock();
        let is_stale = |account: &Account| {
            account
                .measured_exactly
                .is_none_or(|at| account.is_running && at.elapsed() > EXACT_INTERVAL)
        };
        ledger.total > self.limit / 2 && ledger.accounts.get(&key).is_some_and(is_stale)
    }

    /// Notes the resident memory of an interpreter and its descendants. If all runners are then over
    /// the limit, it chooses some to give way, and may block for as long as they are large.
    pub fn record(&self, key: Key, tree: Vec<Pid>, copy: Option<Pid>, resident: u64) {
        let mut ledger = self.ledger.lock();
        ledger.update(key, |account| {
            if account.tree.len() != tree.len() {
                (account.measured_exactly, account.held.correction) = (None, 0);
            }
            (account.tree, account.copy) = (tree, copy);
            account.hold(Usage { resident, ..account.held }, Instant::now());
        });
        if ledger.total <= self.limit {
            if let Some(idle) = ledger.accounts.get_mut(&key).filter(|it| !it.is_running) {
                idle.before = idle.held;
            }
            return;
        }
        drop(ledger);
        let _choosing = self.choosing.lock();
        let is_rough = |(key, account): (&Key, &Account)| {
            (account.measured_exactly.is_none() && !account.must_give_way).then_some(*key)
        };
        let rough = Vec::from_iter(self.ledger.lock().accounts.iter().filter_map(is_rough));
        for key in rough.into_iter().take_while(|_| self.ledger.lock().total > self.limit) {
            self.measure_exactly(key).ok(); // Its own sample fails too, and stops it.
        }
        self.ledger.lock().choose(self.limit, Instant::now());
    }

    pub fn measure_exactly(&self, key: Key) -> io::Result<()> {
        let processes = self.ledger.lock().update(key, |it| (it.tree.clone(), it.copy));
        let Some((tree, copy)) = processes.filter(|(tree, _)| !tree.is_empty()) else {
            return Ok(());
        };
        let resident = procfs::sum(&tree, procfs::anonymous_memory)?;
        let exact = procfs::sum(tree.iter().chain(&copy), procfs::proportional_memory)?;
        self.ledger.lock().update(key, |account| {
            let now = Instant::now();
            account.hold(Usage { resident, correction: exact as i64 - resident as i64 }, now);
            account.measured_exactly = Some(now);
        });
        Ok(())
    }
}

/// The machine's memory, or less if a cgroup of the host limits it.
fn available_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    let mut limit = machine.totalram * u64::from(machine.mem_unit);
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group).ancestors() {
            let text = fs::read_to_string(format!("{mount}{}/{file}", group.display()));
            limit = limit.min(text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(limit));
        }
    }
    limit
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
        assert_eq!(chosen(500, &all), [0, 1, 2, 3, 4]);
        assert_eq!(chosen(600, &[idle, (false, 90, 110, 0)]), [1], "a thread grew");
        assert_eq!(chosen(600, &[idle, (false, 110, 110, 9), (true, 50, 50, 9)]), [0]);
    }
}
