//! A runtime's templates and its spare interpreters.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::cause::StartFailure;
use crate::linux::descriptors::Reservation;
use crate::process::{Budget, Interpreter, Template};
use crate::settings::Settings;
use crate::warming::Warming;
use crate::workspace::{Folder, Home, Workspace};

const STARTS_AT_ONCE: usize = 4;

type Started = Result<Arc<Template>, StartFailure>;

pub struct Pool {
    pub settings: Arc<Settings>,
    pub budget: Arc<Budget>,
    pub warming: Arc<Warming>,
    pub closed: CancellationToken,
    /// Every task that must end before the runtime counts as closed.
    pub tasks: TaskTracker,
    /// Notified whenever a script has settled.
    pub settled: Notify,
    executor: Handle,
    /// Limits how many interpreters start at once for runners, because a start holds more
    /// descriptors than a running session does.
    starts: Semaphore,
    state: Mutex<PoolState>,
    /// Ends the warming when the pool is dropped without a `close`.
    _close_on_drop: DropGuard,
}

#[derive(Default)]
struct PoolState {
    /// The template's start, if one is in progress. The reference is weak, so when the last waiter
    /// gives up, the start is dropped and its process killed.
    starting: Option<WeakShared<BoxFuture<'static, Started>>>,
    /// The template without warm imports.
    cold: Option<Arc<Template>>,
    spares: VecDeque<(Home, Interpreter)>,
    spares_starting: usize,
    root: Option<Arc<Folder>>,
}

impl Pool {
    pub fn new(settings: Settings) -> Arc<Self> {
        let budget = Arc::new(Budget::new(settings.total_memory_limit));
        let (settings, tasks) = (Arc::new(settings), TaskTracker::new());
        let warming = Arc::new(Warming::new(settings.clone(), budget.clone(), tasks.clone()));
        let closed = CancellationToken::new();
        let pool = Arc::new(Self {
            budget,
            settings,
            warming: warming.clone(),
            closed: closed.clone(),
            tasks,
            settled: Notify::new(),
            executor: Handle::current(),
            starts: Semaphore::new(STARTS_AT_ONCE),
            state: Mutex::default(),
            _close_on_drop: closed.clone().drop_guard(),
        });
        let weak = Arc::downgrade(&pool);
        pool.spawn(async move {
            let replace_spares = || weak.upgrade().iter().for_each(Self::replace_spares);
            closed.run_until_cancelled(warming.run(replace_spares)).await;
            warming.close();
        });
        pool
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(task, &self.executor);
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.tasks.close();
        drop(std::mem::take(&mut *self.state.lock()));
    }

    /// Returns the root folder, which holds the runtime's temporary folders, and makes it if
    /// needed.
    fn root(&self) -> io::Result<Arc<Folder>> {
        let mut state = self.state.lock();
        if let Some(root) = state.root.as_ref().filter(|root| root.restore().is_ok()) {
            return Ok(root.clone());
        }
        let root = Folder::root().map_err(|error| {
            let within = std::env::temp_dir();
            io::Error::new(
                error.kind(),
                format!("cannot make a folder in {} (TMPDIR): {error}", within.display()),
            )
        })?;
        let sweeping = root.clone();
        self.tasks.spawn_blocking_on(move || sweeping.sweep_siblings(), &self.executor);
        Ok(state.root.insert(root).clone())
    }

    pub fn kept_workspace(&self) -> io::Result<Workspace> {
        Ok(self.root()?.kept_sibling()?.into())
    }

    fn new_home(&self, workspace: Option<Workspace>) -> io::Result<Home> {
        let root = self.root()?;
        let workspace = match workspace {
            Some(workspace) => workspace,
            None if self.settings.keep_workspaces => root.kept_sibling()?.into(),
            None => root.inner("workspace-")?.into(),
        };
        Home::new(&root, workspace)
    }

    /// Returns the folders for a new runner, with a spare interpreter if one can be used. A spare
    /// is already confined to its own folders, so it cannot serve a given `workspace`.
    pub fn home(
        self: &Arc<Self>,
        workspace: Option<Workspace>,
    ) -> io::Result<(Home, Option<Interpreter>)> {
        while workspace.is_none()
            && let Some((home, spare)) = { self.state.lock().spares.pop_front() }
        {
            if spare.is_alive() && spare.has_same_folders(&home) {
                self.restock();
                return Ok((home, Some(spare)));
            }
        }
        Ok((self.new_home(workspace)?, None))
    }

    /// The template for a session that begins with this script: the warm one if that may be used.
    pub async fn template(&self, first_script: &str) -> Started {
        match self.warming.template_for(first_script) {
            Some(warm) => Ok(warm),
            None => self.cold_template().await,
        }
    }

