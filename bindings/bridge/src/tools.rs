//! The host's tools, beside those of MCP servers.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use toolcell::{Call, CallFuture, Catalog, ReadyFuture, Tool, ToolError, Tools};
use toolcell_mcp::Servers;

use crate::mailbox::Ticket;
use crate::{Error, Event, Listener};

#[derive(Deserialize)]
struct Described {
    name: String,
    function: Option<String>,
    description: Option<String>,
    #[serde(default)]
    schema: Value,
    waits_on_person: Option<bool>,
    read_only: Option<bool>,
}

/// A catalog that many runners can share. Of two tools with one name, the host's own stays.
pub struct Toolset {
    own: Catalog,
    servers: Vec<Servers>,
    /// The servers' catalogs, and the one that was made of them.
    joined: Mutex<(Vec<Catalog>, Catalog)>,
}

impl Toolset {
    /// `tools` is a JSON list of objects with the fields of a `Tool`, and perhaps a `function`.
    pub fn new(tools: &str, servers: Vec<Servers>) -> Result<Arc<Self>, Error> {
        let tools: Vec<Described> = serde_json::from_str(tools).map_err(Error::Tool)?;
        let own = Catalog::named(tools.into_iter().map(|tool| {
            let function = tool.function.unwrap_or_else(|| tool.name.clone());
            let tool = Tool {
                name: tool.name,
                description: tool.description.unwrap_or_default(),
                schema: tool.schema,
                waits_on_person: tool.waits_on_person == Some(true),
                read_only: tool.read_only == Some(true),
            };
            (function, tool)
        }));
        Ok(Arc::new(Self { joined: Mutex::new((Vec::new(), own.clone())), own, servers }))
    }

    /// The host's tools, and those that the servers offer at present.
    pub fn catalog(&self) -> Catalog {
        let (parts, mut joined) =
            (Vec::from_iter(self.servers.iter().map(Tools::catalog)), self.joined.lock());
        if parts.len() != joined.0.len()
            || parts.iter().zip(&joined.0).any(|(new, old)| !new.is_clone_of(old))
        {
            let all = parts.iter().rev().chain([&self.own]).flat_map(Catalog::iter);
            joined.1 =
                Catalog::named(all.map(|(function, tool)| (function.to_owned(), tool.clone())));
            joined.0 = parts;
        }
        joined.1.clone()
    }

    /// These tools for one script. Its calls of the host's own tools are posted under `ticket`, and
    /// `held` is kept until the script has ended.
    pub(crate) fn with<L: Listener, H: Send + Sync + 'static>(
        self: &Arc<Self>,
        ticket: Option<Arc<Ticket<L>>>,
        held: H,
    ) -> impl Tools + use<L, H> {
        Bound { tools: self.clone(), ticket, _held: held }
    }
}

struct Bound<L, H> {
    tools: Arc<Toolset>,
    ticket: Option<Arc<Ticket<L>>>,
    _held: H,
}

impl<L: Listener, H: Send + Sync + 'static> Tools for Bound<L, H> {
    fn catalog(&self) -> Catalog {
        self.tools.catalog()
    }

    fn ready(&self, name: Option<&str>) -> Option<ReadyFuture> {
        let waits: Vec<_> =
            self.tools.servers.iter().filter_map(|servers| servers.ready(name)).collect();
        (!waits.is_empty())
            .then(|| -> ReadyFuture { Box::pin(async { drop(join_all(waits).await) }) })
    }

    fn call(&self, call: Call) -> CallFuture {
        if let Some(ticket) =
            self.ticket.clone().filter(|_| self.tools.own.get(&call.tool).is_some())
        {
            call.hold_back();
            let (tool, arguments) = (call.tool.clone(), call.arguments.get().to_owned());
            let event = |number| Event::Call { number, tool, arguments };
            return Box::pin(ticket.ask(Some(call), event));
        }
        match self.tools.servers.iter().find(|servers| servers.catalog().get(&call.tool).is_some())
        {
            Some(servers) => servers.call(call),
            None => Box::pin(async move {
                Err(ToolError::Unsent(format!("no server offers {} any more", call.tool)))
            }),
        }
    }
}
