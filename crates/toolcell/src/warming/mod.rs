//! Learns what scripts import, and in the background makes that quick for later sessions: it compiles
//! bytecode, keeps matplotlib's font list, and starts a template that has the libraries loaded.
//!
//! Nothing here can fail a script. Whatever goes wrong leaves a library as slow as it is without it.

mod bytecode;

use std::collections::{BTreeSet, HashSet};
use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use toolcell_protocol::libraries::{self, LIBRARIES};

use crate::cache::{Cache, DAY, LastUsed};
use crate::cause::{Obstacle, StartFailure};
use crate::installation::Python;
use crate::process::{Budget, Template, WarmFailure, WarmRequest};
use crate::settings::Settings;
use crate::workspace::{Folder, Home};

/// The most source files that one runtime compiles for one state of its installation. Scripts report
/// them, so there must be a bound.
const MOST_SOURCES: usize = 20_000;
const LONGEST_PATH: usize = 512;
/// A warm template may hold an eighth of the total memory limit, and no more than this.
const MOST_MEMORY: u64 = 1 << 30;
const RETRY_AFTER: Duration = Duration::from_secs(600);
const FONT_MODULE: &str = "matplotlib.font_manager";

static MODULES: LazyLock<Vec<String>> = LazyLock::new(|| libraries::modules().collect());

pub struct Warming {
    settings: Arc<Settings>,
    budget: Arc<Budget>,
    tasks: TaskTracker,
    state: Mutex<State>,
    activity: watch::Sender<Activity>,
}

#[derive(Default)]
struct State {
    /// The Python that scripts run on, and the runtime's root folder, once there is a template.
    place: Option<(Python, Arc<Folder>)>,
    template: Option<Arc<Template>>,
    /// The well-known modules that scripts have imported since the last round of work.
    imported: BTreeSet<String>,
    /// The modules that are to be warm, also if the cache cannot be written.
    wanted: LastUsed,
    /// The modules that could not be warmed. They are tried again when the installation changes.
    failed: Vec<String>,
    /// When a template last failed with no module to blame.
    last_failure: Option<Instant>,
    uncompiled: Vec<PathBuf>,
    /// Every source that was ever in `uncompiled`, as the host may be unable to write bytecode either.
    reported: HashSet<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Activity {
    #[default]
    Idle,
    Working,
    /// There is news that the work under way, if any, does not know of.
    Due,
}

impl Warming {
    pub fn new(settings: Arc<Settings>, budget: Arc<Budget>, tasks: TaskTracker) -> Self {
        Self { settings, budget, tasks, state: Mutex::default(), activity: Default::default() }
    }

    /// Begins with the remembered modules. Call it for each new cold template.
    pub fn start(&self, python: &Python, root: Arc<Folder>) {
        let mut state = self.state.lock();
        state.place = Some((python.clone(), root));
        state.last_failure = None;
        state.failed.clear();
        state.reported.clear();
        self.activity.send_replace(Activity::Due);
    }

    /// A script, which is not trusted, says that it has imported this module.
    pub fn note_import(&self, module: &str) {
        if let Some(module) = MODULES.iter().find(|known| *known == module) {
            self.state.lock().imported.insert(module.clone());
            self.activity.send_replace(Activity::Due);
        }
    }

    /// A script, which is not trusted, says that it had to compile this file.
    pub fn note_compiled(&self, source: &str) {
        let mut state = self.state.lock();
        let has_room = state.reported.len() < MOST_SOURCES && source.len() <= LONGEST_PATH;
        if has_room && state.reported.insert(source.into()) {
            state.uncompiled.push(source.into());
            self.activity.send_replace(Activity::Due);
        }
    }

    /// The warm template, unless it has died or the installation has changed under it.
    fn template(&self) -> Option<Arc<Template>> {
        let template = &mut self.state.lock().template;
        if template.take_if(|template| !template.is_current()).is_some() {
            self.activity.send_replace(Activity::Due);
        }
        template.clone()
    }

    /// The warm template, if a session that begins with this script may use it. The script may set
    /// a variable that a warm library has read already. If it only mentions the variable, that costs
    /// nothing but time.
    pub fn template_for(&self, first_script: &str) -> Option<Arc<Template>> {
        let mut variables = LIBRARIES.iter().flat_map(|library| library.fixed_variables);
        self.template().filter(|_| !variables.any(|variable| first_script.contains(variable)))
    }

