//! Tools, and the names that they have in Python.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use serde_json::Value;
use toolcell_protocol::{Function, ToInterpreter, encode};

use super::check::Checker;
use super::search::Index;
use super::signature::{parameter_notes, parameters, signature};

/// The name of toolcell's own tool. Catalogs leave it out, so that a script cannot start scripts.
pub const OWN_TOOL: &str = "code_execution";
/// How many tools a search describes.
const DESCRIBED_MATCHES: usize = 8;

/// The keywords and builtins of every supported Python, and the globals of a script.
static RESERVED: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("reserved.txt").split_whitespace().collect());

/// What a script is told of one tool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    /// The tool's exact name, which may differ from the name of its Python function.
    pub name: String,
    /// The text that follows the signature in the docstring of the tool's Python function.
    pub description: String,
    /// The JSON Schema that a call's arguments are checked against. The order of `properties` is
    /// the order of positional arguments.
    pub schema: Value,
    /// Whether the tool waits for a person to answer. A call of such a tool has no timeout, and
    /// stops the script's clock until it ends.
    pub waits_on_person: bool,
    /// Whether the tool changes nothing. If a script ends badly, the model is not warned that its
    /// calls of a read-only tool may have taken effect.
    pub read_only: bool,
}

impl Tool {
    /// A tool with no description and no schema.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// A set of tools, each with a function name of its own. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Catalog(Option<Arc<Entries>>);

struct Entries {
    /// Sorted by exact name.
    tools: Vec<Entry>,
    frame: OnceLock<Bytes>,
    index: OnceLock<Index>,
}

struct Entry {
    function: String,
    tool: Tool,
    checker: OnceLock<Checker>,
}

impl Entry {
    fn signature(&self) -> String {
        signature(&self.function, &self.tool.schema)
    }

    /// The signature, then the tool's description and those of its parameters.
    fn documentation(&self) -> String {
        let mut text = format!("{}\n\n{}", self.signature(), self.tool.description.trim());
        for (name, note) in parameter_notes(&self.tool.schema) {
            text = format!("{}\n- {name}: {}", text.trim_end(), note.trim());
        }
        text.trim_end().to_owned()
    }
}

impl Catalog {
    /// Makes a catalog. If several tools have the same name, the last is kept. A tool named
    /// `code_execution` is left out.
    ///
    /// Underscores are appended to a function name that is reserved or taken. If tools compete for
    /// a function name, the tool whose name needs the least change gets it, and ties go by exact
    /// name, so the order of `tools` does not affect function names.
    pub fn new(tools: impl IntoIterator<Item = Tool>) -> Self {
        Self::named(tools.into_iter().map(|tool| (tool.name.clone(), tool)))
    }

    /// Like `new`, but takes pairs of a preferred name and a tool. The function name is derived
    /// from the preferred name instead of the tool's exact name.
    pub fn named(tools: impl IntoIterator<Item = (String, Tool)>) -> Self {
        let tools = tools.into_iter().filter(|(_, tool)| tool.name != OWN_TOOL);
        let tools: BTreeMap<_, _> = tools
            .map(|(preferred_name, tool)| (tool.name.clone(), (preferred_name, tool)))
            .collect();
        let entry = |(preferred_name, tool): (String, _)| Entry {
            function: python_name(&preferred_name),
            tool,
            checker: OnceLock::new(),
        };
        let mut tools: Vec<_> = tools.into_values().map(entry).collect();
        let mut claims: Vec<_> = tools.iter_mut().collect();
        claims.sort_by_cached_key(|Entry { function, tool, .. }| {
            (
                RESERVED.contains(&**function),
                *function != tool.name.replace("--", "__"),
                *function != tool.name,
            )
        });
        let mut taken = HashSet::new();
        for Entry { function, .. } in claims {
            while RESERVED.contains(&**function) || !taken.insert(function.clone()) {
                function.push('_');
            }
        }
        Self(
            (!tools.is_empty()).then(|| {
                Arc::new(Entries { tools, frame: OnceLock::new(), index: OnceLock::new() })
            }),
        )
    }

