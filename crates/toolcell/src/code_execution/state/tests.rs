//! Plays generated orders of events against the state machine, on virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;
use std::time::Instant;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Outcome;
use crate::code_execution::input::{Input, InputError};

const BACKGROUND_LIMIT: usize = 2;

#[derive(Clone, Debug)]
enum Request {
    Run { background: bool, wait: Option<Duration> },
    Wait(Option<Index>),
    Cancel(Index),
    List,
    Reset,
    Bad,
}

#[derive(Clone, Debug)]
enum Event {
    Call(Request, Option<Index>),
    Poll(Index),
    PollAll,
    Drop(Index),
    LetGo(Index),
    OpenTurn,
    EndTurn(Index),
    ResetTurn(Index),
    ScriptEnds(Index, i32),
    ScriptWakes(Index),
    PollWakes,
    HostAnswers(Index, bool),
    TimePasses(u64),
    Dispose,
}

fn event() -> impl Strategy<Value = Event> {
    use proptest::option::of;
    let index = any::<Index>;
    let wait = of((1..30u64).prop_map(Duration::from_secs));
    let request = prop_oneof![
        6 => (any::<bool>(), wait).prop_map(|(background, wait)| Request::Run { background, wait }),
        3 => of(index()).prop_map(Request::Wait),
        1 => index().prop_map(Request::Cancel),
        1 => prop_oneof![Just(Request::List), Just(Request::Reset), Just(Request::Bad)],
    ];
    prop_oneof![
        80 => (request, of(index())).prop_map(|(request, turn)| Event::Call(request, turn)),
        80 => index().prop_map(Event::Poll),
        30 => Just(Event::PollAll),
        15 => index().prop_map(Event::Drop),
        8 => index().prop_map(Event::LetGo),
        15 => Just(Event::OpenTurn),
        8 => index().prop_map(Event::EndTurn),
        8 => index().prop_map(Event::ResetTurn),
        40 => (index(), 0..2).prop_map(|(script, code)| Event::ScriptEnds(script, code)),
        15 => index().prop_map(Event::ScriptWakes),
        25 => Just(Event::PollWakes),
        15 => (index(), any::<bool>()).prop_map(|(script, takes)| Event::HostAnswers(script, takes)),
        15 => (0..40u64).prop_map(Event::TimePasses),
        1 => Just(Event::Dispose),
    ]
}

struct OpenCall {
    /// `None` once the call has begun.
    input: Option<Result<Input, InputError>>,
    turn: Option<TurnId>,
    is_turn_over: bool,
}

/// A driver with no processes, which checks each decision against its own records.
struct World {
    state: State,
    now: Instant,
    is_disposed: bool,
    /// Each turn, and whether it has ended.
    turns: Vec<(TurnId, bool)>,
    calls: BTreeMap<CallId, OpenCall>,
    launched: Vec<ScriptId>,
    /// Each script that runs, and whether it has been aborted.
    running: Vec<(ScriptId, bool)>,
    /// What the model is yet to hear of: the id of a script that has ended, or a wake's text.
    unheard: BTreeSet<String>,
    wakes_for_host: Vec<WakeId>,
    failures_for_host: Vec<ScriptId>,
    with_host: Vec<ScriptId>,
}

fn pick<T: Clone>(index: Index, items: impl IntoIterator<Item = T>) -> Option<T> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| index.get(&items).clone())
}

impl World {
    fn new(default_wait: Option<Duration>) -> Self {
        Self {
            state: State::new(BACKGROUND_LIMIT, default_wait),
            now: Instant::now(),
            is_disposed: false,
            turns: Vec::new(),
            calls: BTreeMap::new(),
            launched: Vec::new(),
            running: Vec::new(),
            unheard: BTreeSet::new(),
            wakes_for_host: Vec::new(),
            failures_for_host: Vec::new(),
            with_host: Vec::new(),
        }
    }

    fn play(&mut self, event: Event) -> Option<()> {
        let call = |index| pick(index, self.calls.keys().copied());
        match event {
            Event::Call(request, turn) => {
                self.open(request, turn.and_then(|turn| pick(turn, self.turns.clone())));
            }
            Event::Poll(index) => drop(self.poll(call(index)?)),
            Event::PollAll => self.poll_all(),
            Event::Drop(index) => {
                let call = call(index)?;
                let (awaited, aborts) = (self.state.awaited_by(call), self.state.drop_call(call));
                self.calls.remove(&call);
                self.abort(aborts);
                self.assert_stopped(awaited);
            }
            Event::LetGo(index) => {
                let call = call(index)?;
                self.state.let_go(call);
                self.calls.remove(&call);
                assert_eq!(self.state.drop_call(call), []);
            }
            Event::OpenTurn => self.turns.push((self.state.open_turn(), false)),
            Event::EndTurn(index) => {
                let place = pick(index, 0..self.turns.len())?;
                self.turns[place].1 = true;
                self.close_turn(self.turns[place].0, State::end_turn);
            }
            Event::ResetTurn(index) => {
                self.close_turn(pick(index, self.turns.clone())?.0, State::reset_turn);
            }
            Event::ScriptEnds(index, code) => self.end(pick(index, 0..self.running.len())?, code),
            Event::ScriptWakes(index) => {
                let (script, _) = pick(index, self.running.clone())?;
                let text = format!("{script} wakes after {}", self.state.last_id);
                self.unheard.insert(text.clone());
                self.wakes_for_host.push(self.state.post_wake(text));
            }
            Event::PollWakes => self.poll_wakes(),
            Event::HostAnswers(index, takes) => {
                self.host_answers(pick(index, 0..self.with_host.len())?, takes);
            }
            Event::TimePasses(seconds) => self.now += Duration::from_secs(seconds),
            Event::Dispose => {
                self.is_disposed = true;
                let aborts = self.state.dispose();
                self.abort(aborts);
                assert!(self.running.iter().all(|(_, is_aborted)| *is_aborted));
            }
        }
        Some(())
    }

