//! `toolcell tools`.

use std::io::Write;

use clap::Args;
use toolcell::Tools as _;

use crate::error::Error;
use crate::options::Options;

#[derive(Args)]
pub struct Tools {
    /// Words to search for. The best matches are shown in full, as `search_tools` shows them
    query: Vec<String>,
    #[command(flatten)]
    options: Options,
}

impl Tools {
    /// Exits with 1 if a server failed.
    pub async fn run(self) -> Result<u8, Error> {
        let servers = self.options.servers(&self.options.settings())?;
        if servers.statuses().next().is_none() {
            return Err(Error::NoServers);
        }
        servers.wait().await;
        let text = match self.query.join(" ") {
            query if query.is_empty() => Vec::from_iter(servers.catalog().summaries()).join("\n"),
            query => servers.catalog().search(&query),
        };
        writeln!(anstream::stdout(), "{text}").ok();
        let has_failures = self.options.report_servers(&servers);
        servers.close().await;
        Ok(has_failures.into())
    }
}
