//! `toolcell doctor`.

use std::io::Write;

use bytesize::ByteSize;
use toolcell::{
    Confinement, Functions, Installation, Outcome, RunnerOptions, Runtime, Settings, State,
    Workspace,
};
use toolcell_mcp::Status;

use crate::error::Error;
use crate::options::Options;

/// A script that checks the sandbox from inside. Its value is `True` if listing `/proc`, opening a
/// Unix socket and signalling its parent are all denied.
const PROBE: &str = r#"
import os, socket
def denied(attempt):
    try:
        attempt()
    except PermissionError:
        return True
    return False
all(map(denied, [lambda: os.listdir("/proc"), lambda: socket.socket(socket.AF_UNIX), lambda: os.kill(os.getppid(), 0)]))
"#;

#[derive(Default)]
struct Report {
    faults: u32,
}

impl Report {
    fn heading(&self, text: &str) {
        writeln!(std::io::stdout(), "{text}").ok();
    }

    fn line(&self, mark: &str, text: impl AsRef<str>) {
        self.heading(&format!(
            "  {mark:<6} {}",
            text.as_ref().trim_end().replace('\n', "\n         ")
        ));
    }

    fn check(&mut self, checked: Result<String, String>) {
        self.faults += u32::from(checked.is_err());
        match checked {
            Ok(text) => self.line("ok", text),
            Err(text) => self.line("FAULT", text),
        }
    }
}

/// Exits with 1 if anything is wrong.
pub async fn run(options: &Options) -> Result<u8, Error> {
    let (settings, workspace) =
        (Settings { warm_imports: false, ..options.settings() }, options.workspace()?);
    let servers = options.servers(&settings)?;
    let runtime = Runtime::new(settings);
    let mut report = Report::default();

    report.heading("Python");
    match runtime.start().await {
        Ok(installation) => examine(&mut report, &runtime, &installation, workspace).await?,
        Err(error) => report.check(Err(error.to_string())),
    }
    limits(&report, runtime.settings());

    report.heading("MCP servers");
    servers.wait().await;
    if servers.statuses().next().is_none() {
        report.line("note", "none; name your client's configuration with --config FILE");
    }
    for (name, status) in servers.statuses() {
        report.check(match status {
            Status::Ready { tools, protocol } => {
                Ok(format!("{name}: {tools} tools, protocol {protocol}"))
            }
            Status::Failed(cause) => {
                Err(format!("{name}: {cause}\nMend its entry, or set \"disabled\": true in it."))
            }
            Status::Starting => Err(format!("{name}: it is still starting")),
        });
    }
    options.report_unused_globs(&servers);
    runtime.close().await;
    servers.close().await;
    Ok((report.faults > 0).into())
}

async fn examine(
    report: &mut Report,
    runtime: &Runtime,
    installation: &Installation,
    workspace: Option<Workspace>,
) -> Result<(), Error> {
    let Installation { python, confinement, .. } = installation;
    report.check(Ok(format!("{} at {}", python.version, python.executable.display())));
    let options = RunnerOptions { label: "doctor".into(), workspace };
    let runner = runtime.runner_with(Functions::new(), options)?;
    let probe = runner.exec(PROBE).await;
    if probe.outcome != Outcome::Finished || probe.return_code != 0 {
        report.check(Err(probe.stderr));
        return Ok(());
    }
    report.check(Ok("scripts run".into()));
    if runtime.settings().rollback {
        let crash = runner.exec("os._exit(1)").await;
        let restored =
            crash.state == State::RolledBack && runner.exec("denied").await.return_code == 0;
        report.check(if restored {
            Ok("variables survive a crash".into())
        } else {
            Err(crash.stderr)
        });
    } else {
        report.line("note", "rollback is off, so an abort or a crash loses all variables");
    }

    report.heading("Sandbox");
    let Some(confinement) = confinement else {
        report.line(
            "note",
            "off: scripts have all of your own access. Drop --no-sandbox to confine them.",
        );
        return Ok(());
    };
    report.check(match probe.value.as_deref() {
        Some("True") => {
            Ok("enforced by Landlock (ABI 2) and seccomp: files, sockets and other processes"
                .into())
        }
        _ => {
            Err("scripts can read /proc, and with it every command line. Narrow --allow-read."
                .into())
        }
    });
    grants(report, confinement, runtime.settings());
    for folder in
        python.import_path.iter().filter(|folder| folder.exists() && !confinement.lets_read(folder))
    {
        report.line("note", format!("{0} is on the import path, but scripts cannot read it. To import from it, add --allow-read {0}", folder.display()));
    }
    Ok(())
}

fn grants(report: &Report, confinement: &Confinement, settings: &Settings) {
    report.line("write", "the workspace, and a scratch folder that is HOME and TMPDIR");
    for group in confinement.grants().chunk_by(|a, b| a.reason == b.reason) {
        let paths: Vec<_> = group.iter().map(|grant| grant.path.display().to_string()).collect();
        let lines: Vec<_> = paths.chunks(4).map(|line| line.join("  ")).collect();
        report.line(
            if group[0].writable { "write" } else { "read" },
            format!("{}:\n  {}", group[0].reason, lines.join("\n  ")),
        );
    }
    let has_network = settings.sandbox.as_ref().is_some_and(|sandbox| sandbox.allow_net);
    report.line(
        "net",
        if has_network { "IPv4 and IPv6, by --allow-net" } else { "none (--allow-net)" },
    );
    let given: String = settings.env.keys().map(|name| format!(", {name}")).collect();
    report
        .line("env", format!("PATH, the locale, the time zone and the user's name{given} (--env)"));
}

fn limits(report: &Report, settings: &Settings) {
    let time = humantime::format_duration;
    report.heading("Limits");
    report.line(
        "time",
        format!("{}, then {} of grace", time(settings.time_limit), time(settings.grace)),
    );
    let (memory, file) = (ByteSize(settings.memory_limit), ByteSize(settings.file_limit));
    report.line(
        "size",
        format!("{memory} of memory, {file} in one file, {} processes", settings.process_limit),
    );
}