    fn open(&mut self, request: Request, turn: Option<(TurnId, bool)>) -> CallId {
        let name = |index| pick(index, self.launched.iter().map(ScriptId::to_string));
        let input = match request {
            Request::Run { background, wait } => {
                Ok(Input::Run { code: String::new(), background, time_limit: None, wait })
            }
            Request::Wait(index) => Ok(Input::Wait { script: index.and_then(name), wait: None }),
            Request::Cancel(index) => Ok(Input::Cancel { script: name(index) }),
            Request::List => Ok(Input::List),
            Request::Reset => Ok(Input::Reset),
            Request::Bad => Err(InputError::NoCode),
        };
        let (turn, is_turn_over) = turn.map_or((None, false), |(id, over)| (Some(id), over));
        let id = self.state.open_call(turn);
        self.calls.insert(id, OpenCall { input: Some(input), turn, is_turn_over });
        id
    }

    fn poll(&mut self, id: CallId) -> Option<Answer> {
        if let Some(input) = self.calls.get_mut(&id)?.input.take() {
            let aborts = self.state.begin(id, &input, self.now);
            self.abort(aborts);
        }
        loop {
            match self.state.step(id, self.now) {
                Step::Wait(deadline) => {
                    assert!(deadline.is_none_or(|deadline| deadline > self.now));
                    return None;
                }
                Step::Launch => self.launch(id),
                Step::ReplaceRunner => {
                    let aborts = self.state.runner_replaced(id);
                    self.abort(aborts);
                    assert!(!self.is_foreground_busy());
                }
                Step::Answer => return Some(self.answer(id)),
            }
        }
    }

    fn poll_all(&mut self) {
        for call in Vec::from_iter(self.calls.keys().copied()) {
            self.poll(call);
        }
    }

    fn is_foreground_busy(&self) -> bool {
        self.running.iter().any(|(script, is_aborted)| !script.is_background && !is_aborted)
    }

    fn launch(&mut self, call: CallId) {
        let id = match self.state.admit(call, self.is_foreground_busy()) {
            Ok(id) => id,
            Err(refusal) => return self.state.refuse(call, refusal),
        };
        assert!(!self.is_disposed && !self.calls[&call].is_turn_over);
        assert!(id.is_background || !self.is_foreground_busy());
        assert!(self.launched.iter().all(|earlier| earlier.number < id.number));
        self.launched.push(id);
        self.running.push((id, false));
        let in_background = self.running.iter().filter(|(script, _)| script.is_background);
        assert!(in_background.count() <= BACKGROUND_LIMIT);
        self.state.launched(call, Script::new(id, String::new(), self.now), false);
    }

    fn answer(&mut self, id: CallId) -> Answer {
        let (answer, takes_news) = self.state.answer(id);
        assert_eq!(takes_news, !self.calls.remove(&id).unwrap().is_turn_over);
        match &answer {
            Answer::Ended(script, _) => self.hear(script.id.to_string()),
            Answer::Running(script, _) => assert!(self.running.iter().any(|s| s.0 == script.id)),
            _ => {}
        }
        while let Some(news) = takes_news.then(|| self.state.take_news()).flatten() {
            match news {
                News::Wake(text) => self.hear(text),
                News::Ending(script) => {
                    assert!(!self.with_host.contains(&script.id));
                    self.hear(script.id.to_string());
                }
            }
        }
        answer
    }

    fn hear(&mut self, news: String) {
        assert!(self.unheard.remove(&news), "{news} was reported twice, or before it happened");
    }

    fn abort(&mut self, aborts: Vec<Abort>) {
        for Abort(id, reason) in aborts {
            let is_cancel = matches!(reason, AbortReason::Cancelled | AbortReason::Disposed);
            assert!(is_cancel || !id.is_background, "{reason:?} stopped {id}");
            self.running.iter_mut().find(|(script, _)| *script == id).unwrap().1 = true;
        }
    }

    fn assert_stopped(&self, awaited: Option<ScriptId>) {
        let foreground = awaited.filter(|script| !script.is_background);
        assert!(foreground.is_none_or(|script| !self.running.contains(&(script, false))));
    }

