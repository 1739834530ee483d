//! Carries out the lifecycle's actions, and tells it what the processes do.

use std::collections::HashMap;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Sleep;
use toolcell_protocol::{Done, Frame, FromInterpreter, ToInterpreter};

use super::calls::Calls;
use super::hints::hints;
use super::output::Pipe;
use super::record::Record;
use super::running::RunningScript;
use super::sampler::Sampler;
use super::{Execs, Shared};
use crate::cause::{ChannelError, Death, Limit, NoCopy};
use crate::lifecycle::{
    Action, Event, ExecId, Fallback, InterpreterId, Job, JobError, Lifecycle, Verdict,
};
use crate::pool::Pool;
use crate::process::{Interpreter, Message};
use crate::tools::Catalog;
use crate::workspace::Home;

enum Slot {
    Empty,
    /// A job is in progress. Its future owns the interpreter, so dropping the future kills the
    /// interpreter too.
    Busy(BoxFuture<'static, Result<(Box<Interpreter>, Fallback), JobError>>),
    Live(Box<Interpreter>),
}

pub struct Driver {
    pool: Arc<Pool>,
    shared: Arc<Shared>,
    label: String,
    home: Home,
    interpreter: InterpreterId,
    slot: Slot,
    /// Whether the interpreter is a spare, which may have waited for long, and has got no script yet.
    is_spare: bool,
    pipes: Vec<Pipe>,
    /// The catalogs that the interpreter and its copy have.
    catalog: Catalog,
    copys_catalog: Catalog,
    script: Option<RunningScript>,
    sampler: Sampler,
}

/// The source of the script that waits to be sent, or nothing.
fn waiting_source<'a>(lifecycle: &Lifecycle, records: &'a HashMap<ExecId, Record>) -> &'a str {
    lifecycle.waiting().and_then(|exec| records.get(&exec)).map_or("", |record| &record.source)
}

impl Driver {
    pub fn new(
        pool: Arc<Pool>,
        shared: Arc<Shared>,
        label: String,
        home: Home,
        spare: Option<Interpreter>,
    ) -> Self {
        Self {
            sampler: Sampler::new(&pool),
            pool,
            shared,
            label,
            home,
            interpreter: 0,
            is_spare: spare.is_some(),
            slot: spare.map_or(Slot::Empty, |spare| Slot::Live(Box::new(spare))),
            pipes: Vec::new(),
            catalog: Catalog::default(),
            copys_catalog: Catalog::default(),
            script: None,
        }
    }

