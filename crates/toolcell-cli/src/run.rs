//! `toolcell run`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgMatches, Args};
use futures_util::future::FusedFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use toolcell::{
    ExecOptions, Media, Output, Runner, RunnerOptions, Runtime, Settings, Stream, Tools,
};
use toolcell_mcp::{Servers, Status};

use crate::error::{Error, ScriptError};
use crate::options::{Options, report_failure};
use crate::printer::Printer;

/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// How long the command waits at its end for bytecode and the font list to be stored.
const CACHE_WAIT: Duration = Duration::from_secs(30);

const AFTER_HELP: &str = "\
A script is ordinary Python, and may also use top-level await. Tool `t` of server `s` is the async \
function `s__t`, and list(tools) gives all names. A script runs in the workspace, not in the current \
folder.

The exit code is that of the last script that failed, 130 after Ctrl-C, or 2 for a bad option, \
script path or configuration.

Examples:
  toolcell run --config mcp.json report.py
  toolcell run --config mcp.json -c 'print(list(tools))'
  toolcell run --workspace data --python .venv/bin/python load.py analyse.py";

#[derive(Args)]
#[command(after_help = AFTER_HELP, arg_required_else_help = true)]
pub struct Run {
    /// Python files, or - for standard input
    #[arg(value_name = "SCRIPT", required_unless_present = "code")]
    scripts: Vec<PathBuf>,
    /// A script given as text. May be repeated, and mixed with files
    #[arg(short, value_name = "CODE", allow_hyphen_values = true)]
    code: Vec<String>,
    /// Print one JSON result per line, instead of streaming the output
    #[arg(long)]
    json: bool,
    /// Go on after a script fails
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    options: Options,
}

impl Run {
    pub async fn run(self, matches: &ArgMatches) -> Result<u8, Error> {
        // The one session starts at once, so it could not gain from a warm template.
        let settings = Settings { warm_imports: false, ..self.options.settings() };
        let scripts = self.read_scripts(matches, &settings)?;
        let workspace = self.options.workspace()?;
        let servers = self.options.servers(&settings)?;
        let stop = crate::stop_signal()?;

        let runtime = Runtime::new(settings);
        let options = RunnerOptions { label: "run".into(), workspace };
        let runner = runtime.runner_with(servers.clone(), options)?;
        let workspace = runner.workspace().borrowed();
        let mut session = Session { run: &self, runner, servers, reported: HashSet::new() };
        let mut stop = std::pin::pin!(stop.fuse());
        let code = session.run_all(scripts, stop.as_mut()).await;
        if !stop.is_terminated() {
            // The next run is quicker with the bytecode and the font list that this one lacked.
            session.runner.dispose();
            tokio::select! {
                _ = tokio::time::timeout(CACHE_WAIT, runtime.warmed()) => {}
                _ = stop => {}
            }
        }

        session.report_servers(true);
        self.options.report_unused_globs(&session.servers);
        runtime.close().await;
        session.servers.close().await;
        if !self.options.has_workspace() && workspace.path().exists() {
            say!("the scripts' files are in {}", workspace.path().display());
        }
        Ok(code)
    }

    /// Reads all scripts, in command-line order, so that a wrong path is found before any has run.
    fn read_scripts(
        &self,
        matches: &ArgMatches,
        settings: &Settings,
    ) -> Result<Vec<String>, Error> {
        let read = |path: &PathBuf| {
            read_script(path, settings).map_err(|error| match path == Path::new("-") {
                true => Error::Script("on standard input".into(), error),
                false => Error::Script(path.display().to_string(), error),
            })
        };
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let files = places("scripts").zip(self.scripts.iter().map(read));
        let mut scripts: Vec<_> =
            files.chain(places("code").zip(self.code.iter().cloned().map(Ok))).collect();
        scripts.sort_by_key(|(place, _)| *place);
        scripts.into_iter().map(|(_, script)| script).collect()
    }
}

