//! Confinement by Landlock and seccomp. `policy.rs` has the rules; the guest only applies them.

mod broker;
mod environment;
mod filter;
mod metadata;
mod policy;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError,
};
use rustix::fs::{CWD, Mode, OFlags};
use tokio_util::task::AbortOnDropHandle;
use toolcell_protocol::{Filters, Operation};

pub use environment::{launch_environment, script_environment};

use super::Pid;
use super::files::open_exactly;
use crate::cause::{SandboxFault, Source, StartFailure};
use crate::installation::Python;
use crate::settings::{Sandbox, Setting, Settings};

/// The Landlock ABI is pinned, so that every kernel from 5.19 on enforces the same policy, and a
/// test on one kernel holds for the others.
const LANDLOCK: ABI = ABI::V2;

/// A file or folder that scripts may use, beside their workspace and scratch folder.
#[derive(Debug)]
pub struct Grant {
    /// The path, with its symbolic links resolved.
    pub path: PathBuf,
    /// Whether scripts may also write there.
    pub writable: bool,
    /// Why scripts have this access.
    pub reason: &'static str,
    /// The path is held open, so that a script cannot replace it with a link and thereby redirect
    /// the grant of a later interpreter.
    opened: OwnedFd,
    is_folder: bool,
}

impl Grant {
    fn new(path: PathBuf, writable: bool, reason: &'static str) -> io::Result<Self> {
        let opened = open_exactly(CWD, &path, OFlags::PATH, Mode::empty())?;
        Ok(Self { is_folder: path.is_dir(), path, writable, reason, opened })
    }

    fn rule(&self) -> Result<PathBeneath<&OwnedFd>, RulesetError> {
        let mut access = match self.writable {
            true => AccessFs::from_all(LANDLOCK) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
            false => AccessFs::from_read(LANDLOCK),
        };
        if !self.is_folder {
            access &= AccessFs::from_file(LANDLOCK);
        }
        Ok(PathBeneath::new(&self.opened, access))
    }
}

/// The sandbox policy, resolved for one Python on this machine.
#[derive(Debug)]
pub struct Confinement {
    grants: Vec<Grant>,
    /// The paths of the `allow_write` setting, where the broker may change metadata. They are kept
    /// apart from `grants` because `/dev/null` is writable too, but its metadata must not change.
    allow_write: Vec<PathBuf>,
    /// The paths that Python loads code from, unconfined, at its next start. No writable folder may
    /// contain one.
    trusted: Vec<PathBuf>,
    /// The installation's own folders. A warm template imports from anywhere within them, so no
    /// writable folder may lie in one either.
    libraries: Vec<PathBuf>,
    filters: Filters,
    file_limit: u64,
}

