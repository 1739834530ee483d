//! What runtimes remember about one Python, in the user's cache folder: the well-known modules that
//! scripts import, and matplotlib's font list. Any failure here costs only time, and is not reported.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolcell_protocol::FontList;

use crate::installation::{Fingerprint, Python};
use crate::settings::Settings;

/// A module that no script has imported for this many days is no longer warmed.
const EXPIRY_DAYS: u64 = 14;
pub const DAY: Duration = Duration::from_secs(24 * 3600);
/// The most that is read of one file.
pub const FILE_LIMIT: usize = 16 << 20;
const IMPORTS: &str = "imports";
const FONTS: &str = "fonts";
/// Installing a font changes one of these, or fontconfig's cache.
const FONT_FOLDERS: [&str; 5] = [
    "/usr/share/fonts",
    "/usr/share/fonts/truetype",
    "/usr/share/fonts/opentype",
    "/usr/local/share/fonts",
    "/var/cache/fontconfig",
];

/// The day on which a script last imported each module, counted from 1970.
pub type LastUsed = BTreeMap<String, u64>;

pub struct Cache<'a> {
    settings: &'a Settings,
    python: &'a Python,
}

#[derive(Serialize, Deserialize)]
struct StoredFonts {
    /// A hash of all that decides which fonts matplotlib finds.
    key: u64,
    name: String,
    contents: String,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl<'a> Cache<'a> {
    pub fn of(settings: &'a Settings, python: &'a Python) -> Self {
        Self { settings, python }
    }

    /// Merges a runtime's own list with the stored one, after marking `used` as used today. Both lose
    /// the modules that have expired or `failed`.
    pub fn update_imports(&self, own: &mut LastUsed, used: &[String], failed: &[String]) {
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / DAY.as_secs();
        let stored: LastUsed = self.read(IMPORTS).unwrap_or_default();
        let is_recent = |day: u64| today.abs_diff(day) < EXPIRY_DAYS;
        let used = used.iter().map(|module| (module.clone(), today));
        for (module, day) in stored.clone().into_iter().chain(used).filter(|it| is_recent(it.1)) {
            own.entry(module).and_modify(|known| *known = day.max(*known)).or_insert(day);
        }
        own.retain(|module, day| is_recent(*day) && !failed.contains(module));
        if *own != stored {
            self.write(IMPORTS, own).ok();
        }
    }

    pub fn font_list(&self) -> Option<FontList> {
        let stored = self.read(FONTS).filter(|it: &StoredFonts| it.key == self.font_key())?;
        let is_plain_name =
            stored.name.starts_with("fontlist-") && !stored.name.contains(['/', '\0']);
        is_plain_name.then_some(FontList { name: stored.name, contents: stored.contents })
    }

    pub fn store_font_list(&self, FontList { name, contents }: FontList) {
        self.write(FONTS, &StoredFonts { key: self.font_key(), name, contents }).ok();
    }

    fn font_key(&self) -> u64 {
        let bears_on_fonts = |(name, _): &(&String, _)| {
            ["HOME", "XDG_", "FONTCONFIG_", "MPL"].iter().any(|start| name.starts_with(start))
        };
        let variables = Vec::from_iter(self.settings.env.iter().filter(bears_on_fonts));
        let readable = self.settings.sandbox.as_ref().map(|sandbox| &sandbox.allow_read);
        let folders = Fingerprint::of(FONT_FOLDERS.map(PathBuf::from));
        hash((self.python.fingerprint(), folders, variables, readable))
    }

    fn path(&self, kind: &str) -> Option<PathBuf> {
        let variable =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let usual =
            || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let folder =
            self.settings.cache_folder.clone().or_else(|| Some(usual()?.join("toolcell")))?;
        Some(folder.join(format!("python-{:016x}.{kind}", hash(&self.python.executable))))
    }

    fn read<T: DeserializeOwned>(&self, kind: &str) -> Option<T> {
        // Without O_NONBLOCK, a FIFO of that name would hang the runtime.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.path(kind)?);
        let mut json = Vec::new();
        file.ok()?.take(FILE_LIMIT as u64).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// The file appears by a rename, so that other runtimes never read half of it.
    fn write(&self, kind: &str, value: &impl Serialize) -> io::Result<()> {
        let path = self.path(kind).ok_or(io::ErrorKind::NotFound)?;
        let folder = path.parent().unwrap_or(&path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.persist(&path)?;
        remove_unused(folder)
    }
}

/// Removes the files of every Python whose list has expired, such as one of a deleted venv.
fn remove_unused(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (is_ours, path) =
            entry.map(|it| (it.file_name().to_string_lossy().starts_with("python-"), it.path()))?;
        let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
        if is_ours
            && path.extension().is_some_and(|kind| kind == IMPORTS)
            && age().is_some_and(|age| age > DAY * EXPIRY_DAYS as u32)
        {
            fs::remove_file(path.with_extension(FONTS)).ok();
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[test]
fn a_runtimes_own_list_expires_too() {
    let settings = Settings { cache_folder: Some("/dev/null".into()), ..Settings::default() };
    let python = Python {
        version: String::new(),
        executable: PathBuf::new(),
        prefixes: Default::default(),
        site_packages: Vec::new(),
        import_path: Vec::new(),
    };
    let mut own = LastUsed::from([("old".into(), 19_000), ("used".into(), 19_000)]);
    Cache::of(&settings, &python).update_imports(&mut own, &["used".into()], &[]);
    assert!(own.keys().eq(["used"]));
}
