//! The Python that runs scripts.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The Python installation that runs scripts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Python {
    /// The version, such as `3.12.1`.
    pub version: String,
    /// The path of the real executable, behind any shim.
    pub executable: PathBuf,
    /// The prefixes of the venv, if there is one, and of the base installation.
    pub prefixes: [PathBuf; 2],
    /// The folders for installed packages. Some may not exist yet.
    pub site_packages: Vec<PathBuf>,
    /// `sys.path`.
    pub import_path: Vec<PathBuf>,
}

impl Python {
    /// The folders of the standard library and of installed packages, with links resolved. Other
    /// folders on the import path, such as a project's own, are not among them.
    pub(crate) fn library_folders(&self) -> Vec<PathBuf> {
        let below = |prefix: &PathBuf| ["lib", "lib64"].map(|name| prefix.join(name));
        let libraries = Vec::from_iter(self.prefixes.iter().flat_map(below));
        let is_standard = |path: &&PathBuf| libraries.iter().any(|it| path.starts_with(it));
        let folders = self.import_path.iter().filter(is_standard).chain(&self.site_packages);
        folders.filter_map(|folder| folder.canonicalize().ok()).collect()
    }

    /// It changes when a package is installed, upgraded or removed, or the venv is made again.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.site_packages.iter().cloned())
    }
}

/// The inode and the change time of some files or folders.
#[derive(Default, Hash)]
pub(crate) struct Fingerprint(Vec<(PathBuf, Stamp)>);

/// The inode, and the seconds and nanoseconds of the change time. `None` if the path is missing.
type Stamp = Option<(u64, i64, i64)>;

impl Fingerprint {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), Self::read(&path))).collect())
    }

    pub fn is_unchanged(&self) -> bool {
        self.0.iter().all(|(path, was)| Self::read(path) == *was)
    }

    fn read(path: &Path) -> Stamp {
        path.metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
    }
}

impl From<toolcell_protocol::Installation> for Python {
    fn from(found: toolcell_protocol::Installation) -> Self {
        let absolute = |paths: Vec<OsString>| {
            paths.into_iter().map(PathBuf::from).filter(|path| path.is_absolute()).collect()
        };
        Self {
            version: found.version,
            executable: found.executable.into(),
            prefixes: found.prefixes.map(Into::into),
            site_packages: absolute(found.site_packages),
            import_path: absolute(found.import_path),
        }
    }
}