    /// Whether an interpreter that has run no script is as good as a new one would be.
    pub fn is_up_to_date(&self, interpreter: &Interpreter, first_script: &str) -> bool {
        match self.warming.template_for(first_script) {
            Some(warm) => Arc::ptr_eq(&warm, &interpreter.template),
            None => {
                interpreter.template.warm_modules().is_empty() && interpreter.template.is_current()
            }
        }
    }

    async fn cold_template(&self) -> Started {
        let root = self.root()?;
        let start = {
            let mut state = self.state.lock();
            if let Some(template) = state.cold.as_ref().filter(|template| template.is_current()) {
                return Ok(template.clone());
            }
            state.spares.retain(|(_, spare)| spare.template.is_current());
            let under_way = state.starting.as_ref().and_then(WeakShared::upgrade);
            let start = under_way
                .filter(|start| {
                    start.peek().is_none_or(|it| it.as_ref().is_ok_and(|it| it.is_current()))
                })
                .unwrap_or_else(|| {
                    let (settings, tasks) = (self.settings.clone(), self.tasks.clone());
                    let (root, warming) = (root.clone(), self.warming.clone());
                    let start = async move {
                        let started = tokio::time::timeout(
                            settings.start_timeout,
                            Template::start(&settings, &root.path, &tasks),
                        );
                        let template = started.await.map_err(|_| StartFailure::NotReady)??;
                        warming.start(&template.python, root);
                        Ok(Arc::new(template))
                    };
                    start.boxed().shared()
                });
            state.starting = start.downgrade();
            start
        };
        let template = start.await?;
        self.update_unless_closed(|state| state.cold = Some(template.clone()));
        Ok(template)
    }

    /// Starts an interpreter for a runner that got no spare, or whose interpreter was lost.
    pub async fn interpreter(
        self: Arc<Self>,
        home: Home,
        first_script: String,
    ) -> Result<Interpreter, StartFailure> {
        let mut template = self.template(&first_script).await?;
        let _turn = self.starts.acquire().await;
        let mut started = Interpreter::start(template.clone(), &self.settings, &home, false).await;
        if started.is_err() && !template.is_alive() {
            template = self.template(&first_script).await?;
            started = Interpreter::start(template, &self.settings, &home, false).await;
        }
        self.restock();
        started.map_err(|cause| Reservation::new(0).err().unwrap_or(cause))
    }

    /// Makes the missing spares, and returns when these are ready.
    pub async fn fill(&self) {
        while let Some(_reserved) = SpareReservation::new(self) {
            let Ok(template) = self.template("").await else { return };
            template.warm_up();
            let Ok(home) = self.new_home(None) else { return };
            match Interpreter::start(template, &self.settings, &home, true).await {
                Ok(spare) => {
                    self.update_unless_closed(|state| state.spares.push_back((home, spare)))
                }
                Err(cause) => return tracing::warn!(?cause, "no spare interpreter could be made"),
            }
        }
    }

    fn replace_spares(self: &Arc<Self>) {
        let outdated = std::mem::take(&mut self.state.lock().spares);
        drop(outdated);
        self.restock();
    }

    fn restock(self: &Arc<Self>) {
        if self.settings.spares == 0 || self.state.lock().cold.is_none() {
            return;
        }
        let pool = self.clone();
        self.spawn(async move {
            let fill = async {
                // Making a spare takes processor time, so a quick script gets a moment to finish
                // first.
                tokio::time::timeout(Duration::from_millis(3), pool.settled.notified()).await.ok();
                tokio::task::yield_now().await;
                std::thread::yield_now(); // A host thread awaiting the result runs first too.
                pool.fill().await;
            };
            pool.closed.run_until_cancelled(fill).await;
        });
    }

    fn update_unless_closed(&self, store: impl FnOnce(&mut PoolState)) {
        let mut state = self.state.lock();
        if !self.closed.is_cancelled() {
            store(&mut state);
        }
    }
}

/// Counts a spare while it starts, so that no more are started than the settings ask for.
struct SpareReservation<'a>(&'a Pool);

impl<'a> SpareReservation<'a> {
    fn new(pool: &'a Pool) -> Option<Self> {
        let mut state = pool.state.lock();
        (state.spares.len() + state.spares_starting < pool.settings.spares
            && !pool.closed.is_cancelled())
        .then(|| {
            state.spares_starting += 1;
            Self(pool)
        })
    }
}

impl Drop for SpareReservation<'_> {
    fn drop(&mut self) {
        self.0.update_unless_closed(|state| state.spares_starting -= 1);
    }
}
