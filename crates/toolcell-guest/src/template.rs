//! The warm process that interpreters are forked from. It never runs a script of the host's.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec};
use toolcell_protocol::{
    Configuration, Failure, Filter, FromInterpreter, FromTemplate, Operation, ToTemplate, encode,
    folders,
};

use crate::calls::calls;
use crate::channel::{self, Fault, failed, inbox};
use crate::linux::process_tree::{self, ChildExits};
use crate::linux::{self, confinement, descriptors, fork, memory, socket};
use crate::session::Session;
use crate::{native, python, warm_up};

/// Python specialises code after a few runs. Done in the template, all forks share the result.
const WARM_UP_RUNS: usize = 10;

fn send(message: &FromTemplate) -> Result<(), Fault> {
    Ok(channel::send(&encode(message))?)
}

/// Returns only in a new interpreter, with the filter that this is to install.
pub fn run() -> (Session, Option<Filter>) {
    let exit = |fault: Fault| -> ! { fault.exit(|failure| encode(&FromTemplate::Failed(failure))) };
    let (session, configuration) = start().unwrap_or_else(|fault| exit(fault));
    // A fork of the host keeps the channel open after the host has died, so its pidfd is watched.
    let host = inbox().take_descriptor().unwrap_or_else(|error| exit(error.into()));
    match serve(&session, &host) {
        Ok(Served::Forked) => (session, configuration.filters.map(|filters| filters.brokered)),
        Ok(Served::Quit) => {
            process_tree::end_descendants();
            linux::exit(0)
        }
        Err(Fault::Io(_)) => {
            process_tree::end_descendants();
            // A dying host's channel closes a moment before its pidfd tells. A host that has only
            // given up this template still needs the folder for the sessions of its others.
            let wait = Timespec { tv_sec: 2, tv_nsec: 0 };
            if rustix::event::poll(&mut [PollFd::new(&host, PollFlags::IN)], Some(&wait)) == Ok(1) {
                folders::remove_abandoned(Path::new(&configuration.root_folder)).ok();
            }
            linux::exit(0)
        }
        Err(fault) => exit(fault),
    }
}

fn start() -> Result<(Session, Configuration), Fault> {
    let pid = channel::claim();
    descriptors::set_up().map_err(failed(Operation::SetUpDescriptors))?;
    process_tree::become_subreaper().map_err(failed(Operation::BecomeSubreaper))?;
    let session = Session::load()?;
    send(&FromTemplate::Started { pid, python: session.installation()? })?;

    let mut configuration = loop {
        match channel::receive()?.decode()? {
            ToTemplate::Preload(module) => report_import(session.preload(&module)?)?,
            ToTemplate::Configure(configuration) => break configuration,
            _ => {}
        }
    };
    session.configure(&configuration.environment)?;
    calls().limits = configuration.call_limits.clone();
    configuration.font_list.take().map(|list| native::FONT_LIST.set(list));
    confinement::limit_files(configuration.file_limit);
    if let Some(filters) = &configuration.filters {
        confinement::drop_privileges().map_err(failed(Operation::DropPrivileges))?;
        let installed = filters.inherited.iter().try_for_each(confinement::install_filter);
        installed.map_err(failed(Operation::Seccomp))?;
    }
    warm(&session, configuration.filters.is_some())?;
    Ok((session, configuration))
}

/// Imports the well-known libraries that the host asks for, if any, until it says `Serve`.
fn warm(session: &Session, has_sandbox: bool) -> Result<(), Fault> {
    loop {
        match channel::receive()?.decode()? {
            ToTemplate::BeginWarming { workspace, scratch, installation } => {
                session.begin_warming([&workspace, &scratch], &installation)?
            }
            ToTemplate::Warm(module) => {
                let ruleset = has_sandbox.then(|| inbox().take_descriptor()).transpose()?;
                let import = || session.warm(&module, ruleset.as_ref().map(AsRawFd::as_raw_fd));
                let exception = python::heap::with_adjacent_arenas(import)?;
                drop(ruleset);
                report_import(exception)?;
            }
            ToTemplate::FinishWarming => {
                let (_, uncompiled) = session.new_imports()?.unwrap_or_default();
                send(&FromTemplate::Warmed { uncompiled, font_list: session.finish_warming()? })?;
            }
            _ => return Ok(()),
        }
    }
}

fn report_import(exception: Option<String>) -> Result<(), Fault> {
    exception.map_or(Ok(()), |exception| Err(Fault::Failed(Failure::Python(exception))))?;
    fork::stop_idle_threads();
    send(&FromTemplate::Ready)
}

enum Served {
    Forked,
    Quit,
}

fn serve(session: &Session, host: &OwnedFd) -> Result<Served, Fault> {
    let exits = ChildExits::watch()?;
    let mut needs_fork_hooks = session.freeze()?;
    send(&FromTemplate::Ready)?;
    loop {
        while let Some(frame) = { inbox().take()? } {
            match frame.decode()? {
                ToTemplate::Fork => {
                    let channel = inbox().take_descriptor()?;
                    if fork_interpreter(channel, needs_fork_hooks) {
                        return Ok(Served::Forked);
                    }
                }
                ToTemplate::WarmUp => {
                    session.import_ahead()?;
                    (0..WARM_UP_RUNS).try_for_each(|_| warm_up::run_typical_scripts(session))?;
                    needs_fork_hooks = session.freeze()?;
                    python::heap::fill_gaps();
                    memory::use_huge_pages();
                }
                ToTemplate::Quit => return Ok(Served::Quit),
                _ => {} // The others belong to the start.
            }
        }
        let watched = [socket::channel(), exits.as_fd(), host.as_fd()];
        let [has_message, has_exits, has_host_died] = match socket::wait(watched, PollFlags::IN) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            ready => ready?,
        };
        if has_exits {
            let exited = exits.reap().map(|(pid, status)| FromTemplate::Exited { pid, status });
            channel::send(&Vec::from_iter(exited.flat_map(|message| encode(&message))))?;
        }
        if has_message {
            inbox().read(true)?;
        } else if has_host_died {
            return Err(Fault::Io(ErrorKind::UnexpectedEof.into()));
        }
    }
}

/// Returns true in the new interpreter.
fn fork_interpreter(channel: OwnedFd, needs_fork_hooks: bool) -> bool {
    // Python's fork hooks write to a tenth of all the pages that an idle session has.
    match if needs_fork_hooks { python::with_fork_hooks(fork::fork) } else { fork::fork() } {
        // It fails if nobody wants this interpreter any more.
        Ok(true) => channel::adopt(channel).map_or_else(|_| linux::exit(0), |()| true),
        Ok(false) => false,
        Err(error) => {
            let failed = FromInterpreter::Failed(channel::failure(Operation::Fork, &error));
            socket::send(channel.as_fd(), &encode(&failed), None).ok();
            false
        }
    }
}
