//! A gateway's sessions, each with its own interpreter. Over stdio the client chooses a session's
//! name. Over HTTP the name is an unguessable handle that the gateway makes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolcell::{CodeExecution, CodeExecutionOptions, Runtime};

use super::GatewayOptions;
use super::approval::{Approvals, Question};
use super::text::NoSession;
use crate::Servers;

/// How long a call waits for its script by default. Some clients abandon a call after a minute.
const WAIT: Duration = Duration::from_secs(45);
const REMEMBERED_RETRIES: usize = 64;
const REMEMBERED_NAMES: usize = 10_000;

pub fn unguessable() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub struct Session {
    pub name: String,
    pub tool: CodeExecution,
    pub approvals: Arc<Approvals>,
    retries: Mutex<VecDeque<(String, Retry)>>,
    used: Mutex<Instant>,
}

/// What the gateway needs to resume a request that the client sends again with the user's answer.
pub struct Retry {
    pub script_id: String,
    pub question: Weak<Question>,
    pub round: u32,
}

impl Session {
    /// Remembers `retry`, and returns the request state that the client must send back to resume
    /// it.
    pub fn register_retry(&self, retry: Retry) -> String {
        let (state, mut retries) =
            (format!("{}:{}", unguessable(), self.name), self.retries.lock());
        retries.truncate(REMEMBERED_RETRIES);
        retries.push_front((state.clone(), retry));
        state
    }

    pub fn touch(&self) {
        *self.used.lock() = Instant::now();
    }
}

pub struct Sessions {
    pub runtime: Runtime,
    pub servers: Servers,
    pub options: GatewayOptions,
    open: Mutex<HashMap<String, Arc<Session>>>,
    /// The names of the sessions most recently evicted to make room. A client that uses such a name
    /// is told that its variables are gone, rather than silently given an empty session.
    expired: Mutex<VecDeque<String>>,
}

impl Sessions {
    pub fn new(runtime: Runtime, servers: Servers, options: GatewayOptions) -> Self {
        Self { runtime, servers, options, open: Mutex::default(), expired: Mutex::default() }
    }

    pub fn spelling(&self) -> toolcell::Spelling {
        self.runtime.settings().spelling
    }

    pub fn get(&self, name: &str) -> Option<Arc<Session>> {
        self.open.lock().get(name).cloned()
    }

    /// Finds the session and the retry for a request state. Each state is valid only once, so that
    /// no retry can run a script twice.
    pub fn resume(&self, state: &str) -> Option<(Arc<Session>, Retry)> {
        let session = self.get(state.split_once(':')?.1)?;
        let mut retries = session.retries.lock();
        let place = retries.iter().position(|(expected, _)| expected == state)?;
        let (_, retry) = retries.remove(place)?;
        Some((session.clone(), retry))
    }

    /// Returns the session of this name, making it if needed.
    pub fn get_or_make(&self, name: &str) -> Result<Arc<Session>, NoSession> {
        let mut open = self.open.lock();
        if let Some(session) = open.get(name) {
            return Ok(session.clone());
        }
        let (limit, mut expired) = (self.options.session_limit, self.expired.lock());
        if let Some(place) = expired.iter().position(|gone| gone == name) {
            expired.remove(place);
            return Err(NoSession::Expired(self.spelling()));
        }
        if open.len() >= limit {
            // Evict sessions that have been unused for longer than `agent_idle_reclaim`. They have
            // lost their variables already, or wait for the approval of a user who has gone.
            let reclaim = self.runtime.settings().agent_idle_reclaim;
            let idle = open.extract_if(|_, s| {
                s.used.lock().elapsed() > reclaim && (!s.tool.busy() || s.approvals.is_waiting())
            });
            for (name, session) in idle {
                self.end(&session);
                expired.push_front(name);
            }
            expired.truncate(REMEMBERED_NAMES);
        }
        if open.len() >= limit {
            return Err(NoSession::TooMany(limit, self.spelling()));
        }
        let workspace = match self.options.workspace.clone() {
            None if !self.runtime.settings().keep_workspaces => {
                Some(self.runtime.kept_workspace()?)
            }
            named => named,
        };
        let options = CodeExecutionOptions {
            // The label is random, because over HTTP the name is a secret and must not be logged.
            label: format!("session {:.8}", unguessable()),
            workspace,
            default_wait: Some(WAIT),
            ..CodeExecutionOptions::default()
        };
        let session = Arc::new(Session {
            name: name.to_owned(),
            tool: self.runtime.code_execution(self.servers.clone(), options)?,
            approvals: Arc::default(),
            retries: Mutex::default(),
            used: Mutex::new(Instant::now()),
        });
        open.insert(name.to_owned(), session.clone());
        Ok(session)
    }

    fn end(&self, session: &Session) {
        session.tool.dispose();
        let workspace = session.tool.workspace();
        if self.options.workspace.is_none()
            && workspace.path().read_dir().is_ok_and(|mut entries| entries.next().is_some())
            && let Some(on_kept) = &self.options.on_kept
        {
            on_kept(workspace);
        }
    }

    pub fn end_all(&self) {
        self.open.lock().drain().for_each(|(_, session)| self.end(&session));
    }
}
