//! The environment variables of the template and of scripts. Only allowlisted variables of the host
//! are passed on, even when the sandbox is off.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

use super::{Confinement, policy};
use crate::installation::Python;
use crate::settings::Settings;

type Environment = BTreeMap<OsString, OsString>;

fn inherited(names: &[&str]) -> Environment {
    names.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))).collect()
}

fn given(settings: &Settings) -> impl Iterator<Item = (OsString, OsString)> {
    settings.env.iter().map(|(name, value)| (name.into(), value.into()))
}

/// The environment that the template starts with. Interpreters inherit the template's memory, so
/// the host's secrets must be kept out of this environment too.
pub fn launch_environment(settings: &Settings) -> Environment {
    let mut environment = inherited(&[policy::SCRIPT_VARIABLES, policy::LAUNCH_VARIABLES].concat());
    environment.extend(given(settings));
    environment
}

/// The environment of scripts. Each interpreter adds its own `HOME` and `TMPDIR`.
pub fn script_environment(
    settings: &Settings,
    python: &Python,
    confinement: Option<&Confinement>,
) -> Environment {
    let mut environment = inherited(policy::SCRIPT_VARIABLES);
    // The interpreter's folder comes first in `PATH`, so that `python3` is the script's own Python.
    // Unreadable folders are left out, so that a shell does not find a program that it may not run.
    let path = environment.get(&OsString::from("PATH")).cloned().unwrap_or("/usr/bin:/bin".into());
    let folders =
        python.executable.parent().map(Into::into).into_iter().chain(env::split_paths(&path));
    let usable = folders
        .filter(|folder| confinement.is_none_or(|confinement| confinement.lets_read(folder)));
    environment.extend(env::join_paths(usable).map(|path| ("PATH".into(), path)));

    if confinement.is_some() {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let adaptations = [
            // `getpass.getuser` falls back on /etc/passwd, which scripts cannot read.
            ("USER", env::var("USER").unwrap_or("toolcell".into())),
            // As root, tar tries to restore owners, and fails without capabilities.
            ("TAR_OPTIONS", "--no-same-owner".into()),
            // git fails if /etc/gitconfig, which may hold credentials, is there and unreadable.
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            // duckdb fails if it cannot read /proc/self/cgroup, unless these give it its limits.
            ("SLURM_CPUS_ON_NODE", processors.to_string()),
            ("SLURM_MEM_PER_NODE", (settings.memory_limit >> 20).to_string()),
        ];
        environment.extend(adaptations.map(|(name, value)| (name.into(), value.into())));
    }
    environment.extend(given(settings));
    environment
}
