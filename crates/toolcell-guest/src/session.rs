//! The functions of `python/session.py`, which are all that Rust calls in Python.

use std::ffi::OsString;

use arrayvec::ArrayVec;
use toolcell_protocol::{
    Done, FontList, Function, Installation, Leftovers, Pid, ScriptId, Troubles,
};

use crate::calls::calls;
use crate::native;
use crate::python::{self, Object, Result, ToPython};

pub struct Session(Object);

impl Session {
    pub fn load() -> Result<Self> {
        native::install()?;
        python::import(c"_toolcell.session").map(Self)
    }

    fn call(&self, function: &std::ffi::CStr, arguments: impl ToPython) -> Result<()> {
        self.0.call(function, arguments).map(drop)
    }

    pub fn installation(&self) -> Result<Installation> {
        let found = self.0.call(c"installation", ())?;
        Ok(Installation {
            version: found.get(c"version")?,
            executable: found.get(c"executable")?,
            prefixes: [found.get(c"prefix")?, found.get(c"base_prefix")?],
            site_packages: found.get(c"site_packages")?,
            import_path: found.get(c"import_path")?,
        })
    }

    /// Returns the exception, if the import failed.
    pub fn preload(&self, module: &str) -> Result<Option<String>> {
        self.0.call(c"preload", (module,))?.extract()
    }

    pub fn configure(&self, environment: &Vec<(OsString, OsString)>) -> Result<()> {
        self.call(c"configure", (environment,))
    }

    pub fn begin_warming(
        &self,
        [workspace, scratch]: [&OsString; 2],
        installation: &Vec<OsString>,
    ) -> Result<()> {
        self.call(c"begin_warming", (workspace, scratch, installation))
    }

    /// Returns the exception, if the import failed.
    pub fn warm(&self, module: &str, ruleset: Option<i32>) -> Result<Option<String>> {
        self.0.call(c"warm", (module, ruleset))?.extract()
    }

    pub fn finish_warming(&self) -> Result<Option<FontList>> {
        let list: Option<(String, String)> = self.0.call(c"finish_warming", ())?.extract()?;
        Ok(list.map(|(name, contents)| FontList { name, contents }))
    }

    /// The well-known modules that were imported since the last call, and the source files that had
    /// no bytecode. `None` if no module at all was imported.
    pub fn new_imports(&self) -> Result<Option<(Vec<String>, Vec<String>)>> {
        self.0.call(c"new_imports", ())?.extract()
    }

    pub fn import_ahead(&self) -> Result<()> {
        self.call(c"import_ahead", ())
    }

    /// Returns whether a fork needs Python's fork hooks from now on.
    pub fn freeze(&self) -> Result<bool> {
        self.0.call(c"freeze", ())?.extract()
    }

    pub fn enter(&self, workspace: &OsString, scratch: &OsString) -> Result<()> {
        self.call(c"enter", (workspace, scratch))
    }

    pub fn set_tools(&self, functions: &Vec<Function>) -> Result<()> {
        self.call(c"set_tools", (functions,))
    }

    /// The names by which a script may reach a tool, or `None` if it can reach any.
    pub fn names_used_by(&self, source: &str) -> Result<Option<Vec<String>>> {
        self.0.call(c"names_used_by", (source,))?.extract()
    }

    /// Fills in what Python knows of the ending. [`Self::tidy`] must follow.
    pub fn run(&self, script: ScriptId, source: &str) -> Result<Done> {
        calls().begin_script();
        let ending = self.0.call(c"run", (script, source))?;
        let mut done = Done {
            script,
            exit_code: ending.get::<u32>(c"exit_code")? as u8,
            was_interrupted: ending.get(c"was_interrupted")?,
            value: ending.get(c"value")?,
            exception: ending.get(c"exception")?,
            cancelled_tasks: ending.get(c"cancelled_tasks")?,
            working_threads: ending.get(c"working_threads")?,
            ..Done::default()
        };
        let Leftovers { busy_threads, loop_descriptors, appended_files, .. } = &mut done.leftovers;
        fill(busy_threads, ending.get(c"busy_threads")?);
        fill(loop_descriptors, ending.get(c"loop_descriptors")?);
        fill(appended_files, ending.get(c"appended_files")?);
        if done.exception.is_some() {
            done.troubles = Troubles {
                access_denied: ending.get(c"access_denied")?,
                name_lookup_failed: ending.get(c"name_lookup_failed")?,
                file_too_large: ending.get(c"file_too_large")?,
                disk_full: false,
            };
        }
        Ok(done)
    }

    /// Does all that can wait until the result is sent.
    pub fn tidy(&self, script: ScriptId) -> Result<()> {
        self.call(c"tidy", (script,))
    }

    pub fn reap_orphans(&self) -> Result<()> {
        self.call(c"reap_orphans", ())
    }

    pub fn took_over(
        &self,
        closed: &Vec<(i32, OsString)>,
        changed_databases: &Vec<(i32, OsString)>,
        new_thread_ids: &Vec<(Pid, Pid)>,
    ) -> Result<()> {
        self.call(c"took_over", (closed, changed_databases, new_thread_ids))
    }
}

/// What does not fit is left out.
fn fill<T, const N: usize>(list: &mut ArrayVec<T, N>, items: Vec<T>) {
    list.extend(items.into_iter().take(N));
}

impl ToPython for Function {
    fn to_python(&self) -> Result<Object> {
        (&self.tool, &self.identifier, &self.documentation, &self.parameters).to_python()
    }
}
