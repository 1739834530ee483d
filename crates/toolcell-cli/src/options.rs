//! The options that all commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use toolcell::{Settings, Spelling, Tools, Workspace};
use toolcell_mcp::{Config, Globs, Servers, Status};

use crate::error::Error;
use crate::settings::SettingOptions;

#[derive(Args)]
pub struct Options {
    /// MCP servers to offer as tools: the file that Claude, Cursor, VS Code, Codex or Gemini CLI
    /// uses. Its commands run outside the sandbox. May be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Under `serve`, run these tools without asking, such as 'git--*'. May be repeated
    #[arg(long, value_name = "TOOL_GLOB")]
    allow: Vec<String>,
    /// Hide these tools, whatever is allowed. May be repeated
    #[arg(long, value_name = "TOOL_GLOB")]
    deny: Vec<String>,
    /// The scripts' working directory, which they may write in [default: a new temporary folder,
    /// kept if it has files]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingOptions<false>,
}

impl Options {
    pub fn settings(&self) -> Settings {
        self.settings.apply(Settings {
            spelling: Spelling::Command,
            keep_workspaces: true,
            // `run` has one session, which is idle only while it waits for a slow server or a slow
            // reader of its output. That wait must not cost the session its variables.
            idle_reclaim: Duration::MAX,
            spares: 0,
            ..Settings::default()
        })
    }

    pub fn servers(&self, settings: &Settings) -> Result<Servers, Error> {
        let mut config = Config { deny: Globs::new(&self.deny), ..Config::default() };
        for path in &self.config {
            config.extend(Config::load(path)?);
        }
        Ok(Servers::start(config, settings))
    }

    pub fn allowed(&self) -> Globs {
        Globs::new(&self.allow)
    }

    /// Reports unused patterns and failed servers, and returns whether any server has failed.
    pub fn report_servers(&self, servers: &Servers) -> bool {
        self.report_unused_globs(servers);
        servers.failures().inspect(|(name, cause)| report_failure(name, cause)).count() > 0
    }

    /// Warns of each `--allow` or `--deny` pattern that matches no tool, because a misspelt
    /// `--deny` would leave its tool callable.
    pub fn report_unused_globs(&self, servers: &Servers) {
        if servers.statuses().any(|(_, status)| status == Status::Starting) {
            return;
        }
        let allowed = self.allowed();
        servers.catalog().iter().for_each(|(_, tool)| _ = allowed.matches(&tool.name));
        for (option, globs) in [("--allow", &allowed), ("--deny", servers.denied())] {
            for glob in globs.unused() {
                say!("{option} {glob:?} matches no tool. Names look like server--tool.");
            }
        }
    }

    pub fn has_workspace(&self) -> bool {
        self.workspace.is_some()
    }

    pub fn workspace(&self) -> Result<Option<Workspace>, Error> {
        let open = |path: &PathBuf| {
            Workspace::at(path).map_err(|error| Error::Workspace(path.clone(), error))
        };
        self.workspace.as_ref().map(open).transpose()
    }
}

pub fn report_failure(server: &str, cause: &str) {
    say!("MCP server {server:?} is not available: {cause}");
}
