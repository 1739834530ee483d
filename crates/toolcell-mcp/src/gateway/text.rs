//! The messages that the gateway itself writes, for the model and for the user.

use std::path::Path;

use serde_json::Value;
use toolcell::Spelling;

/// Limits on what an approval question shows, as pairs of characters per string and items per list.
/// The first pair that brings the arguments within `LONGEST_QUESTION` is used.
const SHOWN: [(usize, usize); 3] = [(2000, 100), (200, 10), (50, 2)];
const LONGEST_QUESTION: usize = 50_000;

pub const SEARCH: &str = "Finds the tools that code_execution scripts can call, and gives their \
    Python signatures and descriptions. Search by words, a server or a tool's name.";
pub const QUERY: &str = "Such as \"read file\". Leave it empty to list all names.";
pub const NOT_A_QUERY: &str = "Nothing was done: `query` must be a string.";
pub const NAMED_SESSION: &str =
    "Names an interpreter with variables of its own. Leave it out for the usual one.";
pub const SESSION_BY_HANDLE: &str = "The session that an earlier reply gave. Always pass it: \
    without it you get a new interpreter, with none of your variables or files.";
pub const AWAITS_APPROVAL: &str =
    "[A call waits for the user's approval. Use action \"wait\" to have them asked.]";
pub const STILL_RUNNING: &str = "The script is still running";

pub fn servers(names: &[&str]) -> String {
    match names {
        [] => String::new(),
        _ => format!("Tool t of MCP server s is s__t. The servers: {}.\n", names.join(", ")),
    }
}

pub fn server_down(name: &str, cause: &str) -> String {
    format!(
        "[The server {name} is not available: {:.200}]",
        cause.lines().next().unwrap_or_default()
    )
}

pub fn server_starting(name: &str) -> String {
    format!("[The server {name} is still starting. Search again for its tools.]")
}

pub fn session(handle: &str) -> String {
    format!("[Your session is \"{handle}\". Pass it as `session` in every later call.]")
}

pub fn workspace(path: &Path) -> String {
    format!("[The user finds them in {}]", path.display())
}

/// The name of the session limit as the user spells it: the command's option, or the field of
/// `GatewayOptions`.
pub fn session_limit(spelling: Spelling) -> &'static str {
    if spelling == Spelling::Command { "--session-limit" } else { "session_limit" }
}

/// Why a call of `code_execution` has no session to run in.
#[derive(Debug, thiserror::Error)]
pub enum NoSession {
    #[error("Nothing was done: `session` must be a string of up to 100 characters.")]
    BadName,
    #[error(
        "Nothing was done: there is no such session. It may have expired, with its variables. Give \
         the `session` of an earlier reply, or leave it out to get a new one."
    )]
    Unknown,
    #[error("Nothing was done: give `code` to run, or the `session` of an earlier reply.")]
    NotGiven,
    #[error(
        "Nothing was run again: this request was answered before, or has expired. Use action \
         \"list\" to see what became of its script."
    )]
    StaleRetry,
    #[error(
        "Nothing was done: this session was unused for long, and gave way to others ({}). Its \
         variables are gone. Call again to begin it anew.",
        session_limit(*.0)
    )]
    Expired(Spelling),
    #[error(
        "Nothing was done: all {} sessions are in use ({}). Pass the `session` of an earlier reply, \
         or try again later.",
        .0,
        session_limit(*.1)
    )]
    TooMany(usize, Spelling),
    #[error("Nothing was done: no workspace could be made ({0}). Tell the user.")]
    Workspace(#[from] std::io::Error),
}

pub fn declined(tool: &str) -> String {
    format!(
        "the user did not allow this call of {tool}, so it was not sent. Do not work around that."
    )
}

/// Says what the user must add, and where, to let a tool run without asking.
fn allowing(tool: &str, spelling: Spelling) -> String {
    match spelling {
        Spelling::Command => format!("--allow {tool:?} to the arguments of `toolcell serve`"),
        _ => format!("{tool:?} to the gateway's `allow`"),
    }
}

pub fn cannot_ask(tool: &str, spelling: Spelling) -> String {
    format!(
        "{tool} is not marked read-only, and this client cannot ask the user, so the call was not \
         sent. The user can allow it by adding {}.",
        allowing(tool, spelling)
    )
}

pub fn too_large_to_ask(tool: &str, spelling: Spelling) -> String {
    format!(
        "these arguments have too many fields to show to the user, so the call was not sent. Send \
         fewer at a time, or have the user add {}.",
        allowing(tool, spelling)
    )
}

/// The text that asks the user to approve a call. `None` if the arguments are too long to show,
/// even when shortened.
pub fn question(tool: &str, arguments: &Value) -> Option<String> {
    let mut shown = SHOWN.into_iter().map(|most| format!("{:#}", shortened(arguments, most)));
    let arguments = shown.find(|text| text.len() <= LONGEST_QUESTION)?;
    // Characters that are invisible or change the text's direction are escaped, because they could
    // disguise an argument.
    let plain = |c: char| match c.escape_debug().len() > 2 {
        true => c.escape_unicode().to_string(),
        false => c.to_string(),
    };
    Some(format!(
        "A script wants to call {tool} with:\n{}",
        arguments.chars().map(plain).collect::<String>()
    ))
}

/// Shortens long strings and lists. Every field of an object is kept, so that a long field cannot
/// push another out of the user's sight.
fn shortened(value: &Value, most @ (characters, items): (usize, usize)) -> Value {
    match value {
        Value::String(text) => match text.chars().count().saturating_sub(characters) {
            0 => value.clone(),
            more => format!("{text:.characters$} [and {more} more characters]").into(),
        },
        Value::Array(all) => {
            let more =
                (all.len() > items).then(|| format!("[and {} more items]", all.len() - items));
            let shown = all.iter().take(items).map(|item| shortened(item, most));
            shown.chain(more.map(Value::from)).collect()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), shortened(field, most))).collect()
        }
        _ => value.clone(),
    }
}

pub fn unknown_tool(name: &str) -> String {
    format!("there is no tool {name:.100}: call the servers' tools from a code_execution script")
}
