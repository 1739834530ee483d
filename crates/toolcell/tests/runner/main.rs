//! Runs real interpreters through the public API. `scripts/setup` installs the packages they use.

mod cases;
mod channel;
mod code_execution;
mod discovery;
mod figures;
mod files;
mod imports;
mod later_scripts;
mod lifecycle;
mod limits;
mod ordinary_work;
mod pictures;
mod processes;
mod python;
mod rollback;
mod sandbox;
mod settings;
mod start;
mod support;
mod threads;
mod tools;
mod warm;
mod workspace;
