//! Patterns that pick tools by name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use toolcell::python_name;
use wildmatch::WildMatch;

/// Patterns with `*` and `?`. Each is tried on a tool's exact name and on its Python function name.
#[derive(Clone, Debug, Default)]
pub struct Globs(Arc<[(WildMatch, AtomicBool)]>);

impl Globs {
    /// Compiles the patterns. Clones of the result share the record of which patterns have matched.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let compile = |pattern: &str| (WildMatch::new(pattern.trim()), AtomicBool::new(false));
        Self(patterns.into_iter().map(|pattern| compile(pattern.as_ref())).collect())
    }

    /// Whether any pattern matches this tool.
    pub fn matches(&self, name: &str) -> bool {
        let matching = self
            .0
            .iter()
            .filter(|(glob, _)| glob.matches(name) || glob.matches(&python_name(name)));
        matching.inspect(|(_, used)| used.store(true, Ordering::Relaxed)).count() > 0
    }

    /// The patterns that have matched nothing so far, and so may be misspelt.
    pub fn unused(&self) -> impl Iterator<Item = String> {
        let unused = self.0.iter().filter(|(_, used)| !used.load(Ordering::Relaxed));
        unused.map(|(glob, _)| glob.to_string())
    }
}
