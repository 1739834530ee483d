//! The tool's definition. The other words that a model reads are in `text/`.

use serde_json::json;

use super::Definition;
use super::state::WAIT;
use super::text::{self, time};
use crate::tools::OWN_TOOL;
use crate::units::size;
use crate::{Catalog, Settings};

/// The characters of a description, unless a host asks for fewer.
pub const LENGTH: usize = 6000;

impl Definition {
    /// For a host that needs it before there is a `CodeExecution`. `preface` goes ahead of the
    /// tools, which are listed as fully as a description of `length` characters allows.
    pub fn new(settings: &Settings, catalog: &Catalog, preface: &str, length: usize) -> Self {
        let mut description = format!("{}\n\n{preface}", introduction(settings));
        description += &tools(catalog, preface, length.saturating_sub(description.chars().count()));
        let background = format!(
            "Run the script in an interpreter of its own, in the same folder, for up to {}, and \
             return its id at once. In it, `await wake_agent(payload)` sends you news: at most {} \
             times, {} apart. Its failure wakes you too. At most {} run at once.",
            time(settings.background_time_limit),
            settings.wake_limit,
            time(settings.wake_interval),
            settings.background_limit,
        );
        let input_schema = json!({
            "type": "object",
            "properties": {
                "code": {"type": "string", "description": "The Python script."},
                "action": {
                    "type": "string",
                    "enum": ["run", "wait", "list", "cancel", "reset"],
                    "description": "run (default): run `code`. wait: get what is new from `script_id`, \
                        at a wake, an ending or after `wait_ms`. list: show the scripts. \
                        cancel: stop `script_id`. reset: clear all variables.",
                },
                "script_id": {"type": "string", "description": "Such as py-2 or bg-1."},
                "wait_ms": {
                    "type": "integer",
                    "description": format!(
                        "If the script still runs after this long, return its id and its output so \
                         far, and let it go on. For wait the default is {}.",
                        WAIT.as_millis()
                    ),
                },
                "time_limit_ms": {"type": "integer", "description": "Stop the script sooner than the limit."},
                "background": {"type": "boolean", "description": background},
            },
        });
        Self { name: OWN_TOOL, description, input_schema }
    }
}

fn introduction(settings: &Settings) -> String {
    let reach = match &settings.sandbox {
        None => "",
        Some(sandbox) if sandbox.allow_net => " It is sandboxed, and can use the network.",
        Some(_) => " It is sandboxed: other files and the network are reached only through tools.",
    };
    format!(
        "Runs a Python script and returns what it prints. Use it to compute, and to call tools in \
         loops or together, printing only what you need from their results.\n\
         \n\
         Each tool is a global async function. It raises ToolError, or returns a str that also has \
         .json(), .structured and .images:\n\
         \x20   rows = (await some_tool(query=\"x\")).json()\n\
         \x20   print(len(rows), rows[:3])\n\
         \n\
         This is CPython with its installed packages. Variables, and files in the working \
         directory, last between calls.{reach} plt.show() and display(image) show you pictures. \
         A script has {} and {}; you see up to {} characters of its output.",
        time(settings.time_limit),
        size(settings.memory_limit),
        text::limit(settings),
    )
}

/// Signatures if all fit, or else as many names as do, from each server in turn.
fn tools(catalog: &Catalog, preface: &str, room: usize) -> String {
    const SEARCH: &str = "`await search_tools(\"words\")` describes";
    let count = catalog.iter().count();
    if count == 0 {
        // A preface tells of tools that are yet to come.
        return if preface.is_empty() {
            "There are no tools.".into()
        } else {
            format!("{SEARCH} their tools.")
        };
    }
    let mut full = format!("The tools ({SEARCH} them fully):");
    if catalog.summaries().all(|line| {
        full.extend(["\n", &line]);
        full.chars().count() <= room
    }) {
        return full;
    }

    let (mut ranked, mut last) = (Vec::new(), (None, 0));
    for (function, tool) in catalog.iter() {
        let server = tool.name.split_once("--").map(|(server, _)| server);
        last = (server, if server == last.0 { last.1 + 1 } else { 1 });
        ranked.push((last.1, function));
    }
    ranked.sort();
    let lead = format!("There are {count} tools. Before you call one, {SEARCH} those that match.");
    let mut left = room.saturating_sub(lead.len() + " Some of them: ".len());
    let fitting = ranked.into_iter().map_while(|(_, name)| {
        left = left.checked_sub(name.len() + 2)?;
        Some(name)
    });
    let mut names: Vec<_> = fitting.collect();
    names.sort();
    match names.len() {
        0 => lead,
        all if all == count => format!("{lead} They are: {}", names.join(", ")),
        _ => format!("{lead} Some of them: {}", names.join(", ")),
    }
}