    fn entries(&self) -> &[Entry] {
        self.0.as_ref().map_or(&[], |entries| &entries.tools)
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        let place = self.entries().binary_search_by(|entry| entry.tool.name.as_str().cmp(name));
        place.ok().map(|place| &self.entries()[place])
    }

    /// The tool with this exact name.
    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.entry(name).map(|entry| &entry.tool)
    }

    /// The function name of the tool with this exact name.
    pub(crate) fn function(&self, name: &str) -> Option<&str> {
        self.entry(name).map(|entry| &*entry.function)
    }

    /// Pairs of a function name and its tool, sorted by the tool's exact name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.entries().iter().map(|entry| (&*entry.function, &entry.tool))
    }

    /// Each tool's signature and the first sentence of its description, on one line.
    pub fn summaries(&self) -> impl Iterator<Item = String> {
        self.entries().iter().map(|entry| {
            let paragraph = entry.tool.description.trim().split("\n\n").next().unwrap_or_default();
            let words = paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
            match words.split_inclusive(". ").next() {
                Some(sentence) => format!("{}  # {:.200}", entry.signature(), sentence.trim_end()),
                None => entry.signature(),
            }
        })
    }

    /// What `search_tools` shows: the best few matches in full, or without a query all names.
    /// The first search of a catalog builds its index.
    pub fn search(&self, query: &str) -> String {
        let Some(entries) = &self.0 else { return "There are no tools.".into() };
        let (tools, query) = (&entries.tools, query.trim());
        let names = |found: &mut dyn Iterator<Item = &Entry>| {
            found.map(|entry| &*entry.function).collect::<Vec<_>>().join(", ")
        };
        let indented =
            |entry: &Entry| entry.documentation().replace("\n\n", "\n").replace('\n', "\n    ");
        if query.is_empty() {
            return names(&mut tools.iter());
        }
        if let Some(exact) = self.entry(query).or(tools.iter().find(|e| e.function == query)) {
            return indented(exact);
        }
        let index = entries.index.get_or_init(|| Index::new(tools.iter().map(|e| &e.tool)));
        let found = index.search(query);
        let mut found = found.iter().map(|place| &tools[*place]);
        let mut parts: Vec<_> = found.by_ref().take(DESCRIBED_MATCHES).map(indented).collect();
        match names(&mut found.take(3 * DESCRIBED_MATCHES)) {
            _ if parts.is_empty() => parts.push(format!(
                "None of the {} tools matches. Try other words, or an empty query for all names.",
                tools.len()
            )),
            weaker if weaker.is_empty() => {}
            weaker => parts.push(format!("Weaker matches: {weaker}")),
        }
        parts.join("\n\n")
    }

    /// Why this call is refused: an unknown tool or invalid arguments. `None` if it may go ahead.
    pub(crate) fn refusal(&self, name: &str, arguments: &str) -> Option<String> {
        let Some(entry) = self.entry(name) else {
            return Some(format!(
                "the tool {:?} is not available to this script",
                format!("{name:.200}")
            ));
        };
        let faults =
            entry.checker.get_or_init(|| Checker::new(&entry.tool.schema)).faults(arguments)?;
        Some(format!(
            "invalid arguments, so nothing was sent:\n{faults}\nExpected: {}",
            entry.signature()
        ))
    }

    /// Whether both catalogs are clones of one catalog, or both are empty. Only pointers are
    /// compared, so the check is cheap.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// The frame that tells an interpreter of these tools. It is encoded once.
    pub(crate) fn frame(&self) -> Bytes {
        let function = |entry: &Entry| Function {
            tool: entry.tool.name.clone(),
            identifier: entry.function.clone(),
            documentation: entry.documentation(),
            parameters: parameters(&entry.tool.schema).map(|(name, _)| name.clone()).collect(),
        };
        let make = || {
            encode(&ToInterpreter::Catalog(self.entries().iter().map(function).collect())).into()
        };
        self.0.as_ref().map_or_else(make, |entries| entries.frame.get_or_init(make).clone())
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// A name as a Python identifier: `files--read` is `files__read`, and `3d` is `_3d`.
pub fn python_name(name: &str) -> String {
    let valid = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if valid.starts_with(|c: char| !c.is_ascii_digit()) { valid } else { format!("_{valid}") }
}
