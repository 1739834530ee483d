//! Compiles the installed modules that sessions found no bytecode for. uv installs none, and the
//! sandbox keeps scripts from writing it, so every session would compile those modules again.

use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use toolcell_protocol::BACKGROUND_NICENESS;

use crate::installation::Python;
use crate::linux::files::in_memory;
use crate::linux::program::Program;
use crate::linux::sandbox::launch_environment;
use crate::settings::Settings;

/// Scripts name the `sources`, and the compiler runs outside the sandbox. So only regular files in
/// the installation are compiled: through a link in a workspace, a script could otherwise have any
/// file of the host's copied into bytecode that it can read.
pub async fn compile(
    sources: Vec<PathBuf>,
    python: &Python,
    settings: &Settings,
) -> io::Result<()> {
    let folders = python.library_folders();
    let check = move || {
        let real = sources.into_iter().filter_map(|source| source.canonicalize().ok());
        let installed = real.filter(|source| {
            folders.iter().any(|folder| source.starts_with(folder))
                && source.extension().is_some_and(|extension| extension == "py")
                && source.is_file()
        });
        // `compileall` reads one path from each line.
        let lines = installed.filter_map(|source| source.into_os_string().into_string().ok());
        Vec::from_iter(lines.filter(|line| !line.contains(['\n', '\r']))).join("\n")
    };
    let list = tokio::task::spawn_blocking(check).await?;
    if list.is_empty() {
        return Ok(());
    }
    let mut input = std::fs::File::from(in_memory("toolcell-sources", list.as_bytes())?);
    input.rewind()?;
    let mut command = Command::new(&python.executable);
    command.args(["-I", "-S", "-X", "utf8", "-m", "compileall", "-qq", "-i", "-"]);
    command.env_clear().envs(launch_environment(settings)).stdin(input).stdout(Stdio::null());
    // SAFETY: `nice` is one system call, which is safe between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(rustix::process::nice(BACKGROUND_NICENESS).map(drop)?)) };
    Program::spawn(command)?.wait().await;
    Ok(())
}