    fn close_turn(&mut self, turn: TurnId, close: fn(&mut State, TurnId) -> Vec<Abort>) {
        let aborts = close(&mut self.state, turn);
        let mut awaited = Vec::new();
        for (id, call) in self.calls.iter_mut().filter(|(_, call)| call.turn == Some(turn)) {
            call.is_turn_over = true;
            awaited.push(self.state.awaited_by(*id));
        }
        assert!(aborts.iter().all(|Abort(script, _)| awaited.contains(&Some(*script))));
        self.abort(aborts);
        awaited.into_iter().for_each(|script| self.assert_stopped(script));
    }

    fn end(&mut self, place: usize, return_code: i32) {
        let (id, is_aborted) = self.running.remove(place);
        let outcome = if is_aborted { Outcome::Aborted } else { Outcome::Finished };
        self.state.script_ended(id, Fate { outcome, return_code, duration_ms: 0.0 });
        self.unheard.insert(id.to_string());
        if id.is_background && !is_aborted && return_code != 0 {
            self.failures_for_host.push(id);
        }
    }

    fn poll_wakes(&mut self) {
        for wake in std::mem::take(&mut self.wakes_for_host) {
            match self.state.wake_for_host(wake) {
                Poll::Pending => self.wakes_for_host.push(wake),
                Poll::Ready(text) => text.into_iter().for_each(|text| self.hear(text)),
            }
        }
        for script in std::mem::take(&mut self.failures_for_host) {
            match self.state.failure_for_host(script) {
                Poll::Pending => self.failures_for_host.push(script),
                Poll::Ready(failed) => self.with_host.extend(failed.map(|script| script.id)),
            }
        }
    }

    fn host_answers(&mut self, place: usize, takes: bool) {
        if let Some(script) = self.state.host_answered(self.with_host.remove(place), takes) {
            assert!(takes);
            self.hear(script.id.to_string());
        }
    }

    /// Once scripts end and the host answers, every call is answered without the clock's help, and
    /// one more reply brings all that the model has not heard.
    fn run_out(mut self) {
        for _ in 0..2 * self.calls.len() + 2 {
            while !self.running.is_empty() {
                self.end(0, 1);
            }
            self.poll_all();
        }
        self.poll_wakes();
        while !self.with_host.is_empty() {
            self.host_answers(0, false);
        }
        self.open(Request::List, None);
        self.poll_all();
        assert!(self.calls.is_empty() && self.state.calls.is_empty());
        assert!(self.wakes_for_host.is_empty() && self.failures_for_host.is_empty());
        assert_eq!(self.unheard, BTreeSet::new());
        assert!(self.state.scripts.is_empty() && self.state.queue.is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_call_is_answered_and_all_news_is_heard_once_in_any_order_of_events(
        default_wait in proptest::option::of(Just(Duration::from_secs(20))),
        events in proptest::collection::vec(event(), 0..150),
    ) {
        let mut world = World::new(default_wait);
        for event in events {
            world.play(event);
        }
        world.run_out();
    }
}

const RUN: Request = Request::Run { background: false, wait: None };

#[test]
fn foreground_calls_run_in_order_and_one_whose_turn_is_over_holds_up_no_other() {
    let mut world = World::new(None);
    let turn = world.state.open_turn();
    let [first, second, third] =
        [Some((turn, false)), None, None].map(|turn| world.open(RUN, turn));
    world.poll_all();
    assert_eq!(world.launched.len(), 1);

    world.close_turn(turn, State::end_turn);
    assert_eq!((world.poll(third), world.poll(second)), (None, None));
    let awaited = [first, second, third].map(|call| world.state.awaited_by(call));
    assert_eq!(awaited, [Some(world.launched[0]), Some(world.launched[1]), None]);
}

#[test]
fn a_wake_goes_to_the_host_only_when_no_call_waits_for_news() {
    let mut world = World::new(None);
    let wait = Some(Duration::from_secs(5));
    let call = world.open(Request::Run { background: true, wait }, None);
    assert_eq!(world.poll(call), None);
    let wake = world.state.post_wake("look".into());
    assert_eq!(world.state.step(call, world.now), Step::Answer);
    assert_eq!(world.state.wake_for_host(wake), Poll::Pending);

    assert_eq!(world.state.drop_call(call), []);
    assert_eq!(world.state.wake_for_host(wake), Poll::Ready(Some("look".into())));
    assert!(!world.state.has_news());
}

#[test]
fn a_reset_is_not_offered_for_resuming_and_its_reply_is_led_by_the_ending() {
    let mut world = World::new(None);
    let run = world.open(RUN, None);
    world.poll_all();
    let script = world.state.resumable(run).unwrap();
    world.state.let_go(run);
    world.calls.clear();

    let reset = world.open(Request::Reset, None);
    assert_eq!(world.poll(reset), None);
    assert_eq!((world.state.awaited_by(reset), world.state.resumable(reset)), (Some(script), None));
    world.end(0, 1);
    assert!(!world.state.has_news());
    assert_eq!(world.poll(reset), Some(Answer::Reset));
    assert!(world.unheard.is_empty());
}
