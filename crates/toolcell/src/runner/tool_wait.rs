//! Holds a script back while tools that it may use are still starting.
//!
//! The wait begins as one for all tools. Meanwhile the interpreter parses the script, and its answer
//! narrows the wait to the tools that the script names. A wrong or missing answer can therefore only
//! cost that script its tools, or some time.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::lifecycle::InterpreterId;
use crate::tools::{ReadyFuture, Tools};

pub struct ToolWait {
    tools: Arc<dyn Tools>,
    ready: ReadyFuture,
    /// The interpreter that was last asked which names the script uses.
    asked: Option<InterpreterId>,
}

impl ToolWait {
    /// `None` if all tools are ready.
    pub fn new(tools: &Arc<dyn Tools>) -> Option<Self> {
        Some(Self { ready: tools.ready(None)?, tools: tools.clone(), asked: None })
    }

    /// Returns true once for each interpreter, as one that is replaced may not have answered.
    pub fn should_ask(&mut self, interpreter: InterpreterId) -> bool {
        self.asked.replace(interpreter) != Some(interpreter)
    }

    pub fn narrow(&mut self, names: &[&str]) {
        let waits = names.iter().filter_map(|name| self.tools.ready(Some(name)));
        self.ready = join_all(waits).map(drop).boxed();
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        self.ready.poll_unpin(cx)
    }
}
