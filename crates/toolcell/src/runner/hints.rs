//! Notes on what a script left running or which errors it met. The notes are based on the guest's
//! `Done` report, never on the script's output, which may quote an unrelated error.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use toolcell_protocol::Done;

use crate::settings::{Sandbox, Setting, Settings};
use crate::units::size;

pub fn hints(done: &Done, workspace: &Path, settings: &Settings) -> Vec<String> {
    let mut hints = Vec::new();
    if done.was_interrupted && done.exit_code == 0 {
        hints.push(
            "It or a library caught the interrupt and went on, so its results may be incomplete."
                .into(),
        );
    }
    if let tasks @ 1.. = done.cancelled_tasks {
        hints.push(format!(
            "{tasks} task(s) were still running when the script ended, and were cancelled. \
             Await them to let them finish."
        ));
    }
    if let threads @ 1.. = done.working_threads {
        hints.push(format!(
            "{threads} thread(s) were still running when the script ended. They go on while the \
             session lasts, but can no longer call tools. Join them to let them finish."
        ));
    }
    let met = done.troubles;
    if met.file_too_large {
        let (limit, setting) = (size(settings.file_limit), settings.name(Setting::FileLimit));
        hints.push(format!("A file reached the {limit} size limit ({setting})."));
    }
    if met.disk_full {
        hints.push("The workspace's disk is full, so files may be incomplete.".into());
    }
    if let Some(sandbox) = &settings.sandbox
        && (met.access_denied || (met.name_lookup_failed && !sandbox.allow_net))
    {
        hints.push(explain_denial(workspace, sandbox, settings));
    }
    hints
}

/// The note that explains the sandbox's rules to a script that was denied access.
fn explain_denial(workspace: &Path, sandbox: &Sandbox, settings: &Settings) -> String {
    let also = sandbox.allow_write.iter().map(|path| format!(", in {}", path.display()));
    let is_foreign = rustix::process::geteuid().is_root()
        && workspace.metadata().is_ok_and(|folder| folder.uid() != 0);
    let [read, write, net] =
        [Setting::AllowRead, Setting::AllowWrite, Setting::AllowNet].map(|it| settings.name(it));
    format!(
        "An error above may come from the sandbox. Scripts can write in the workspace ({}){} and in \
         $TMPDIR, read little else, and cannot reach other processes{}. The user can grant more with \
         {read}, {write} or {net}.{}",
        workspace.display(),
        String::from_iter(also),
        if sandbox.allow_net { "" } else { " or the network" },
        if is_foreign {
            " Root has no powers in the sandbox: run as the workspace's owner."
        } else {
            ""
        },
    )
}
