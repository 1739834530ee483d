//! Runs scripts of the guest's own ahead of time, so that a real one finds its pages in place.

use std::io::Write;
use std::os::unix::net::UnixStream;

use toolcell_protocol::descriptors::CHANNEL;
use toolcell_protocol::{Answer, Function, ToInterpreter, encode};

use crate::calls::calls;
use crate::channel::{Fault, inbox};
use crate::linux::descriptors;
use crate::session::Session;

/// The host's scripts count from 1.
const SCRIPT: u32 = 0;
const TYPICAL_SCRIPTS: [&str; 2] =
    ["_ = 1 + 1\nawait _tool(a=_)", "print(end='', flush=True)\nglobals().pop('_')"];

fn run(session: &Session, source: &str) -> Result<(), Fault> {
    session.run(SCRIPT, source)?;
    session.new_imports()?;
    Ok(session.tidy(SCRIPT)?)
}

/// A fork makes every page copy-on-write. An empty script takes those faults before the agent's next
/// script would.
pub fn run_empty_script(session: &Session) -> Result<(), Fault> {
    run(session, "None")
}

/// They call a tool, so a socket that holds the answer already stands in for the channel.
pub fn run_typical_scripts(session: &Session) -> Result<(), Fault> {
    let (stand_in, mut host) = UnixStream::pair()?;
    let call = calls().next_id();
    let answer = Answer { call, error: None, text: "{}", structured: None, media: Vec::new() };
    host.write_all(&encode(&ToInterpreter::Answer(answer)))?;
    let (channel, unread) = (descriptors::duplicate(CHANNEL)?, std::mem::take(&mut *inbox()));
    descriptors::replace(CHANNEL, &stand_in)?;

    let (tool, parameters) = ("_tool".to_owned(), vec!["a".into()]);
    let function =
        Function { identifier: tool.clone(), tool, documentation: String::new(), parameters };
    session.set_tools(&vec![function])?;
    TYPICAL_SCRIPTS.into_iter().try_for_each(|source| run(session, source))?;
    session.set_tools(&Vec::new())?;

    *inbox() = unread;
    Ok(descriptors::replace(CHANNEL, &channel)?)
}
