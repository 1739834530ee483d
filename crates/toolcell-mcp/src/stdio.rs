//! A server as a child process, with one message on each line of its standard streams.

use std::collections::BTreeMap;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::async_rw::JsonRpcMessageCodec;
use serde::de::IgnoredAny;
use tokio::net::unix::pipe;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead, FramedWrite};
use tokio_util::sync::CancellationToken;
use toolcell::Program;

use crate::failure::Failure;

/// The host's environment variables that a server inherits, beside those that its entry names.
const INHERITED: [&str; 10] =
    ["HOME", "PATH", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "LANG", "LC_ALL", "TZ"];

type Pipes = (
    FramedWrite<pipe::Sender, JsonRpcMessageCodec<ClientJsonRpcMessage>>,
    BoxStream<'static, ServerJsonRpcMessage>,
);

pub struct Process {
    pub program: Program,
    /// Why the host stopped reading the server's output. It is set when a message is too long.
    fault: Arc<OnceLock<Failure>>,
}

/// Starts the server's process. `broken` is cancelled when the server's output ends.
pub fn spawn(
    name: &str,
    program: &str,
    args: &[String],
    env: &BTreeMap<String, Option<String>>,
    cwd: Option<&Path>,
    limit: usize,
    broken: &CancellationToken,
) -> Result<(Process, Pipes), Failure> {
    let mut command = Command::new(program);
    command
        .args(args)
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    for (name, value) in env {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if let Some(cwd) = cwd {
        if !cwd.is_dir() {
            return Err(Failure::NoFolder(cwd.into()));
        }
        command.current_dir(cwd);
    }
    let start = || {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        command.stdin(stdin).stdout(stdout);
        let pipes = (
            pipe::Sender::from_owned_fd(input.into())?,
            pipe::Receiver::from_owned_fd(output.into())?,
        );
        io::Result::Ok((Program::spawn(command)?, pipes))
    };
    let (program, (input, output)) = start().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::CommandMissing(program.into()),
        _ => Failure::Spawn(program.into(), error.into()),
    })?;

    let fault = Arc::new(OnceLock::new());
    let process = Process { program, fault: fault.clone() };
    let (name, at_end) = (name.to_owned(), broken.clone());
    let lines = FramedRead::with_capacity(
        output,
        AnyDelimiterCodec::new_with_max_length(vec![b'\n'], vec![], limit),
        1 << 16,
    );
    let lines = lines.take_while(move |line| {
        if let Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) = line {
            fault.get_or_init(|| Failure::MessageTooLong(limit));
        }
        ready(line.is_ok())
    });
    let messages =
        lines.filter_map(move |line| ready(line.ok().and_then(|line| parse(&name, &line))));
    let end = futures_util::stream::poll_fn(move |_| {
        at_end.cancel();
        None.into()
    });
    Ok((
        process,
        (FramedWrite::new(input, JsonRpcMessageCodec::default()), messages.chain(end).boxed()),
    ))
}

/// Parses one line of a server's output. rmcp's own reader is not used, because it would answer a
/// stray line of JSON with an error, which upsets simple servers, and would drop an unreadable
/// answer, which leaves the call waiting.
fn parse(server: &str, line: &[u8]) -> Option<ServerJsonRpcMessage> {
    #[derive(serde::Deserialize)]
    struct Answer {
        #[serde(rename = "jsonrpc")]
        _version: IgnoredAny,
        id: RequestId,
        method: Option<IgnoredAny>,
    }
    let line = String::from_utf8_lossy(line);
    let line = line.trim_start_matches('\u{feff}');
    serde_json::from_str(line).map(Some).unwrap_or_else(|error| match serde_json::from_str(line) {
        Ok(Answer { id, method: None, .. }) => {
            let message =
                format!("its answer could not be read ({error}). The call may have taken effect.");
            Some(ServerJsonRpcMessage::error(ErrorData::parse_error(message, None), Some(id)))
        }
        _ => {
            tracing::info!(
                server,
                line = format!("{line:.500}"),
                "skipped output that is not a message"
            );
            None
        }
    })
}

impl Process {
    /// Waits up to `grace` for the server to exit, and again after SIGTERM, then kills its process
    /// group. Returns why the server ended, with the end of its standard error. A message that was
    /// too long, or a failing exit status, takes the place of `cause`.
    pub async fn end(mut self, cause: Failure, grace: Duration) -> Failure {
        let status = tokio::time::timeout(grace, self.program.wait()).await.ok().flatten();
        if status.is_none() {
            self.program.terminate();
            tokio::time::timeout(grace, self.program.wait()).await.ok();
        }
        let cause = match (self.fault.get(), status) {
            (Some(fault), _) => fault.clone(),
            (_, Some(status)) if !status.success() => Failure::Exited(status),
            _ => cause,
        };
        match self.program.kill().await {
            stderr if stderr.is_empty() => cause,
            stderr => Failure::WithStderr(cause.into(), stderr),
        }
    }
}
