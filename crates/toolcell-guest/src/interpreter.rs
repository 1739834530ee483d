//! One runner's interpreter: it confines itself, and then does what the host says.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::fd::{AsFd, RawFd};
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use toolcell_protocol::descriptors::STANDARD_STREAMS;
use toolcell_protocol::{
    Filter, FrameError, FromInterpreter, Operation, ScriptId, ToInterpreter, encode,
};

use crate::channel::{self, Fault, failed, inbox};
use crate::linux::process_tree::{self, Children};
use crate::linux::{confinement, descriptors, memory, writes};
use crate::rollback::{self, Forked, ended_children};
use crate::session::Session;
use crate::warm_up;

/// A quicker script has freed too little for trimming the heap to be worth its time.
const TRIM_AFTER: Duration = Duration::from_millis(20);

struct Interpreter<'a> {
    session: &'a Session,
    /// Until it is installed, and `None` without the sandbox.
    filter: Option<Filter>,
    workspace: OsString,
    scripts_run: u64,
    loop_sockets: ArrayVec<RawFd, 2>,
}

pub fn run(session: &Session, filter: Option<Filter>) -> ! {
    let Err(fault) = Interpreter {
        session,
        filter,
        workspace: OsString::new(),
        scripts_run: 0,
        loop_sockets: ArrayVec::new(),
    }
    .serve();
    fault.exit(|failure| encode(&FromInterpreter::Failed(failure)))
}

fn send(message: &FromInterpreter) -> Result<(), Fault> {
    Ok(channel::send(&encode(message))?)
}

/// Makes the two pipes that have just come the standard output and error.
fn replace_pipes() -> std::io::Result<()> {
    for kept in &STANDARD_STREAMS[1..] {
        descriptors::replace(*kept, &inbox().take_descriptor()?)?;
    }
    descriptors::restore_standard_streams()
}

impl Interpreter<'_> {
    fn serve(mut self) -> Result<Infallible, Fault> {
        loop {
            match channel::receive()?.decode()? {
                ToInterpreter::SetUp { workspace, scratch, is_spare } => {
                    self.workspace = workspace;
                    self.set_up(&scratch, is_spare)?;
                }
                ToInterpreter::ReplacePipes => replace_pipes()?,
                ToInterpreter::Catalog(functions) => self.session.set_tools(&functions)?,
                ToInterpreter::Inspect { script, source } => self.inspect(script, source)?,
                ToInterpreter::Run { script, source } => self.run_script(script, source)?,
                ToInterpreter::Answer(_) => {} // Its script has ended.
                ToInterpreter::Copy { is_idle } => self.copy(is_idle)?,
                ToInterpreter::Ping => send(&FromInterpreter::Ready)?,
                ToInterpreter::Prefault(pages) => memory::prefault(&pages),
                ToInterpreter::TookOver { .. } => {} // `copy` reads it.
            }
        }
    }

    fn set_up(&mut self, scratch: &OsString, is_spare: bool) -> Result<(), Fault> {
        process_tree::start_session().map_err(failed(Operation::StartSession))?;
        process_tree::become_subreaper().map_err(failed(Operation::BecomeSubreaper))?;
        std::env::set_current_dir(&self.workspace).map_err(failed(Operation::EnterWorkspace))?;
        replace_pipes().map_err(failed(Operation::SetUpDescriptors))?;
        let confine = |filter| {
            let ruleset = inbox().take_descriptor().map_err(failed(Operation::SetUpDescriptors))?;
            confinement::restrict_files(ruleset).map_err(failed(Operation::Landlock))?;
            confinement::install_brokered_filter(&filter).map_err(failed(Operation::Seccomp))
        };
        let listener = self.filter.take().map(confine).transpose()?;

        writes::watch_file_limit();
        self.session.enter(&self.workspace, scratch)?;
        if is_spare {
            warm_up::run_typical_scripts(self.session)?;
        }
        let listener = listener.as_ref().map(AsFd::as_fd);
        Ok(channel::send_with(&encode(&FromInterpreter::Ready), listener)?)
    }

    /// It sends no answer if the names do not fit in a message. The host then waits for all tools.
    fn inspect(&self, script: ScriptId, source: &str) -> Result<(), Fault> {
        let Some(names) = self.session.names_used_by(source)? else { return Ok(()) };
        let Ok(names) = Vec::from_iter(names.iter().map(String::as_str))[..].try_into() else {
            return Ok(());
        };
        send(&FromInterpreter::Names { script, names: Box::new(names) })
    }

    fn run_script(&mut self, script: ScriptId, source: &str) -> Result<(), Fault> {
        self.scripts_run += 1;
        if std::env::current_dir().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        {
            std::env::set_current_dir(&self.workspace).ok(); // An earlier script has deleted it.
        }
        let began = Instant::now();
        let mut done = self.session.run(script, source)?;
        self.loop_sockets = done.leftovers.loop_descriptors.clone();
        let mut children = process_tree::children();
        if children == Children::SomeEnded {
            self.session.reap_orphans()?;
            children = process_tree::children();
        }
        done.leftovers.has_children = children != Children::None;
        done.troubles.file_too_large |= writes::has_reached_file_limit();
        done.troubles.disk_full = writes::is_disk_full(&self.workspace);
        let imports = self.session.new_imports()?;
        done.leftovers.has_imported = imports.is_some();
        let (imported, compiled) = imports.unwrap_or_default();
        let imported = imported.iter().map(|module| FromInterpreter::Imported(module));
        let compiled = compiled.iter().map(|source| FromInterpreter::Compiled(source));
        let messages = imported.chain(compiled).chain([FromInterpreter::Done(Box::new(done))]);
        channel::send(&Vec::from_iter(messages.flat_map(|message| encode(&message))))?;
        self.session.tidy(script)?;
        if began.elapsed() > TRIM_AFTER {
            memory::trim();
        }
        Ok(())
    }

    /// It also returns in the copy, once that has taken over.
    fn copy(&self, is_idle: bool) -> Result<(), Fault> {
        let Ok(channel) = inbox().take_descriptor() else { return Ok(()) };
        // A restarted thread that waits for a child must not look here before the list is filled.
        let mut ended_children = ended_children();
        let new_thread_ids = match rollback::fork_copy(channel, &self.loop_sockets) {
            Forked::TookOver(new_thread_ids) => new_thread_ids,
            // Most sessions end after one script, and are spared the memory that a warm-up takes. And
            // during one, another thread could read the host's next message.
            Forked::Original { has_threads } if has_threads || !is_idle || self.scripts_run < 2 => {
                return Ok(());
            }
            Forked::Original { .. } => {
                drop(ended_children);
                return warm_up::run_empty_script(self.session);
            }
        };
        let frame = channel::take_over()?;
        let ToInterpreter::TookOver { closed, changed_databases, children } = frame.decode()?
        else {
            return Err(FrameError::Malformed.into());
        };
        ended_children.extend(children);
        drop(ended_children);
        descriptors::restore_standard_streams()?; // Their blocking mode is shared with the original.
        Ok(self.session.took_over(&closed, &changed_databases, &new_thread_ids)?)
    }
}
