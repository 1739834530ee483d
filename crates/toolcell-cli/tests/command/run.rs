//! `toolcell run`: its scripts, options and output.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

#[test]
fn the_readmes_example_prints_what_the_readme_shows() {
    let [config, script] = ["examples/mcp.json", "examples/overdue.py"]
        .map(|path| in_repository(path).display().to_string());
    let ended = Desk::new().run(&["run", "--config", &config, &script]);
    assert_eq!((ended.code, ended.stdout.lines().count(), &*ended.stderr), (0, 4, ""));
    assert_contains(&fs::read_to_string(in_repository("README.md")).unwrap(), &ended.stdout);
}

#[test]
fn a_script_surveys_a_repository_through_the_published_servers() {
    let desk = Desk::new();
    let repo = desk.path("repo");
    fs::create_dir_all(repo.join("src")).unwrap();
    let git = |arguments: &[&str]| {
        let identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ];
        assert!(
            Command::new("git")
                .current_dir(&repo)
                .args(identity)
                .args(arguments)
                .status()
                .unwrap()
                .success()
        );
    };
    git(&["init", "--quiet"]);
    for commit in 0..12 {
        for n in commit * 40..(commit + 1) * 40 {
            fs::write(
                repo.join(format!("src/é{n}.py")),
                format!("# é{n}.py\n{}", "pass  # TODO\n".repeat(n % 4)),
            )
            .unwrap();
        }
        git(&["add", "."]);
        git(&[
            "commit",
            "--quiet",
            "-m",
            if commit % 3 == 0 { "fix: a fault" } else { "feat: more" },
        ]);
    }
    let servers = json!({"mcpServers": {
        "files": {"command": in_repository("target/env/node/node_modules/.bin/mcp-server-filesystem"), "args": [repo]},
        "git": {"command": in_repository("target/env/venv/bin/mcp-server-git"), "args": ["--repository", repo]},
    }});
    desk.write("mcp.json", servers.to_string());
    desk.write("survey.py", include_str!("../fixtures/survey.py"));
    let ended = desk.run(&[
        "run",
        "--config",
        "mcp.json",
        "--env",
        &format!("REPO={}", repo.display()),
        "survey.py",
    ]);
    assert_eq!(
        ended.stdout, "480 files, 720 TODOs\n12 commits: 8 feat, 4 fix\na missing file raises\n",
        "{}",
        ended.stderr
    );
    assert_eq!((ended.code, &*ended.stderr), (0, ""));
}

#[test]
fn scripts_run_in_order_in_one_session_and_the_first_failure_gives_the_exit_code() {
    let desk = Desk::new();
    desk.write("b.py", "x += 'b'");
    let mut child = desk.spawn(&[
        "run",
        "-c",
        "x = 'a'",
        "b.py",
        "-",
        "-c",
        "print(x); exit(7)",
        "-c",
        "print('never')",
    ]);
    child.stdin.take().unwrap().write_all(b"x += 'c'").unwrap();
    let ended = Ended::of(child);
    assert_eq!((ended.code, &*ended.stdout, &*ended.stderr, desk.leftovers()), (7, "abc\n", "", 0));
}

#[test]
fn json_gives_a_result_per_line_and_keep_going_shows_rollback() {
    let scripts = [
        "run",
        "--json",
        "--keep-going",
        "-c",
        "x = 1",
        "-c",
        "import os; x = 2; os._exit(3)",
        "-c",
        "print('x'); x",
    ];
    let ended = Desk::new().run(&scripts);
    let mut results = ended.results();
    assert_eq!(
        (ended.code, &results[1]["outcome"], &results[1]["state"]),
        (3, &json!("crashed"), &json!("rolled_back"))
    );
    assert!(results[2].as_object_mut().unwrap().remove("duration_ms").unwrap().is_number());
    let expected = json!({
        "stdout": "x\n", "stderr": "", "return_code": 0, "outcome": "finished", "aborted": false,
        "state": "kept", "missing": [], "value": "1", "calls": [], "call_count": 0, "images": [],
    });
    assert_eq!(results[2], expected);
    for option in
        [&["--no-rollback"][..], &["--rollback-limit", "10MiB", "-c", "held = b'x' * (20 << 20)"]]
    {
        let ended = Desk::new().run(&[&scripts[..3], option, &scripts[3..]].concat());
        assert_eq!(ended.results().iter().rev().nth(1).unwrap()["state"], "lost");
    }
}

#[test]
fn a_workspace_with_files_is_kept_and_named() {
    let desk = Desk::new();
    let ended = desk.run(&["run", "-c", "file = open('report', 'w'); file.write('kept')"]);
    let folder = ended.stderr.trim().strip_prefix("toolcell: the scripts' files are in ").unwrap();
    assert_eq!(
        (fs::read(Path::new(folder).join("report")).unwrap(), desk.leftovers()),
        (b"kept".into(), 1)
    );
}

