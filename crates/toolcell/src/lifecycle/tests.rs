//! Drives the state machine with generated event orders, on virtual time.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::cause::Limit;
use crate::result::State;

const FAILURE: JobError = JobError::Start(StartFailure::NotReady);
const COPY: Fallback = Fallback::Copy { has_outside: false };
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
enum Step {
    Exec,
    Abort,
    Dispose,
    /// The driver takes one action. Until then, more can happen behind its back.
    Act,
    Wait(u64),
    /// The driver finds this out only when a takeover begins.
    CopyDiesUnnoticed,
    /// An event, as one of the interpreters and execs so far, counted back from the latest.
    Report(Report, u8),
}

#[derive(Clone, Debug)]
enum Report {
    Prepared { copied: bool, has_outside: bool },
    Judged,
    Failed,
    Died,
    CopyDied,
    Done { timed_out: bool },
    Paused(bool),
}

fn step() -> impl Strategy<Value = Step> {
    let report = prop_oneof![
        8 => (proptest::bool::weighted(0.8), any::<bool>()).prop_map(|(copied, has_outside)| Report::Prepared { copied, has_outside }),
        3 => Just(Report::Judged),
        5 => any::<bool>().prop_map(|timed_out| Report::Done { timed_out }),
        1 => Just(Report::Failed),
        2 => Just(Report::Died),
        1 => Just(Report::CopyDied),
        1 => any::<bool>().prop_map(Report::Paused),
    ];
    prop_oneof![
        40 => Just(Step::Exec),
        15 => Just(Step::Abort),
        1 => Just(Step::Dispose),
        5 => Just(Step::CopyDiesUnnoticed),
        150 => Just(Step::Act),
        15 => proptest::sample::select(vec![1, 9, 16, 21, 400]).prop_map(Step::Wait),
        120 => (report, prop_oneof![4 => Just(0), 1 => 1..3u8]).prop_map(|(report, age)| Step::Report(report, age)),
    ]
}

/// The driver's side, and a model of the variables as the list of scripts that made them.
struct World {
    lifecycle: Lifecycle,
    now: Instant,
    interpreter: InterpreterId,
    job: Option<Job>,
    live: Option<Vec<ExecId>>,
    copy: Option<Vec<ExecId>>,
    /// The scripts whose variables the results so far have promised.
    promised: Vec<ExecId>,
    /// The running script, and the variables that it began with.
    sent: Option<(ExecId, Vec<ExecId>)>,
    last_sent: ExecId,
    stopped: Vec<ExecId>,
    settled: BTreeMap<ExecId, Option<Verdict>>,
}

impl World {
    fn new(rollback: bool, has_spare: bool) -> Self {
        let now = Instant::now();
        Self {
            lifecycle: Lifecycle::new(
                &Settings { rollback, ..Settings::default() },
                has_spare,
                now,
            ),
            now,
            interpreter: 0,
            job: None,
            live: has_spare.then(Vec::new),
            copy: None,
            promised: Vec::new(),
            sent: None,
            last_sent: 0,
            stopped: Vec::new(),
            settled: BTreeMap::new(),
        }
    }

    fn step(&mut self, step: Step) {
        let current = self.lifecycle.current();
        match step {
            Step::Exec => match self.lifecycle.claim(TIME_LIMIT) {
                Ok(exec) => {
                    assert_eq!((current, self.lifecycle.current()), (None, Some(exec)));
                    assert!(self.settled.insert(exec, None).is_none());
                }
                Err(_) => assert!(
                    self.lifecycle.is_disposed()
                        || (current.is_some() && current == self.lifecycle.current())
                ),
            },
            Step::Abort | Step::Dispose => {
                match (step, current) {
                    (Step::Dispose, _) => self.lifecycle.dispose(),
                    (_, exec) => {
                        self.lifecycle.abort(exec.unwrap_or(self.last_sent), "test", self.now)
                    }
                }
                self.stopped.extend(current);
                assert_eq!(self.lifecycle.current(), None);
            }
            Step::CopyDiesUnnoticed => self.copy = None,
            Step::Act => drop(self.act()),
            Step::Wait(seconds) => self.now += Duration::from_secs(seconds),
            Step::Report(report, age) => self.report(report, age),
        }
    }

