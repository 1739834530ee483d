//! A host's own functions as tools.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::{Call, CallFuture, Catalog, Reply, Tool, ToolError, Tools};

type Handler = Arc<dyn Fn(Call) -> CallFuture + Send + Sync>;

/// Async functions as [`Tools`]. Put the value in an `Arc` to share the tools among runners.
#[derive(Clone, Default)]
pub struct Functions {
    tools: Vec<Tool>,
    handlers: HashMap<String, Handler>,
    catalog: OnceLock<Catalog>,
}

impl Functions {
    /// Makes an empty set of tools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool, in place of any other of that name.
    pub fn with<F>(
        mut self,
        tool: Tool,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reply, ToolError>> + Send + 'static,
    {
        self.handlers.insert(tool.name.clone(), Arc::new(move |call| Box::pin(handler(call))));
        self.tools.push(tool);
        self.catalog.take();
        self
    }
}

impl Tools for Functions {
    fn catalog(&self) -> Catalog {
        self.catalog.get_or_init(|| Catalog::new(self.tools.iter().cloned())).clone()
    }

    fn call(&self, call: Call) -> CallFuture {
        match self.handlers.get(&call.tool) {
            Some(handler) => handler(call),
            None => Box::pin(async move {
                Err(ToolError::Unsent(format!("there is no tool named {:?}", call.tool)))
            }),
        }
    }
}