    pub async fn run(mut self) {
        if let Slot::Live(spare) = mem::replace(&mut self.slot, Slot::Empty) {
            self.install(spare);
        }
        let (shared, pool) = (self.shared.clone(), self.pool.clone());
        let mut closed = std::pin::pin!(pool.closed.cancelled());
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            if pool.closed.is_cancelled() {
                shared.state.lock().lifecycle.dispose();
            }
            let deadline = loop {
                let mut state = shared.state.lock();
                let has_tools = state.waiting_for_tools().is_none();
                let Execs { lifecycle, records } = &mut *state;
                let waiting = waiting_source(lifecycle, records);
                let mut unfit = None;
                let is_ready = || match &self.slot {
                    Slot::Live(live) if has_tools && live.is_alive() => {
                        unfit = self.check_fitness(live, waiting).err();
                        unfit.is_none()
                    }
                    _ => false,
                };
                match (lifecycle.poll(Instant::now(), is_ready), unfit) {
                    (Some(action), _) => {
                        drop(state);
                        self.act(action);
                    }
                    (None, Some(cause)) => {
                        drop(state);
                        self.died(cause);
                    }
                    (None, None) => {
                        break (!state.lifecycle.is_disposed()).then(|| state.lifecycle.deadline());
                    }
                }
            };
            let Some(deadline) = deadline else { break };
            self.set_timer(timer.as_mut(), deadline);
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.poll(cx)) => {}
                () = shared.changed.notified() => {}
                () = &mut timer => {}
                () = &mut closed => {}
            }
            tokio::task::coop::consume_budget().await;
        }
        // Dropping the last `Home` may remove a large folder, so it is done on a blocking thread.
        let home = self.home.clone();
        drop(self);
        tokio::task::spawn_blocking(move || drop(home)).await.ok();
    }

    /// Fails if the interpreter must be replaced before it gets the `waiting` script.
    fn check_fitness(&self, live: &Interpreter, waiting: &str) -> Result<(), Death> {
        // Its sandbox covers only the folders that were removed, and would deny access to new ones.
        if !live.has_same_folders(&self.home) {
            return Err(Death::FoldersRemoved);
        }
        let is_outdated = self.is_spare && !self.pool.is_up_to_date(live, waiting);
        if is_outdated { Err(Death::Outdated) } else { Ok(()) }
    }

    fn set_timer(&mut self, timer: Pin<&mut Sleep>, deadline: Option<Instant>) {
        let sample_at = self.sampler.deadline().filter(|_| matches!(self.slot, Slot::Live(_)));
        let at = deadline
            .into_iter()
            .chain(sample_at)
            .min()
            .unwrap_or_else(|| Instant::now() + Duration::from_secs(3600));
        if timer.is_elapsed() || at < timer.deadline().into_std() {
            timer.reset(at.into());
        }
    }

    fn report(&self, event: Event) {
        self.shared.state.lock().lifecycle.handle(event, Instant::now());
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Prepare(interpreter, job) => {
                (self.interpreter, self.is_spare) = (interpreter, false);
                self.slot = Slot::Busy(self.prepare(job));
            }
            Action::Send(exec) => self.send(exec),
            Action::Interrupt => {
                if let Slot::Live(interpreter) = &self.slot {
                    interpreter.interrupt();
                }
            }
            Action::Kill => {
                if let Slot::Live(interpreter) = mem::replace(&mut self.slot, Slot::Empty) {
                    interpreter.kill();
                }
                self.sampler = Sampler::new(&self.pool);
            }
            Action::Settle(exec, verdict) => self.settle(exec, &verdict),
        }
    }

    fn prepare(
        &mut self,
        job: Job,
    ) -> BoxFuture<'static, Result<(Box<Interpreter>, Fallback), JobError>> {
        let pool = self.pool.clone();
        let mut interpreter = match (job, mem::replace(&mut self.slot, Slot::Empty)) {
            (Job::Start, _) => {
                let state = self.shared.state.lock();
                let first_script = waiting_source(&state.lifecycle, &state.records).to_owned();
                let started = pool.interpreter(self.home.clone(), first_script);
                return async {
                    Ok((Box::new(started.await.map_err(JobError::Start)?), Fallback::Fresh))
                }
                .boxed();
            }
            (_, Slot::Live(interpreter)) => interpreter,
            _ => return async { Err(JobError::Died(Death::CopyGone)) }.boxed(),
        };
        if job == Job::Restore {
            interpreter.update_children();
            interpreter.kill();
            // The result may wait for the takeover, but the script's calls are cancelled now.
            self.script.iter_mut().for_each(|script| script.calls.cancel_all());
            self.sampler = self.sampler.hand_over();
            self.catalog = self.copys_catalog.clone();
            if !interpreter.has_live_copy() {
                self.report(Event::CopyLost(self.interpreter, NoCopy::Killed));
            }
        }
        self.copys_catalog = self.catalog.clone();
        let (shared, id) = (self.shared.clone(), self.interpreter);
        let prepared = async move {
            let fallback = if job == Job::Restore {
                let on_judged = |not_restored| {
                    let event = Event::Judged(id, not_restored);
                    shared.state.lock().lifecycle.handle(event, Instant::now());
                    shared.changed.notify_one();
                };
                interpreter.restore(&pool.settings, on_judged).await?
            } else {
                // No waker is needed, because the driver polls this future again whenever an exec
                // arrives.
                let wanted = poll_fn(|_| {
                    shared.state.lock().lifecycle.waiting().map_or(Poll::Pending, Poll::Ready)
                });
                let has_spare_memory = !pool.budget.is_near_limit();
                interpreter.renew_copy(&pool.settings, has_spare_memory, wanted.map(drop)).await
            };
            Ok((interpreter, fallback))
        };
        prepared.map(|prepared| prepared.map_err(JobError::Died)).boxed()
    }

    fn install(&mut self, mut interpreter: Box<Interpreter>) {
        if let Some(pipes) = interpreter.pipes.take() {
            self.pipes = Pipe::pair(pipes).into();
            self.catalog = Catalog::default();
            interpreter.channel.set_label(&self.label);
        }
        self.slot = Slot::Live(interpreter);
    }

    fn send(&mut self, id: ExecId) {
        let record = self.shared.state.lock().records.remove(&id);
        let (Some(mut record), Slot::Live(interpreter)) = (record, &mut self.slot) else { return };
        self.is_spare = false;
        interpreter.update_children();
        // Anything in the pipes now was printed after an earlier script settled, so it is
        // discarded.
        self.pipes.iter_mut().for_each(|pipe| pipe.drain(|_, _| {}));
        let mut hooks = mem::take(&mut record.hooks);
        let tools = hooks.tools.take().unwrap_or_else(|| self.shared.tools.clone());
        let catalog = tools.catalog();
        if !mem::replace(&mut self.catalog, catalog.clone()).is_clone_of(&catalog) {
            interpreter.channel.send_bytes(catalog.frame(), Vec::new());
        }
        interpreter
            .channel
            .send(&ToInterpreter::Run { script: id, source: &mem::take(&mut record.source) });
        let (calls, sent) =
            (Calls::new(id, self.shared.clone(), tools, catalog, hooks), Instant::now());
        self.sampler.script_began(sent);
        self.script = Some(RunningScript { id, record, calls, sent, is_paused: false, done: None });
    }

    fn settle(&mut self, id: ExecId, verdict: &Verdict) {
        let settings = &self.pool.settings;
        let Some(RunningScript { mut record, calls, done, .. }) =
            self.script.take_if(|script| script.id == id)
        else {
            let unsent = self.shared.state.lock().records.remove(&id);
            return unsent
                .into_iter()
                .for_each(|record| record.settle(verdict, Vec::new(), settings));
        };
        (record.calls, record.call_count) = calls.finish();
        self.pipes
            .iter_mut()
            .for_each(|pipe| pipe.drain(|stream, bytes| record.push(stream, bytes)));
        let mut done = done.unwrap_or_default();
        (record.value, record.exception) = (done.value.take(), done.exception.take());
        let workspace = self.home.workspace.path();
        record.settle(verdict, hints(&done, workspace, settings), settings);
        self.pool.settled.notify_waiters();
    }

    /// Polls every source of events once, so that a flood from one cannot starve the others.
    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        let polled = [
            self.poll_answers(cx),
            self.poll_interpreter(cx),
            self.poll_pipes(cx),
            self.poll_sample(cx),
            self.poll_tools(cx),
            self.poll_clock(),
        ];
        if polled.iter().any(Poll::is_ready) { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_tools(&mut self, cx: &mut Context) -> Poll<()> {
        let mut state = self.shared.state.lock();
        let Some((script, record)) = state.waiting_for_tools() else { return Poll::Pending };
        if let Some(wait) = &mut record.wait
            && wait.poll(cx).is_pending()
        {
            match &mut self.slot {
                Slot::Live(live) if wait.should_ask(self.interpreter) => {
                    live.channel.send(&ToInterpreter::Inspect { script, source: &record.source })
                }
                _ => return Poll::Pending,
            }
        } else {
            record.wait = None;
        }
        Poll::Ready(())
    }

    /// Tells the lifecycle when the script begins or stops waiting on a person. No waker is needed,
    /// because the call notifies `Shared::changed`, which wakes the driver.
    fn poll_clock(&mut self) -> Poll<()> {
        let changed =
            |script: &&mut RunningScript| script.is_paused != script.calls.waits_on_person();
        let Some(script) = self.script.as_mut().filter(changed) else { return Poll::Pending };
        script.is_paused = !script.is_paused;
        let held = Event::Paused(script.id, script.is_paused);
        self.report(held);
        Poll::Ready(())
    }

    fn poll_answers(&mut self, cx: &mut Context) -> Poll<()> {
        match (&mut self.script, &mut self.slot) {
            (Some(script), Slot::Live(interpreter)) => {
                script.calls.poll_answers(cx, &mut interpreter.channel)
            }
            _ => Poll::Pending,
        }
    }

    fn poll_interpreter(&mut self, cx: &mut Context) -> Poll<()> {
        match &mut self.slot {
            Slot::Empty => return Poll::Pending,
            Slot::Busy(job) => match ready!(job.poll_unpin(cx)) {
                Ok((interpreter, fallback)) => {
                    self.install(interpreter);
                    self.report(Event::Prepared(self.interpreter, fallback));
                }
                Err(cause) => {
                    self.slot = Slot::Empty;
                    self.report(Event::Failed(self.interpreter, cause));
                }
            },
            Slot::Live(interpreter) => match ready!(interpreter.poll_message(cx)) {
                Message::Frame(frame) => {
                    self.receive(frame).unwrap_or_else(|death| self.died(death))
                }
                Message::Died(death) => self.died(death),
                Message::CopyDied => self.report(Event::CopyLost(self.interpreter, NoCopy::Killed)),
            },
        }
        Poll::Ready(())
    }

    /// Handles this frame, and any further frames that the channel has already read.
    fn receive(&mut self, frame: Frame) -> Result<(), Death> {
        let Slot::Live(interpreter) = &mut self.slot else { return Ok(()) };
        let mut next = Some(frame);
        while let Some(frame) = next {
            match (frame.decode().map_err(ChannelError::from)?, &mut self.script) {
                // The script may have been sent or aborted since the interpreter was asked.
                (FromInterpreter::Names { script, names }, _) => {
                    let records = &mut self.shared.state.lock().records;
                    let wait = records.get_mut(&script).and_then(|record| record.wait.as_mut());
                    wait.into_iter().for_each(|wait| wait.narrow(&names));
                }
                (FromInterpreter::Imported(module), Some(_)) => {
                    self.pool.warming.note_import(module)
                }
                (FromInterpreter::Compiled(file), Some(_)) => self.pool.warming.note_compiled(file),
                (message, Some(script)) => {
                    let done = script.receive(message, frame.size(), &mut interpreter.channel)?;
                    if let Some(done) = done {
                        return self.done(*done);
                    }
                }
                (_, None) => return Err(ChannelError::OutOfTurn.into()),
            }
            next = interpreter.channel.take()?;
        }
        Ok(())
    }

    fn done(&mut self, done: Done) -> Result<(), Death> {
        let (Some(script), Slot::Live(interpreter)) = (&mut self.script, &mut self.slot) else {
            return Ok(());
        };
        interpreter.leftovers = done.leftovers.clone();
        self.sampler.script_ended(script.sent, interpreter, &done)?;
        // If the script left child processes, the interpreter gets new pipes. The children keep the
        // old pipes, so what they print cannot reach a later result.
        let renewed = done.leftovers.has_children.then(|| interpreter.renew_pipes()).transpose();
        let renewed = renewed.map_err(|error| Limit::NoPipes(error.into()))?;
        let mut state = self.shared.state.lock();
        // If an abort came first, the rollback copy is about to take over. The copy writes to the
        // old pipes, so the driver must keep those.
        let is_accepted = state.lifecycle.running() == Some(script.id);
        let event = Event::Done {
            exec: script.id,
            code: done.exit_code.into(),
            timed_out: done.was_interrupted,
        };
        state.lifecycle.handle(event, Instant::now());
        drop(state);
        if let Some(pipes) = renewed.filter(|_| is_accepted) {
            for mut pipe in mem::replace(&mut self.pipes, Pipe::pair(pipes).into()) {
                pipe.drain(|stream, bytes| script.record.push(stream, bytes));
                tokio::spawn(pipe.discard());
            }
        }
        script.done = is_accepted.then_some(done);
        Ok(())
    }

    fn died(&self, death: Death) {
        tracing::debug!(runner = self.label, ?death, "the interpreter died");
        self.report(Event::Died(self.interpreter, death));
    }

    fn poll_pipes(&mut self, cx: &mut Context) -> Poll<()> {
        let mut record = self.script.as_mut().map(|script| &mut script.record);
        if let Some(record) = &mut record {
            ready!(record.poll_streamed(cx));
        }
        let mut progress = Poll::Pending;
        self.pipes.retain_mut(|pipe| {
            let polled = pipe.poll_read(cx, |stream, bytes| {
                record.iter_mut().for_each(|record| record.push(stream, bytes))
            });
            if polled.is_ready() {
                progress = Poll::Ready(());
            }
            polled != Poll::Ready(false)
        });
        progress
    }

    fn poll_sample(&mut self, cx: &mut Context) -> Poll<()> {
        let Slot::Live(interpreter) = &mut self.slot else { return Poll::Pending };
        let passed =
            ready!(self.sampler.poll(cx, self.interpreter, interpreter, self.script.is_some()));
        passed.into_iter().for_each(|event| self.report(event));
        Poll::Ready(())
    }
}

impl Drop for Driver {
    /// If the async runtime shuts down, no exec may be left waiting for this driver.
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.lifecycle.dispose();
        state.records.clear();
    }
}