    fn report(&mut self, report: Report, age: u8) {
        let (id, exec) =
            (self.interpreter.wrapping_sub(age.into()), self.last_sent.wrapping_sub(age.into()));
        let is_now = age == 0;
        let event = match report {
            Report::Prepared { .. } | Report::Failed if is_now && self.job.is_none() => return,
            Report::Died | Report::CopyDied if is_now && self.job.is_some() => return,
            Report::Prepared { copied, has_outside } if is_now => Event::Prepared(
                id,
                match self.job.take() {
                    Some(Job::Start) => {
                        self.live = Some(Vec::new());
                        Fallback::Fresh
                    }
                    _ if copied => {
                        self.copy = self.live.clone();
                        Fallback::Copy { has_outside }
                    }
                    _ => Fallback::None(NoCopy::ForkFailed),
                },
            ),
            Report::Prepared { .. } => Event::Prepared(id, COPY),
            Report::Judged => Event::Judged(id, NotRestored::default()),
            Report::Failed => Event::Failed(id, FAILURE),
            Report::Died => Event::Died(id, Death::Exited(ExitStatus::from_raw(9))),
            Report::CopyDied => Event::CopyLost(id, NoCopy::Killed),
            Report::Done { timed_out } => Event::Done { exec, code: 0, timed_out },
            Report::Paused(held) => Event::Paused(exec, held),
        };
        let before = format!("{:?}", self.lifecycle);
        self.lifecycle.handle(event, self.now);
        assert!(
            is_now || before == format!("{:?}", self.lifecycle),
            "a late event changed something"
        );
    }

    fn act(&mut self) -> bool {
        let Some(action) = self.lifecycle.poll(self.now, || true) else { return false };
        match action {
            Action::Prepare(id, job) => {
                let copy = self.copy.take();
                match job {
                    Job::Start => assert_eq!(self.live, None),
                    Job::Copy => assert!(self.live.is_some()),
                    Job::Restore if copy.is_none() => {
                        self.live = None;
                        self.lifecycle.handle(Event::CopyLost(id, NoCopy::Killed), self.now);
                    }
                    Job::Restore => self.live = copy,
                }
                (self.interpreter, self.job) = (id, Some(job));
            }
            Action::Send(exec) => {
                assert!(!self.stopped.contains(&exec) && self.sent.is_none() && self.job.is_none());
                let live = self.live.as_mut().expect("there is an interpreter");
                (self.sent, self.last_sent) = (Some((exec, live.clone())), exec);
                live.push(exec);
            }
            Action::Interrupt => assert!(self.sent.is_some()),
            Action::Kill => (self.live, self.copy, self.job) = (None, None, None),
            Action::Settle(exec, verdict) => self.settle(exec, verdict),
        }
        true
    }

    fn settle(&mut self, exec: ExecId, verdict: Verdict) {
        assert_eq!(
            self.stopped.contains(&exec),
            matches!(verdict.ending, Ending::Aborted(_) | Ending::Disposed)
        );
        if verdict.lost_before.is_some() {
            self.promised.clear();
        }
        let sent = self.sent.take_if(|(sent, _)| *sent == exec);
        if verdict.ending != Ending::Disposed {
            assert_eq!(sent.is_none(), verdict.variables == Variables::Untouched);
            if let Some((_, began_with)) = sent {
                assert_eq!(
                    began_with, self.promised,
                    "a script ran on other variables than were promised"
                );
            }
        }
        match &verdict.variables {
            Variables::Kept => self.promised.push(exec),
            Variables::RolledBack => {
                assert_eq!(self.live.clone().unwrap_or_default(), self.promised)
            }
            _ if verdict.state() == State::Lost => self.promised.clear(),
            _ => {}
        }
        assert_eq!(self.settled.insert(exec, Some(verdict)), Some(None), "it settles once");
    }

