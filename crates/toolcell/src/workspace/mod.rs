//! The folders that scripts write in. A script controls their contents, so nothing here follows a
//! link, blocks on a FIFO or recurses.

mod folder;
mod home;

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use toolcell_protocol::folders::entries;

pub(crate) use folder::Folder;
pub(crate) use home::{Home, Identity};

use crate::linux::files::{open_exactly, open_folder};
use crate::units::size;

/// The most that [`Workspace::read`] holds in memory. A script can make a huge sparse file for
/// free.
const READ_LIMIT: u64 = 1 << 30;

/// The folder that is a script's working directory. It outlasts the interpreter.
///
/// Clones share the folder. A temporary one is removed when its last user is gone, unless it has
/// files and [`keep_workspaces`](crate::Settings::keep_workspaces) is set. One that the host named
/// is never removed. Paths are relative to the folder and may not leave it.
#[derive(Clone, Debug)]
pub struct Workspace {
    path: Arc<Path>,
    hold: Hold,
}

#[derive(Clone, Debug)]
enum Hold {
    Named,
    Temporary(Arc<Folder>),
    /// A temporary folder that this value does not keep from being removed.
    Borrowed(Weak<Folder>),
}

/// A regular file in a [`Workspace`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct WorkspaceFile {
    /// Relative to the workspace.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// In bytes.
    pub size: u64,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Workspace {
    /// Uses this folder, and makes it if it is missing.
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        fs::create_dir_all(&path)?;
        Ok(Self { path: path.as_ref().canonicalize()?.into(), hold: Hold::Named })
    }

    /// The same folder, in a value that does not keep a temporary one from being removed.
    pub fn borrowed(&self) -> Self {
        let hold = match &self.hold {
            Hold::Temporary(folder) => Hold::Borrowed(Arc::downgrade(folder)),
            other => other.clone(),
        };
        Self { path: self.path.clone(), hold }
    }

    /// Undoes [`Self::borrowed`]: the result keeps a temporary folder from being removed, unless
    /// its last user is already gone.
    pub(crate) fn held(&self) -> Self {
        match &self.hold {
            Hold::Borrowed(folder) => folder.upgrade().map_or_else(|| self.clone(), Self::from),
            _ => self.clone(),
        }
    }

    /// Makes the folder again if something outside has removed it while it is in use.
    fn restore(&self) -> io::Result<()> {
        match self.held().hold {
            Hold::Named => DirBuilder::new().recursive(true).mode(0o700).create(self.path()),
            Hold::Temporary(folder) => folder.restore(),
            Hold::Borrowed(_) => Ok(()),
        }
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file, and makes any missing folders above it.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let write =
            |mut file: File| file.set_len(0).and_then(|()| file.write_all(contents.as_ref()));
        let written = self.create(path.as_ref(), OFlags::empty()).and_then(write);
        written.map_err(|error| naming(path.as_ref(), error))
    }

    /// Opens a file for appending, and makes it and any missing folders above it.
    pub fn append(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.create(path.as_ref(), OFlags::APPEND).map_err(|error| naming(path.as_ref(), error))
    }

    /// Makes a new file at this path or, if that is taken, with a number added to its name, as in
    /// `a-2.txt`. Returns the path that was used, and the file.
    pub fn create_new(&self, path: impl AsRef<Path>) -> io::Result<(PathBuf, File)> {
        let path = path.as_ref();
        let stem = path.file_stem().unwrap_or_default().display();
        let mut tried = path.to_owned();
        for number in 2..10_000 {
            match self.create(&tried, OFlags::EXCL | OFlags::APPEND) {
                Ok(file) => return Ok((tried, file)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(naming(path, error)),
            }
            tried = path.with_file_name(format!("{stem}-{number}"));
            tried.set_extension(path.extension().unwrap_or_default());
        }
        Err(naming(path, Errno::EXIST.into()))
    }

    fn create(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        self.restore()?;
        let mut folder = open_folder(CWD, self.path())?;
        for name in inside(path)?.parent().into_iter().flatten() {
            match rustix::fs::mkdirat(&folder, name, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => folder = open_folder(folder, name.as_ref())?,
                Err(error) => return Err(error.into()),
            }
        }
        self.open_file(path, flags | OFlags::WRONLY | OFlags::CREATE, Mode::from(0o666))
    }

    /// Reads a file of up to 1 GiB. [`Self::open`] has no limit.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let (file, mut contents) = (self.open(&path)?, Vec::new());
        let length = file.metadata()?.len();
        if length > READ_LIMIT {
            let cause =
                format!("it is over the {} that `read` takes: use `open`", size(READ_LIMIT));
            return Err(naming(path.as_ref(), io::Error::new(io::ErrorKind::FileTooLarge, cause)));
        }
        file.take(length).read_to_end(&mut contents)?;
        Ok(contents)
    }

    /// Opens a file for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_file(path.as_ref(), OFlags::RDONLY, Mode::empty())
            .map_err(|error| naming(path.as_ref(), error))
    }

    /// The regular files at any depth, sorted by path. Folders that cannot be opened are left out.
    pub fn list(&self) -> io::Result<Vec<WorkspaceFile>> {
        let mut files = Vec::new();
        self.walk(
            usize::MAX,
            |_| true,
            |path, stat| files.push(WorkspaceFile { path, size: stat.st_size as u64 }),
        )?;
        files.sort();
        Ok(files)
    }

    /// Visits the regular files breadth first, and skips each file or folder whose name is not
    /// `wanted`. Returns false if the walk stopped early because there are more than `most`
    /// entries.
    pub(crate) fn walk(
        &self,
        mut most: usize,
        wanted: impl Fn(&Path) -> bool,
        mut visit: impl FnMut(PathBuf, &Stat),
    ) -> io::Result<bool> {
        let mut folders = VecDeque::from([PathBuf::new()]);
        while let Some(folder) = folders.pop_front() {
            let opened = match open_folder(CWD, &self.path().join(&folder)) {
                Err(error) if folder.as_os_str().is_empty() => return Err(error),
                Err(_) => continue,
                Ok(opened) => opened,
            };
            for name in entries(&opened)? {
                let Some(left) = most.checked_sub(1) else { return Ok(false) };
                most = left;
                let stat = wanted(&name)
                    .then(|| rustix::fs::statat(&opened, &name, AtFlags::SYMLINK_NOFOLLOW));
                let Some(Ok(stat)) = stat else { continue };
                match FileType::from_raw_mode(stat.st_mode) {
                    FileType::Directory => folders.push_back(folder.join(name)),
                    FileType::RegularFile => visit(folder.join(name), &stat),
                    _ => {}
                }
            }
        }
        Ok(true)
    }

    /// Removes a file.
    pub(crate) fn remove_file(&self, path: &Path) -> io::Result<()> {
        let (above, name) = (inside(path)?.parent(), path.file_name().unwrap_or_default());
        let folder = open_folder(CWD, &self.path().join(above.unwrap_or(path)))?;
        Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?)
    }

    /// A folder within this one, which is not made if it is missing.
    pub(crate) fn within(&self, folder: &str) -> Self {
        Self { path: self.path.join(folder).into(), hold: Hold::Borrowed(Weak::new()) }
    }

    fn open_file(&self, path: &Path, flags: OFlags, mode: Mode) -> io::Result<File> {
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(open_exactly(CWD, &self.path().join(inside(path)?), flags, mode)?);
        if !file.metadata()?.is_file() {
            return Err(Errno::NXIO.into());
        }
        Ok(file)
    }
}

impl From<Arc<Folder>> for Workspace {
    fn from(folder: Arc<Folder>) -> Self {
        Self { path: folder.path.as_path().into(), hold: Hold::Temporary(folder) }
    }
}

fn inside(path: &Path) -> io::Result<&Path> {
    if path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(path);
    }
    Err(io::Error::new(
        io::ErrorKind::InvalidInput,
        "the path must be relative to the workspace, without `..`",
    ))
}

fn naming(path: &Path, error: io::Error) -> io::Error {
    let cause = match Errno::from_io_error(&error) {
        Some(Errno::LOOP) => {
            "it is or leads through a symbolic link, which is never followed".into()
        }
        Some(Errno::NXIO) => "it is not a regular file".into(),
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), format!("{}: {cause}", path.display()))
}
