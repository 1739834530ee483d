//! The Python that runs scripts.

use std::ffi::OsString;
use std::path::PathBuf;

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