    /// With no more events, timers alone must settle everything and end every process.
    fn run_out(mut self) {
        self.lifecycle.handle(Event::Paused(self.last_sent, false), self.now);
        for _ in 0..100 {
            assert!((0..100).any(|_| !self.act()), "its actions come to an end");
            self.now += Duration::from_secs(10);
        }
        assert!(self.settled.values().all(Option::is_some));
        assert_eq!(
            (self.live, self.copy, self.job, self.lifecycle.deadline()),
            (None, None, None, None)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_exec_settles_once_and_truthfully_in_any_order_of_events(
        rollback in proptest::bool::weighted(0.8),
        has_spare in any::<bool>(),
        steps in proptest::collection::vec(step(), 0..200),
    ) {
        let mut world = World::new(rollback, has_spare);
        steps.into_iter().for_each(|step| world.step(step));
        world.run_out();
    }
}

#[test]
fn the_clock_stops_while_held_then_interrupts_and_kills_on_time() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let mut lifecycle = Lifecycle::new(&Settings::default(), true, start);
    let exec = lifecycle.claim(TIME_LIMIT).unwrap();
    assert_eq!(lifecycle.poll(at(0), || true), Some(Action::Send(exec)));
    lifecycle.handle(Event::Paused(exec, true), at(5));
    assert_eq!(lifecycle.poll(at(1000), || true), None);
    lifecycle.handle(Event::Paused(exec, false), at(1000));
    assert_eq!((lifecycle.poll(at(1014), || true), lifecycle.deadline()), (None, Some(at(1015))));
    assert_eq!(lifecycle.poll(at(1015), || true), Some(Action::Interrupt));
    assert_eq!(lifecycle.poll(at(1024), || true), Some(Action::Interrupt));
    assert_eq!(lifecycle.poll(at(1025), || true), Some(Action::Kill));
}

/// A lifecycle at one instant, so that no timer can stand in for an event.
struct Still(Lifecycle, Instant);

impl Still {
    fn act(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.0.poll(self.1, || true)).take(10).collect()
    }

    fn after(&mut self, event: Event) -> Vec<Action> {
        self.0.handle(event, self.1);
        self.act()
    }

    fn exec(&mut self) -> Vec<Action> {
        self.0.claim(TIME_LIMIT).unwrap();
        self.act()
    }
}

#[test]
fn each_event_is_acted_on_at_once() {
    use Action::{Kill, Prepare, Send, Settle};
    let now = Instant::now();
    let mut it = Still(Lifecycle::new(&Settings::default(), false, now), now);
    let death = Death::Exited(ExitStatus::from_raw(9));
    let died = |id| Event::Died(id, death.clone());
    let settled = |exec, ending, variables| Settle(exec, Verdict::new(ending, variables));

    assert_eq!(it.exec(), [Prepare(1, Job::Start)]);
    let failed = settled(1, Ending::StartFailed(FAILURE), Variables::Untouched);
    assert_eq!(it.after(Event::Failed(1, FAILURE)), [Kill, failed]);

    assert_eq!(it.exec(), [Prepare(2, Job::Start)]);
    assert_eq!(it.after(Event::Prepared(2, Fallback::Fresh)), [Send(2)]);
    let finished = settled(2, Ending::Finished(0), Variables::Kept);
    assert_eq!(
        it.after(Event::Done { exec: 2, code: 0, timed_out: false }),
        [finished, Prepare(3, Job::Copy)]
    );
    it.after(Event::Prepared(3, COPY));
    assert_eq!(it.after(died(3)), [Prepare(4, Job::Restore)]);
    it.after(Event::Prepared(4, COPY));

    assert_eq!(it.exec(), [Send(3)]);
    let restored = settled(3, Ending::Died(death.clone()), Variables::RolledBack);
    assert_eq!(it.after(died(4)), [Prepare(5, Job::Restore), restored]);
    it.after(Event::Prepared(5, COPY));

    assert_eq!(it.exec(), [Send(4)]);
    it.after(Event::CopyLost(5, NoCopy::Killed));
    let lost = settled(4, Ending::Died(death.clone()), Variables::Lost(NoCopy::Killed));
    assert_eq!(it.after(died(5)), [Kill, lost]);
}

impl Still {
    /// Idle after one script, with interpreter 1.
    fn with(fallback: Fallback) -> Self {
        let now = Instant::now();
        let mut it = Self(Lifecycle::new(&Settings::default(), true, now), now);
        it.exec();
        it.after(Event::Done { exec: 1, code: 0, timed_out: false });
        it.after(Event::Prepared(1, fallback));
        it
    }

    fn wait(&mut self, time: Duration) -> Vec<Action> {
        self.1 += time;
        self.act()
    }