    /// Waits until all that is known so far has been acted on.
    pub async fn settled(&self) {
        self.activity.subscribe().wait_for(|activity| *activity == Activity::Idle).await.ok();
    }

    pub fn close(&self) {
        drop(mem::take(&mut *self.state.lock()));
    }

    /// Does the work until the future is dropped. `on_change` is called when the template has changed.
    pub async fn run(&self, on_change: impl Fn()) {
        let mut activity = self.activity.subscribe();
        loop {
            // It also works once a day without news, so that unused modules expire.
            let news = activity.wait_for(|activity| *activity == Activity::Due).map(drop);
            tokio::time::timeout(DAY, news).await.ok();
            self.activity.send_replace(Activity::Working);
            if self.work().await {
                on_change();
            }
            self.activity.send_if_modified(|activity| {
                let is_done = *activity == Activity::Working;
                *activity = if is_done { Activity::Idle } else { *activity };
                is_done
            });
        }
    }

    /// Returns whether the warm template has changed.
    async fn work(&self) -> bool {
        let Some((python, root)) = self.state.lock().place.clone() else { return false };
        let cache = Cache::of(&self.settings, &python);
        let imported = Vec::from_iter(mem::take(&mut self.state.lock().imported));
        let modules = self.wanted_modules(&cache, &imported);
        let sources = mem::take(&mut self.state.lock().uncompiled);
        if !sources.is_empty() {
            bytecode::compile(sources, &python, &self.settings).await.ok();
        }

        if !self.settings.warm_imports {
            if imported.iter().any(|module| module == FONT_MODULE) && cache.font_list().is_none() {
                // The template stores the font list, and is of no other use.
                self.start_template(vec![FONT_MODULE.into()], &root).await;
            }
            return false;
        }
        if modules == self.template().as_ref().map_or(&[][..], |it| it.warm_modules()) {
            return false;
        }
        let mut replacement = None;
        if !modules.is_empty() {
            let Some(template) = self.start_template(modules, &root).await else { return false };
            replacement = Some(Arc::new(template));
        }
        self.state.lock().template = replacement;
        true
    }

    /// Merges the new imports with the remembered ones, which other hosts may have changed.
    fn wanted_modules(&self, cache: &Cache, imported: &[String]) -> Vec<String> {
        let (mut wanted, failed) = {
            let state = self.state.lock();
            (state.wanted.clone(), state.failed.clone())
        };
        cache.update_imports(&mut wanted, imported, &failed);
        let modules =
            MODULES.iter().filter(|module| wanted.contains_key(*module)).cloned().collect();
        self.state.lock().wanted = wanted;
        modules
    }

    async fn start_template(&self, modules: Vec<String>, root: &Arc<Folder>) -> Option<Template> {
        // Older templates last while they have sessions, so their number needs a bound too.
        let share = self.budget.limit / 8;
        let has_just_failed =
            self.state.lock().last_failure.is_some_and(|at| at.elapsed() < RETRY_AFTER);
        if self.budget.reserved() > share || has_just_failed {
            return None;
        }
        let home = root.inner("workspace-").and_then(|empty| Home::new(root, empty.into())).ok()?;
        let request = WarmRequest { modules, home, memory_limit: share.min(MOST_MEMORY) };
        let started =
            Template::start_warm(&self.settings, &root.path, &self.tasks, request, &self.budget);
        match started.await {
            Ok((template, uncompiled)) => {
                uncompiled.iter().for_each(|source| self.note_compiled(source));
                Some(template)
            }
            Err(WarmFailure { module, cause }) => {
                tracing::info!(module, ?cause, "a library stays cold");
                match module {
                    Some(module) => self.give_up(&module, &cause),
                    None => self.state.lock().last_failure = Some(Instant::now()),
                }
                None
            }
        }
    }

    /// Leaves a module cold, with its submodules, and tries the others again.
    fn give_up(&self, module: &str, cause: &StartFailure) {
        // Once memory is short, the rest of the package would fail one by one, each in a new template.
        let scope = match cause {
            StartFailure::Unforkable { obstacle: Obstacle::TooLarge(_), .. } => {
                module.split('.').next().unwrap_or(module)
            }
            _ => module,
        };
        let later = MODULES.iter().skip_while(|name| *name != module);
        let is_within = |name: &&String| format!("{name}.").starts_with(&format!("{scope}."));
        self.state.lock().failed.extend(later.filter(is_within).cloned());
        self.activity.send_replace(Activity::Due);
    }
}
