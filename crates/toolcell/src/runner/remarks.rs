//! Notes on what a script left behind or ran into. They follow from what happened to it, and never
//! from what it printed, which may quote any error of anything.

use std::path::Path;

use toolcell_protocol::Done;

use crate::sandbox;
use crate::settings::{Settings, size};

pub fn remarks(done: &Done, workspace: &Path, settings: &Settings) -> Vec<String> {
    let mut remarks = Vec::new();
    if done.was_interrupted && done.exit_code == 0 {
        remarks.push(
            "It or a library caught the interrupt and went on, so its results may be incomplete."
                .into(),
        );
    }
    if let tasks @ 1.. = done.cancelled_tasks {
        remarks.push(format!(
            "{tasks} task(s) were still running when the script ended, and were cancelled. \
             Await them to let them finish."
        ));
    }
    if let threads @ 1.. = done.working_threads {
        remarks.push(format!(
            "{threads} thread(s) were still running when the script ended. They go on while the \
             session lasts, but can no longer call tools. Join them to let them finish."
        ));
    }
    let met = done.troubles;
    if met.file_too_large {
        let limit = size(settings.file_limit);
        remarks.push(format!("A file reached the {limit} size limit (--file-limit)."));
    }
    if met.disk_full {
        remarks.push("The workspace's disk is full, so files may be incomplete.".into());
    }
    if let Some(sandbox) = &settings.sandbox
        && (met.access_denied || (met.name_lookup_failed && !sandbox.allow_net))
    {
        remarks.push(sandbox::explain_denial(workspace, sandbox));
    }
    remarks
}