    fn verdict(&mut self, exec: ExecId, timed_out: bool) -> Verdict {
        match self.after(Event::Done { exec, code: 1, timed_out }).remove(0) {
            Action::Settle(_, verdict) => verdict,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn an_idle_death_loses_the_variables_without_a_copy_or_over_a_limit() {
    for (fallback, death) in [
        (Fallback::None(NoCopy::ForkFailed), Death::TemplateDied),
        (COPY, Death::OverLimit(Limit::Memory)),
    ] {
        let mut it = Still::with(fallback);
        assert_eq!(it.after(Event::Died(1, death.clone())), [Action::Kill]);
        it.exec();
        it.after(Event::Prepared(2, Fallback::Fresh));
        assert_eq!(it.verdict(2, false).lost_before, Some(Loss::Died(death)));
    }
}

#[test]
fn a_script_has_timed_out_only_if_it_was_interrupted_and_says_so() {
    for (waited, timed_out, ending) in [
        (TIME_LIMIT, true, Ending::TimedOut(TIME_LIMIT)),
        (TIME_LIMIT, false, Ending::Finished(1)),
        (Duration::ZERO, true, Ending::Finished(1)),
    ] {
        let mut it = Still::with(COPY);
        it.exec();
        it.wait(waited);
        assert_eq!(it.verdict(2, timed_out).ending, ending);
    }
}

#[test]
fn a_repeated_hold_leaves_the_clock_stopped() {
    let mut it = Still::with(COPY);
    it.exec();
    it.after(Event::Paused(2, true));
    it.after(Event::Paused(2, true));
    assert_eq!(it.0.deadline(), None);
}

#[test]
fn a_deferred_exec_begins_nothing_and_keeps_its_interpreter_from_being_reclaimed() {
    let mut it = Still::with(COPY);
    let exec = it.0.claim(TIME_LIMIT).unwrap();
    it.0.defer(exec, true);
    it.0.defer(exec - 1, false);
    assert_eq!(it.wait(Duration::from_secs(1000)), []);
    it.0.defer(exec, false);
    assert_eq!(it.act(), [Action::Send(exec)]);
}

#[test]
fn an_abort_kills_a_start_but_not_the_making_of_a_copy() {
    let now = Instant::now();
    let mut starting = Still(Lifecycle::new(&Settings::default(), false, now), now);
    let mut copying = Still::with(COPY);
    copying.exec();
    copying.verdict(2, false);
    for (it, exec, kills) in [(&mut starting, 1, true), (&mut copying, 3, false)] {
        it.exec();
        it.0.abort(exec, "test", now);
        assert_eq!(it.act().contains(&Action::Kill), kills);
    }
}

#[test]
fn no_script_is_sent_until_its_tools_and_its_interpreter_are_ready() {
    let mut it = Still::with(COPY);
    let exec = it.0.claim(TIME_LIMIT).unwrap();
    assert_eq!(it.0.poll(it.1, || false), None);
    assert_eq!(it.act(), [Action::Send(exec)]);
}

#[test]
fn without_rollback_even_a_first_script_that_is_aborted_is_said_to_lose_all() {
    let (settings, now) = (Settings { rollback: false, ..Settings::default() }, Instant::now());
    let mut it = Still(Lifecycle::new(&settings, true, now), now);
    it.exec();
    it.0.abort(1, "test", now);
    assert!(matches!(&it.act()[..], [_, Action::Settle(_, end)] if end.state() == State::Lost));
}

#[test]
fn with_outside_things_a_stopped_scripts_result_waits_until_they_are_judged() {
    let not_restored = NotRestored { closed: vec!["rows.gz".into()], ..NotRestored::default() };
    let failure = JobError::Died(Death::CopyGone);
    for (event, state, missing) in [
        (Event::Judged(2, not_restored), State::RolledBack, vec!["rows.gz"]),
        (Event::Failed(2, failure), State::Lost, vec![]),
        (Event::CopyLost(2, NoCopy::Killed), State::Lost, vec![]),
    ] {
        let mut it = Still::with(Fallback::Copy { has_outside: true });
        it.exec();
        it.0.abort(2, "test", it.1);
        assert_eq!((it.act(), it.0.current()), (vec![Action::Prepare(2, Job::Restore)], None));
        let Some(Action::Settle(2, verdict)) = it.after(event).pop() else { panic!() };
        assert_eq!(verdict.state(), state);
        assert_eq!(verdict.missing(), missing);
        assert!(
            !it.exec().iter().any(|action| matches!(action, Action::Settle(..))),
            "it is not refused"
        );
    }
}

#[test]
fn a_session_that_keeps_dying_between_scripts_is_given_up() {
    let mut it = Still::with(COPY);
    let died = |id| Event::Died(id, Death::Exited(ExitStatus::from_raw(11)));
    for id in 1..=u64::from(MOST_IDLE_TAKEOVERS) {
        assert_eq!(it.after(died(id)), [Action::Prepare(id + 1, Job::Restore)]);
        it.after(Event::Prepared(id + 1, COPY));
    }
    assert_eq!(it.after(died(u64::from(MOST_IDLE_TAKEOVERS) + 1)), [Action::Kill]);
}