impl Confinement {
    pub(crate) fn new(
        sandbox: &Sandbox,
        settings: &Settings,
        python: &Python,
    ) -> Result<Self, StartFailure> {
        empty_ruleset()
            .map_err(|error| StartFailure::Sandbox(SandboxFault::NoLandlock(error.into())))?;
        let (mut grants, mut lacks_descriptors) = (Vec::new(), false);
        let mut grant_existing = |path: &Path, writable, reason| {
            let path = path
                .canonicalize()
                .ok()
                .filter(|path| !grants.iter().any(|old: &Grant| path.starts_with(&old.path)));
            match path.map(|path| Grant::new(path, writable, reason)) {
                Some(Ok(grant)) => grants.push(grant),
                Some(Err(error)) => {
                    lacks_descriptors |= Source::from(error).is_descriptor_shortage()
                }
                None => {}
            }
        };
        let network = if sandbox.allow_net { policy::READ_WITH_NETWORK } else { &[] };
        for (paths, writable) in [(policy::READ, false), (network, false), (policy::WRITE, true)] {
            for (paths, reason) in paths {
                paths.iter().for_each(|path| grant_existing(path.as_ref(), writable, reason));
            }
        }
        // Other folders on the import path are not granted: an editable install points to a
        // project's own folder, which may hold secrets.
        let installed = python
            .prefixes
            .iter()
            .flat_map(|prefix| policy::READ_IN_PYTHON_PREFIX.iter().map(|part| prefix.join(part)));
        let site_customize =
            format!("/etc/python{}", python.version.rsplit_once('.').unwrap_or_default().0);
        for path in installed
            .chain(python.site_packages.iter().cloned())
            .chain([python.executable.clone(), site_customize.into()])
        {
            grant_existing(&path, false, "the Python installation");
        }
        if lacks_descriptors {
            return Err(StartFailure::DescriptorShortage);
        }
        for (paths, setting, reason) in [
            (&sandbox.allow_read, Setting::AllowRead, "granted for reading"),
            (&sandbox.allow_write, Setting::AllowWrite, "granted for writing"),
        ] {
            for path in paths {
                let grant = |path| Grant::new(path, setting == Setting::AllowWrite, reason);
                let failed =
                    |error: io::Error| StartFailure::BadGrant(setting, path.clone(), error.into());
                grants.push(path.canonicalize().and_then(grant).map_err(failed)?);
            }
        }

        let network = if sandbox.allow_net {
            policy::CALLS_WITH_NETWORK
        } else {
            policy::CALLS_WITHOUT_NETWORK
        };
        let filters =
            filter::compile([policy::CALLS, policy::OLD_CALLS, network].into_iter().flatten())
                .map_err(|error| refused(Operation::Seccomp, error))?;
        let trusted = python.import_path.iter().chain(&python.site_packages).map(PathBuf::as_path);
        let trusted = trusted.chain(python.executable.parent());
        let confinement = Self {
            allow_write: grants[grants.len() - sandbox.allow_write.len()..]
                .iter()
                .map(|grant| grant.path.clone())
                .collect(),
            grants,
            trusted: trusted.filter_map(resolve).collect(),
            libraries: python.library_folders(),
            filters,
            file_limit: settings.file_limit,
        };
        confinement.allow_write.iter().try_for_each(|path| confinement.check_writable(path))?;
        Ok(confinement)
    }

    /// Everything that scripts may use beside their workspace and scratch folder.
    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    /// Whether scripts may read this file or folder.
    pub fn lets_read(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|path| self.grants.iter().any(|grant| path.starts_with(&grant.path)))
    }

    pub(crate) fn filters(&self) -> Filters {
        self.filters.clone()
    }

    fn check_writable(&self, writable: &Path) -> Result<(), StartFailure> {
        let within = self.trusted.iter().find(|trusted| trusted.starts_with(writable));
        match within.or_else(|| self.libraries.iter().find(|it| writable.starts_with(it))) {
            None => Ok(()),
            Some(trusted) => Err(StartFailure::WritableCode {
                writable: writable.into(),
                trusted: trusted.clone(),
            }),
        }
    }

    /// Builds an interpreter's Landlock ruleset. `folders` are its workspace and scratch folder.
    pub(crate) fn ruleset(&self, folders: [&Path; 2]) -> Result<OwnedFd, StartFailure> {
        let mut own = Vec::new();
        for folder in folders {
            self.check_writable(folder)?;
            let grant = Grant::new(folder.into(), true, "its own");
            own.push(grant.map_err(|error| StartFailure::Folder(error.into()))?);
        }
        let rules = self.grants.iter().chain(&own).map(Grant::rule);
        let ruleset = empty_ruleset()
            .and_then(|ruleset| ruleset.add_rules(rules))
            .map_err(|error| refused(Operation::Landlock, error))?;
        Option::from(ruleset).ok_or_else(|| {
            refused(Operation::Landlock, io::Error::from(io::ErrorKind::Unsupported))
        })
    }

    /// Answers the calls that the filter passes to the host, until the handle is dropped.
    pub(crate) fn broker(
        &self,
        listener: OwnedFd,
        template: Pid,
        folders: [&Path; 2],
    ) -> io::Result<AbortOnDropHandle<()>> {
        let writable =
            folders.map(PathBuf::from).into_iter().chain(self.allow_write.clone()).collect();
        broker::spawn(listener, template, metadata::Scope { writable, file_limit: self.file_limit })
    }
}

/// Resolves the symbolic links in a path whose last components may not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    path.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
    })
}

fn empty_ruleset() -> Result<RulesetCreated, RulesetError> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.handle_access(AccessFs::from_all(LANDLOCK))?.create()
}

fn refused(operation: Operation, error: impl Into<Source>) -> StartFailure {
    StartFailure::Sandbox(SandboxFault::Refused(operation, error.into()))
}
