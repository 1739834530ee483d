//! Warm imports. `libraries` uses the real packages, and the others a venv of stand-ins.

mod bytecode;
mod libraries;
mod templates;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use toolcell::{Functions, Runtime, Settings};

use crate::support::*;

/// A package that tells which process has imported it.
const STAND_IN: &str = "import os\nPID = os.getpid()\n";

/// An empty venv, with a cache folder of its own.
struct Venv(TempDir);

impl Venv {
    fn new() -> Self {
        let venv = Self(tempfile::tempdir().unwrap());
        venv.make();
        venv
    }

    fn make(&self) {
        let mut command = Command::new(settings().python);
        command.args(["-m", "venv", "--clear", "--without-pip"]).arg(self.path("venv"));
        assert!(command.status().unwrap().success());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn packages(&self) -> PathBuf {
        let version = fs::read_dir(self.path("venv/lib")).unwrap().next().unwrap();
        version.unwrap().path().join("site-packages")
    }

    /// Replaces the package's folder, as an installer does.
    fn install(&self, package: &str, code: &str) {
        let folder = self.packages().join(package);
        fs::remove_dir_all(&folder).ok();
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("__init__.py"), [STAND_IN, code].concat()).unwrap();
    }

    fn settings(&self) -> Settings {
        let (python, cache_folder) = (self.path("venv/bin/python"), Some(self.path("cache")));
        Settings { python, cache_folder, ..Settings::default() }
    }

    /// A runtime that has warmed what it could of these packages.
    async fn warm(&self, settings: Settings, packages: &str) -> Runtime {
        let runtime = Runtime::new(settings);
        session(&runtime).ok(&format!("import {packages}")).await;
        bounded(runtime.warmed()).await;
        runtime
    }
}

fn session(runtime: &Runtime) -> Session {
    Session::on(runtime, Functions::new())
}

async fn finds_warm(session: &Session, package: &str) -> bool {
    session.number(&format!("int(__import__('{package}').PID != os.getpid())")).await == 1
}