fn read_script(path: &Path, settings: &Settings) -> Result<String, ScriptError> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take((settings.source_limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    settings.check_source(bytes.len())?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        ScriptError::NotUtf8(valid.split(|byte| *byte == b'\n').count())
    })
}

struct Session<'a> {
    run: &'a Run,
    runner: Runner,
    servers: Servers,
    reported: HashSet<String>,
}

impl Session<'_> {
    async fn run_all(
        &mut self,
        scripts: Vec<String>,
        stop: impl Future<Output = (u8, &'static str)>,
    ) -> u8 {
        let mut stop = std::pin::pin!(stop);
        let mut code = 0;
        let started = |(name, _)| self.servers.ready(Some(&format!("{name}--")));
        let mut starting = FuturesUnordered::from_iter(self.servers.statuses().filter_map(started));
        for script in scripts {
            let mut stopped = (&mut stop).now_or_never();
            self.report_servers(false);
            let Printer { output, on_call, mut printed } = Printer::start();
            let streamed = (!self.run.json).then(|| output.clone());
            let mut exec = self.runner.exec_with(
                script,
                ExecOptions { output: streamed, on_call: Some(on_call), ..ExecOptions::default() },
            );
            let result = loop {
                if let Some((_, reason)) = stopped {
                    self.runner.abort(reason);
                }
                tokio::select! {
                    biased;
                    // A server's failure is reported ahead of the output of a script that needs it.
                    Some(()) = starting.next() => self.report_servers(false),
                    result = &mut exec => break result,
                    signalled = &mut stop, if stopped.is_none() => stopped = Some(signalled),
                    () = output.closed(), if stopped.is_none() => stopped = Some((BROKEN_PIPE, "its output was closed")),
                }
            };
            if self.run.json {
                let line = serde_json::json!(result).to_string() + "\n";
                output.send(Output { stream: Stream::Stdout, bytes: line.into() }).await.ok();
            }
            drop(output);

            if stopped.is_none() {
                stopped = tokio::select! {
                    printed = &mut printed => match printed {
                        Ok(Err(error)) => return unwritable(&error),
                        _ => None,
                    },
                    signalled = &mut stop => Some(signalled),
                };
            }
            result.images.iter().for_each(|image| self.save(image));
            if let Some((code, _)) = stopped {
                // The wait for the output is bounded, because a reader that has stalled must not
                // keep the command alive.
                return match tokio::time::timeout(Duration::from_secs(1), printed).await {
                    Ok(Ok(Err(error))) if code == BROKEN_PIPE => unwritable(&error),
                    _ => code,
                };
            }
            if result.return_code != 0 {
                if result.exception.as_deref() == Some("FileNotFoundError")
                    && !self.run.options.has_workspace()
                {
                    say!("scripts run in a new, empty folder. Name another with --workspace.");
                }
                code = result.return_code as u8;
                if !self.run.keep_going {
                    break;
                }
            }
        }
        code
    }

    fn save(&self, image: &Media) {
        let workspace = self.runner.workspace();
        let created = workspace.create_new(image.mime_type.replace('/', "."));
        match created.and_then(|(path, mut file)| file.write_all(&image.data).map(|()| path)) {
            Ok(path) => say!("an image is saved as {}", workspace.path().join(path).display()),
            Err(error) => say!("an image could not be saved: {error}"),
        }
    }

    /// Reports each failed server once. With `at_end`, also reports servers that are still
    /// starting.
    fn report_servers(&mut self, at_end: bool) {
        for (name, status) in self.servers.statuses() {
            match status {
                Status::Failed(cause) if self.reported.insert(name.into()) => {
                    report_failure(name, &cause)
                }
                Status::Starting if at_end && !self.reported.contains(name) => {
                    say!(
                        "MCP server {name:?} was still starting when the scripts ended; none named it"
                    )
                }
                _ => {}
            }
        }
    }
}

fn unwritable(error: &io::Error) -> u8 {
    if error.kind() == io::ErrorKind::BrokenPipe {
        return BROKEN_PIPE;
    }
    say!("cannot write the output: {error}");
    1
}
