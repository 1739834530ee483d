//! The `toolcell` command, as a library function so that the Python package can provide it too.

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if the stream is closed.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stderr(), "toolcell: {}", format_args!($($text)*)).ok();
    }};
}

mod doctor;
mod error;
mod options;
mod printer;
mod run;
mod serve;
mod settings;
mod tools;

use std::ffi::OsString;
use std::io;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use error::Error;

/// The exit code for a bad option, script path or configuration, as clap uses it.
const USAGE: u8 = 2;

/// Runs Python scripts that call MCP tools as async functions: in real CPython, sandboxed, with
/// variables that last from script to script.
#[derive(Parser)]
#[command(name = "toolcell", bin_name = "toolcell", version, max_term_width = 100)]
#[command(after_help = "Set TOOLCELL_LOG=debug to see logs on standard error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run scripts in one session, in order
    Run(run::Run),
    /// Put MCP servers behind two tools, code_execution and search_tools, as one MCP server
    Serve(serve::Serve),
    /// Show the tools as Python signatures, or search them
    Tools(tools::Tools),
    /// Check Python, the sandbox and each MCP server, and say how to mend what is wrong
    Doctor(options::Options),
}

/// Runs the command with these arguments, of which the first is its name. Returns the exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let matches = Cli::command().get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    start_logging();
    let command = async {
        match cli.command {
            Command::Run(run) => {
                run.run(matches.subcommand_matches("run").unwrap_or(&matches)).await
            }
            Command::Serve(serve) => serve.run().await,
            Command::Tools(tools) => tools.run().await,
            Command::Doctor(options) => doctor::run(&options).await,
        }
    };
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ended = executor.map_err(Error::from).and_then(|executor| {
        let ended = executor.block_on(command);
        // A normal shutdown would wait for any read of standard input, which cannot be cancelled.
        executor.shutdown_background();
        ended
    });
    ended.unwrap_or_else(|error| {
        say!("{error}");
        USAGE
    })
}

fn start_logging() {
    if let Some(level) =
        std::env::var("TOOLCELL_LOG").ok().and_then(|level| level.parse::<Targets>().ok())
    {
        // The protocol libraries log whole messages, and with them secrets.
        let own = filter_fn(|event| event.target().starts_with("toolcell"));
        let output = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        tracing_subscriber::registry().with(output).with(level).with(own).init();
    }
}

fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}

/// Resolves to the exit code and the reason once the command is told to stop.
fn stop_signal() -> io::Result<impl Future<Output = (u8, &'static str)>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Under `nohup`, SIGHUP must stay ignored, so no handler is installed for it.
    let mut hangup = (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => (130, "interrupted by Ctrl-C"),
            _ = terminate.recv() => (143, "terminated by SIGTERM"),
            Some(_) = async { hangup.as_mut()?.recv().await } => (129, "its terminal was closed"),
        }
    })
}