#[test]
fn options_grant_what_the_sandbox_denies() {
    let desk = Desk::new();
    desk.write("secret", "decoy");
    let (read, write) = (
        format!("open({:?})", desk.path("secret")),
        format!("open({:?}, 'a')", desk.path("secret")),
    );
    for (script, grant) in [
        (&*read, &["--allow-read", "secret"][..]),
        (&*write, &["--allow-write", "secret"]),
        (&*write, &["--no-sandbox"]),
        ("import socket; socket.create_server(('127.0.0.1', 0))", &["--allow-net"]),
        ("import os; assert os.environ['DECOY'] == 'hush'", &["--env", "DECOY"]),
    ] {
        assert_eq!(
            [&[], grant].map(|grant| desk.run(&[&["run", "-c", script], grant].concat()).code),
            [1, 0],
            "{script}"
        );
    }
}

#[test]
fn bad_input_is_named_before_anything_runs() {
    let desk = Desk::new();
    desk.write("broken.json", "{\n  \"mcpServers\": ]");
    desk.write("latin.py", b"# fine\nprint('\xe9')");
    for (arguments, message) in [
        (&["missing.py"][..], "cannot read the script missing.py: No such file"),
        (&["tmp"], "cannot read the script tmp: Is a directory"),
        (&["latin.py"], "latin.py: line 2 is not UTF-8"),
        (&["/dev/zero"], "over the limit of 8.0 MiB (--source-limit)"),
        (&["--config", "broken.json"], "broken.json: Unexpected close bracket on line 2 column 17"),
        (&["--time-limit", "soon"], "'soon' for '--time-limit <TIME>': give a time such as"),
        (&["--memory-limit", "lots"], "'lots' for '--memory-limit <SIZE>': \"lots\" is not a size"),
        (&["--call-limit", "0"], "'0' for '--call-limit <N>': it must be at least 1"),
        (&["--allow-read", "nowhere"], "'nowhere' for '--allow-read <PATH>': No such file"),
        (&["--env", "NOT_SET"], "NOT_SET is not set"),
        (&["--workspace", "latin.py"], "cannot use --workspace latin.py"),
    ] {
        let ended = desk.run(&[&["run", "-c", "print('ran')"], arguments].concat());
        assert_eq!((ended.code, &*ended.stdout, desk.leftovers()), (2, "", 0));
        assert_contains(&ended.stderr, message);
    }
}

#[test]
fn shown_images_are_saved_beside_earlier_ones_and_named() {
    let desk = Desk::new();
    let gif =
        |tail| format!("GIF89a\x01\0\x01\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;{tail}");
    let show = |tail| format!("display(bytes({:?}))", gif(tail).as_bytes());
    let ended = desk.run(&["run", "--workspace", "out", "-c", &show('a'), "-c", &show('b')]);
    for (name, tail) in [("out/image.gif", 'a'), ("out/image-2.gif", 'b')] {
        assert_eq!(fs::read_to_string(desk.path(name)).unwrap(), gif(tail));
        assert_contains(&ended.stderr, &format!("{name}\n"));
    }
}

#[test]
fn a_terminal_shows_a_progress_line_for_long_work_and_erases_it() {
    let config = in_repository("examples/mcp.json");
    let script = "import os, time\nawait shop__get_customer(1)\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('end')";
    let watch = "
import os, pty, sys
seen = b''
def read(terminal):
    global seen
    seen += (data := os.read(terminal, 999))
    if b's: 1 calls done, 0 in flight' in seen: open('go', 'w').close()
    return data
pty.spawn(sys.argv[1:], read)";
    let desk = Desk::new();
    let mut command = Command::new("python3");
    command.args([
        "-c",
        watch,
        env!("CARGO_BIN_EXE_toolcell"),
        "run",
        "--workspace",
        ".",
        "-c",
        script,
        "--config",
    ]);
    let child = command
        .arg(config)
        .current_dir(&desk.0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn();
    assert!(Ended::of(child.unwrap()).stdout.ends_with("in flight\r\x1b[Kend\r\n"));
}

#[test]
fn scripts_run_where_the_temporary_folder_forbids_execution() {
    let desk = Desk::new();
    let script = "import os\nprint(os.statvfs('.').f_flag & os.ST_NOEXEC != 0)";
    desk.write("script.py", script);
    let mount = r#"mount -t tmpfs -o size=16m,noexec decoy "$TMPDIR" && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
    command.args([env!("CARGO_BIN_EXE_toolcell"), "run", "script.py"]);
    command.current_dir(&desk.0).env("TMPDIR", desk.path("tmp"));
    let ended = Ended::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (0, "True\n", ""));
}

#[test]
fn a_run_leaves_bytecode_for_the_next() {
    let desk = Desk::new();
    let made = Command::new("python3")
        .args(["-m", "venv", "--without-pip"])
        .arg(desk.path("venv"))
        .status();
    assert!(made.unwrap().success());
    let version = fs::read_dir(desk.path("venv/lib")).unwrap().next().unwrap().unwrap().path();
    fs::write(version.join("site-packages/own.py"), "").unwrap();
    assert_eq!(desk.run(&["run", "--python", "venv/bin/python", "-c", "import own"]).code, 0);
    assert!(version.join("site-packages/__pycache__").exists());
}
