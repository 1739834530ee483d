//! Has a starting template import well-known libraries, within limits of time and memory.

use std::time::Duration;

use toolcell_protocol::{FromTemplate, ToTemplate};

use super::launch::{Configured, receive};
use crate::cache::Cache;
use crate::cause::{ChannelError, Obstacle, StartFailure};
use crate::channel::Channel;
use crate::installation::Fingerprint;
use crate::linux::{forkable, usage};
use crate::settings::Settings;
use crate::workspace::Home;

/// One module may take this many times the start timeout. It is imported at a low priority, and may
/// have no bytecode.
const TIMEOUTS_PER_MODULE: u32 = 4;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(25);

pub struct WarmRequest {
    pub modules: Vec<String>,
    /// Empty folders, which the libraries get in place of a session's.
    pub home: Home,
    pub memory_limit: u64,
}

/// Why there is no warm template.
pub struct WarmFailure {
    /// The module that is to blame, if any is.
    pub module: Option<String>,
    pub cause: StartFailure,
}

impl<E: Into<StartFailure>> From<E> for WarmFailure {
    fn from(cause: E) -> Self {
        Self { module: None, cause: cause.into() }
    }
}

/// What a template has imported ahead of time.
#[derive(Default)]
pub struct Warmed {
    pub modules: Vec<String>,
    /// The memory that those imports took.
    pub bytes: u64,
    /// Covers each package's `__init__.py`, which a change by hand is most likely to touch.
    pub packages: Fingerprint,
}

impl WarmRequest {
    /// Also returns the source files that had no bytecode.
    pub(super) async fn carry_out(
        self,
        channel: &mut Channel,
        template: &Configured,
        settings: &Settings,
    ) -> Result<(Warmed, Vec<String>), WarmFailure> {
        let (pid, python) = (template.tree.template, &template.python);
        let packages = self.modules.iter().filter(|module| !module.contains('.'));
        let files = packages.flat_map(|package| {
            python.site_packages.iter().map(move |folder| folder.join(package).join("__init__.py"))
        });
        let packages = Fingerprint::of(files.filter(|file| file.exists()));
        let before = usage::anonymous_memory(pid)?;

        let [workspace, scratch] = self.home.folders().map(Into::into);
        let installation = python.library_folders().into_iter().map(Into::into).collect();
        channel.send(&ToTemplate::BeginWarming { workspace, scratch, installation });
        for module in &self.modules {
            let ruleset = template.confinement.as_ref().map(|it| it.ruleset(self.home.folders()));
            channel
                .send_with(&ToTemplate::Warm(module.clone()), Vec::from_iter(ruleset.transpose()?));
            let imported = self.await_import(channel, template, module);
            let limit = settings.start_timeout.saturating_mul(TIMEOUTS_PER_MODULE);
            let imported = tokio::time::timeout(limit, imported).await;
            let blame = |cause| WarmFailure { module: Some(module.clone()), cause };
            imported.unwrap_or(Err(StartFailure::NotReady)).map_err(blame)?;
        }

        channel.send(&ToTemplate::FinishWarming);
        let finished = tokio::time::timeout(settings.start_timeout, receive(channel, "")).await;
        let FromTemplate::Warmed { uncompiled, font_list } =
            finished.unwrap_or(Err(StartFailure::NotReady))?
        else {
            return Err(ChannelError::OutOfTurn.into());
        };
        let cache = Cache::of(settings, python);
        if let Some(font_list) = font_list.filter(|_| cache.font_list().is_none()) {
            cache.store_font_list(font_list);
        }
        let bytes = usage::anonymous_memory(pid)?.saturating_sub(before);
        Ok((Warmed { modules: self.modules, bytes, packages }, uncompiled))
    }

    async fn await_import(
        &self,
        channel: &mut Channel,
        template: &Configured,
        module: &str,
    ) -> Result<(), StartFailure> {
        let pid = template.tree.template;
        let unforkable =
            |obstacle| StartFailure::Unforkable { module: Some(module.into()), obstacle };
        loop {
            let answer =
                tokio::time::timeout(MEMORY_CHECK_INTERVAL, receive(channel, module)).await;
            let held = usage::anonymous_memory(pid)?;
            if held > self.memory_limit {
                return Err(unforkable(Obstacle::TooLarge(held)));
            }
            if let Ok(answer) = answer {
                answer?;
                return forkable::check(pid).await.map_err(unforkable);
            }
        }
    }
}
