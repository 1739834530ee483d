//! Each attempt is made on a decoy twice: denied by default, and then allowed, which shows that the
//! test could fail. The policy pins Landlock to ABI 2, so that is what every kernel runs here.

use std::fs::{self, Permissions};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use toolcell::{Functions, Outcome, RunnerOptions, Runtime, Sandbox, Settings, Workspace};

use crate::support::*;

const IMPORTS: &str =
    "import ctypes, fcntl, os, resource, shutil, signal, socket, struct, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True)
def c(result):
    if result < 0: raise OSError(ctypes.get_errno(), 'refused')
    return result
def sh(command):
    if subprocess.run(command, shell=True).returncode: raise OSError(command)
";

fn granting(sandbox: Sandbox) -> Session {
    Session::with(Settings { sandbox: Some(sandbox), ..settings() })
}

fn unconfined() -> Session {
    Session::with(Settings { sandbox: None, ..settings() })
}

/// Every attempt must raise `OSError`, or every one must succeed.
async fn expect(session: &Session, setup: &str, attempts: &[&str], allowed: bool) {
    session.ok(&format!("{IMPORTS}{setup}")).await;
    for attempt in attempts {
        let printed = session
            .ok(&format!(
                "try:\n    {attempt}\nexcept OSError as error:\n    print('denied', error)"
            ))
            .await;
        assert_eq!(!printed.contains("denied"), allowed, "{attempt}: {printed}");
    }
}

fn decoy_folder() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), "decoy").unwrap();
    let setup = format!("folder = {:?}; secret = folder + '/secret'", folder.path());
    (folder, setup)
}

#[tokio::test]
async fn outside_files_cannot_be_read_until_granted() {
    let (folder, setup) = decoy_folder();
    let attempts = [
        "open(secret).read()",
        "os.listdir(folder)",
        "sh('cat ' + secret)",
        "os.symlink(secret, 'link'); open('link').read()",
        "open(f'/proc/self/fd/{os.open(secret, os.O_PATH)}').read()",
        "open('/proc/self/root' + secret).read()",
    ];
    expect(&Session::new(), &setup, &attempts, false).await;
    expect(
        &granting(Sandbox { allow_read: vec![folder.path().into()], ..Sandbox::default() }),
        &setup,
        &attempts,
        true,
    )
    .await;
}

#[tokio::test]
async fn readable_files_cannot_be_changed_until_granted() {
    let (folder, setup) = decoy_folder();
    let attempts = [
        "open(secret, 'a').write('x')",
        "os.truncate(secret, 1)",
        "os.chmod(secret, 0o640)",
        "os.fchmod(os.open(secret, os.O_RDONLY), 0o660)",
        "os.chmod('secret', 0o600, dir_fd=os.open(folder, os.O_RDONLY))",
        "os.chmod(f'/proc/self/fd/{os.open(secret, os.O_PATH)}', 0o644)",
        "os.symlink(secret, 'link'); os.chmod('link', 0o666)",
        "os.chown(secret, os.getuid(), os.getgid())",
        "os.lchown(secret, os.getuid(), -1)",
        "os.fchown(os.open(secret, os.O_RDONLY), -1, os.getgid())",
        "os.utime(secret, (1, 1))",
        "os.utime(os.open(secret, os.O_RDONLY))",
        "sh('touch ' + secret)",
        "os.link(secret, 'hard')",
        "open(folder + '/new', 'w')",
        "os.mkdir(folder + '/made')",
        "os.rename(secret, secret + '2'); os.rename(secret + '2', secret)",
        "os.unlink(secret)",
    ];
    let state = || {
        fs::metadata(folder.path().join("secret"))
            .map(|file| (file.len(), file.mode(), file.ctime(), file.ctime_nsec()))
            .unwrap()
    };
    let (before, paths) = (state(), vec![folder.path().to_owned()]);
    expect(
        &granting(Sandbox { allow_read: paths.clone(), ..Sandbox::default() }),
        &setup,
        &attempts,
        false,
    )
    .await;
    assert_eq!(state(), before);
    expect(
        &granting(Sandbox { allow_write: paths, ..Sandbox::default() }),
        &setup,
        &attempts,
        true,
    )
    .await;
}

#[tokio::test]
async fn what_landlock_leaves_open_is_closed() {
    let (folder, setup) = decoy_folder();
    let shared = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let setup =
        format!("{setup}; shared = {:?}; reader = os.open(secret, os.O_RDONLY)", shared.path());
    let attempts = [
        "os.close(os.open(secret, os.O_RDONLY | os.O_TRUNC))",
        "os.close(os.open(secret, os.O_ACCMODE))",
        "c(libc.syscall(437, -100, secret.encode(), struct.pack('QQQ', os.O_PATH, 0, 0), ctypes.c_long(24)))",
        "os.setxattr(reader, 'user.decoy', b'x')",
        "os.listxattr(secret)",
        "fcntl.ioctl(reader, 0x80086601, bytes(8))",
        "fcntl.fcntl(reader, fcntl.F_SETLEASE, fcntl.F_RDLCK); fcntl.fcntl(reader, fcntl.F_SETLEASE, fcntl.F_UNLCK)",
        "c(libc.inotify_add_watch(c(libc.inotify_init1(0)), folder.encode(), 256))",
        "open(shared).read()",
        "libc.shmctl(c(libc.shmget(0, 4096, 0o600)), 0, None)",
        "c(libc.memfd_create(b'decoy', 0))",
        "os.open('setuid', os.O_CREAT | os.O_WRONLY, 0o4700)",
        "open('plain', 'w'); os.chmod('plain', 0o4700); c((os.stat('plain').st_mode & 0o4000) - 1)",
    ];
    expect(
        &granting(Sandbox { allow_read: vec![folder.path().into()], ..Sandbox::default() }),
        &setup,
        &attempts,
        false,
    )
    .await;
    assert_eq!(fs::read(folder.path().join("secret")).unwrap(), b"decoy");
    expect(&unconfined(), &setup, &attempts, true).await;
}

#[tokio::test]
async fn a_script_has_no_capability_and_cannot_gain_one() {
    let session = Session::new();
    let new_user = libc::CLONE_NEWUSER | libc::SIGCHLD;
    let clone =
        format!("c(libc.syscall({}, {new_user}, 0, 0, 0, 0)) or os._exit(0)", libc::SYS_clone);
    expect(&unconfined(), "", &[&clone, "c(libc.unshare(0x10000000))"], true).await;
    let attempts = [
        &clone,
        "c(libc.unshare(0x10000000))",
        "c(libc.syscall(425, 1, bytes(120)))",
        "os.mknod('device', 0o20600, os.makedev(1, 3))",
        "open('mine', 'w'); os.chown('mine', 12345, -1)",
        "resource.getrlimit(resource.RLIMIT_FSIZE); c(libc.setrlimit(resource.RLIMIT_FSIZE, struct.pack('qq', -1, -1)))",
    ];
    expect(&session, "", &attempts, false).await;
    let child = session.number("(child := subprocess.Popen(['sleep', '60'])).pid").await;
    let status = fs::read_to_string(format!("/proc/{child}/status")).unwrap();
    for line in
        ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]
    {
        assert_contains(&status, line);
    }
}

#[tokio::test]
async fn the_network_is_out_of_reach_until_granted() {
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let setup = format!(
        "tcp, udp = {}, {}",
        tcp.local_addr().unwrap().port(),
        udp.local_addr().unwrap().port()
    );
    let attempts = [
        "socket.create_connection(('127.0.0.1', tcp))",
        "socket.create_connection(('localhost', tcp))",
        "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
        "socket.create_server(('127.0.0.1', 0))",
        "sh(f'''bash -c 'echo >/dev/tcp/127.0.0.1/{tcp}' ''')",
    ];
    expect(&Session::new(), &setup, &attempts, false).await;
    expect(&granting(Sandbox { allow_net: true, ..Sandbox::default() }), &setup, &attempts, true)
        .await;
}

#[tokio::test]
async fn unix_sockets_are_out_of_reach_even_with_the_network() {
    let (folder, setup) = decoy_folder();
    let hidden = SocketAddr::from_abstract_name(folder.path().to_str().unwrap()).unwrap();
    let _listeners = [
        UnixListener::bind(folder.path().join("stream")).unwrap(),
        UnixListener::bind_addr(&hidden).unwrap(),
    ];
    let _datagrams = UnixDatagram::bind(folder.path().join("datagram")).unwrap();
    let attempts = [
        "socket.socket(socket.AF_UNIX).connect(folder + '/stream')",
        "socket.socket(socket.AF_UNIX).connect('\\0' + folder)",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', folder + '/datagram')",
        "socket.socketpair(type=socket.SOCK_RAW)[0].sendto(b'x', folder + '/datagram')",
    ];
    let generous =
        Sandbox { allow_net: true, allow_write: vec![folder.path().into()], ..Sandbox::default() };
    expect(&granting(generous), &setup, &attempts, false).await;
    expect(&unconfined(), &setup, &attempts, true).await;
}

#[tokio::test]
async fn scripts_get_a_short_allowlist_of_variables_and_no_descriptor_of_the_host() {
    let inheritable = rustix::io::dup(tempfile::tempfile().unwrap()).unwrap();
    let probe = format!(
        "import os, subprocess\nprint(subprocess.getoutput('env'))\nprint([os.fstat(n).st_ino for n in range(999) if os.path.exists(f'/proc/self/fd/{{n}}')].count({}))",
        rustix::fs::fstat(&inheritable).unwrap().st_ino
    );
    assert!(std::env::var("CARGO_PKG_NAME").is_ok());
    let printed = Session::new().ok(&probe).await;
    assert!(
        printed.contains("PATH=")
            && !printed.contains("CARGO_PKG_NAME")
            && printed.ends_with("\n0\n"),
        "{printed}"
    );
    let env = [("CARGO_PKG_NAME".into(), "a=b".into())].into();
    assert_contains(
        &Session::with(Settings { env, ..settings() }).ok(&probe).await,
        "CARGO_PKG_NAME=a=b\n",
    );
}

const ON_PROCESS: [&str; 12] = [
    "os.kill(pid, 0)",
    "os.killpg(os.getpgid(pid), 0)",
    "c(libc.syscall(424, c(libc.syscall(434, pid, 0)), 0, None, 0))",
    "c(libc.sigqueue(pid, 0, 0))",
    "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
    "resource.prlimit(pid, resource.RLIMIT_CORE)",
    "os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, pid))",
    "os.sched_setaffinity(pid, os.sched_getaffinity(pid))",
    "open(f'/proc/{pid}/cmdline').read()",
    "open(f'/proc/{pid}/environ').read()",
    "os.readlink(f'/proc/{pid}/cwd')",
    "open(f'/proc/{pid}/maps').read()",
];

#[tokio::test]
async fn other_processes_are_out_of_reach() {
    let mut decoy = Command::new("sleep").arg("120").process_group(0).spawn().unwrap();
    let session = Session::new();
    let other = session.sibling();
    // Every attempt is harmless even if it succeeds, so the runtime's own processes serve too.
    for pid in [
        decoy.id(),
        std::process::id(),
        session.number("os.getppid()").await,
        other.number("os.getpid()").await,
    ] {
        expect(&session, &format!("pid = {pid}"), &ON_PROCESS, false).await;
    }
    let setup = format!("pid = {}", decoy.id());
    expect(
        &session,
        &setup,
        &["os.kill(pid, 9)", "c(libc.ptrace(0x4206, pid, 0, 0))", "open(f'/proc/{pid}/mem')"],
        false,
    )
    .await;
    assert!(decoy.try_wait().unwrap().is_none());
    expect(&unconfined(), &setup, &[&ON_PROCESS[..], &["os.kill(pid, 9)"]].concat(), true).await;
    decoy.wait().unwrap();
}

#[tokio::test]
async fn a_script_can_signal_and_limit_its_own_processes() {
    let code = "import os, resource, signal, subprocess, threading
child, leader = subprocess.Popen(['sleep', '60']), subprocess.Popen(['sleep', '60'], start_new_session=True)
resource.prlimit(child.pid, resource.RLIMIT_NOFILE, (9, 9))
os.setpriority(os.PRIO_PROCESS, child.pid, 19)
child.terminate(); os.killpg(leader.pid, 9)
thread = threading.Thread(target=signal.pthread_kill, args=[threading.get_ident(), 0]); thread.start(); thread.join()
print(child.wait(), leader.wait())
try: os.kill(child.pid, 0)
except ProcessLookupError: print('gone')";
    let result = Session::new().run(code).await;
    assert_eq!((&*result.stdout, &*result.stderr), ("-15 -9\ngone\n", ""));
}

#[tokio::test]
async fn another_runners_files_are_out_of_reach() {
    let attempts = [
        "open(workspace + '/file').read()",
        "open(scratch + '/file').read()",
        "open(workspace + '/new', 'w')",
        "os.chmod(scratch, 0o755)",
        "os.listdir(os.path.dirname(workspace))",
    ];
    for (session, allowed) in [(Session::new(), false), (unconfined(), true)] {
        let other = session.sibling();
        let folders = other.ok("import os\nfolders = os.getcwd(), os.environ['HOME']\nfor folder in folders: open(folder + '/file', 'w')\nprint(folders)").await;
        expect(&session, &format!("workspace, scratch = {folders}"), &attempts, allowed).await;
    }
}

#[tokio::test]
async fn a_restored_interpreter_is_confined_as_before() {
    let (_folder, setup) = decoy_folder();
    let session = Session::new();
    session.ok(&format!("{IMPORTS}{setup}")).await;
    session.abort_after("").await;
    expect(
        &session,
        "",
        &["open(secret)", "os.chmod(secret, 0o600)", "socket.socket()", "os.kill(os.getppid(), 0)"],
        false,
    )
    .await;
    expect(
        &session,
        "",
        &["open('own', 'w'); os.chmod('own', 0o600)", "sh('kill -0 $PPID')"],
        true,
    )
    .await;
}

#[tokio::test]
async fn a_denial_says_where_to_write_and_which_option_grants_more() {
    let (_folder, setup) = decoy_folder();
    let session = Session::new();
    let stderr = session.raises(&format!("{setup}\nopen(secret, 'w')")).await;
    for part in [
        session.runner.workspace().path().to_str().unwrap(),
        "$TMPDIR",
        "allow_read",
        "allow_write",
        "allow_net",
    ] {
        assert_contains(&stderr, part);
    }
    assert_contains(
        &session
            .raises("import urllib.request\nurllib.request.urlopen('http://localhost:9')")
            .await,
        "allow_net",
    );
}

#[tokio::test]
async fn a_project_on_the_import_path_is_neither_readable_nor_allowed_to_be_writable() {
    let (project, setup) = decoy_folder();
    let settings = Settings {
        env: [("PYTHONPATH".into(), project.path().display().to_string())].into(),
        ..settings()
    };
    expect(&Session::with(settings.clone()), &setup, &["open(secret)"], false).await;

    let workspace = RunnerOptions {
        workspace: Some(Workspace::at(&project).unwrap()),
        ..RunnerOptions::default()
    };
    let sandbox = Some(Sandbox { allow_write: vec![project.path().into()], ..Sandbox::default() });
    for (settings, options) in [
        (settings.clone(), workspace),
        (Settings { sandbox, ..settings }, RunnerOptions::default()),
    ] {
        let result = bounded(
            Runtime::new(settings).runner_with(Functions::new(), options).unwrap().exec("1"),
        )
        .await;
        assert_eq!(result.outcome, Outcome::NotRun);
        assert_contains(&result.stderr, "before the sandbox applies");
    }
}

#[test]
fn where_the_kernel_cannot_enforce_the_sandbox_nothing_runs() {
    for missing in
        [libc::SYS_landlock_create_ruleset, libc::SYS_landlock_restrict_self, libc::SYS_seccomp]
    {
        with_refused_call((missing, libc::ENOSYS), None, async || {
            let result = Session::new().run("print('ran')").await;
            assert_eq!((result.outcome, &*result.stdout), (Outcome::NotRun, ""));
            assert_contains(&result.stderr, "the sandbox cannot be enforced");
            assert_contains(&result.stderr, "sandbox: None");
            assert_eq!(unconfined().ok("print('ran')").await, "ran\n");
        });
    }
}

#[test]
fn the_sandbox_holds_on_a_kernel_whose_listeners_cannot_wait_killably() {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    with_refused_call((libc::SYS_seccomp, libc::EINVAL), Some((1, flags)), async || {
        let ((_folder, setup), session) = (decoy_folder(), Session::new());
        expect(&session, &setup, &["open('own', 'w'); os.chmod('own', 0o600)"], true).await;
        expect(&session, &setup, &["open(secret)", "os.chmod(secret, 0o600)"], false).await;
    });
}

#[tokio::test]
async fn a_hint_follows_from_the_exception_and_never_from_words() {
    let session = Session::new();
    session.ok("import os, subprocess, sys").await;
    for code in [
        "raise ValueError('upload API: File too large, Permission denied')",
        "raise PermissionError('Operation not permitted for this customer')",
        "print('[Errno 13] Permission denied, failure in name resolution', file=sys.stderr)",
        "subprocess.run('echo File size limit exceeded >&2; exit 1', shell=True, check=True)",
        "open('own', 'w').close(); os.chmod('own', 0); open('own')",
    ] {
        let stderr = session.run(code).await.stderr;
        assert!(
            !stderr.is_empty() && !stderr.contains("_limit") && !stderr.contains("sandbox"),
            "{stderr}"
        );
    }
    let quiet =
        "try: open('/outside', 'w')\nexcept OSError as error: raise KeyError('no') from error";
    assert_contains(&session.raises(quiet).await, "may come from the sandbox");
}

/// The rest of this file has run as whoever started the tests. Root also runs it as `nobody`.
#[test]
fn all_of_this_holds_for_an_ordinary_user() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let tests = folder.path().join("tests");
    // Copied by a child: a descriptor of ours that a concurrent fork held would make it busy.
    assert!(
        Command::new("cp")
            .arg(std::env::current_exe().unwrap())
            .arg(&tests)
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(tests);
    command.args([
        "sandbox::",
        "workspace::",
        "limits::",
        "rollback::every_kind",
        "--skip",
        "ordinary_user",
    ]);
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let output = command
        .current_dir(Path::new("/"))
        .env("TOOLCELL_TEST_PYTHON", "/usr/bin/python3")
        .env("HOME", "/")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !printed.contains(" 0 passed"), "{printed}");
}

#[tokio::test]
async fn a_folder_where_python_would_find_packages_later_cannot_be_writable() {
    let home = tempfile::tempdir().unwrap();
    let env = [("PYTHONUSERBASE".into(), home.path().join(".local").display().to_string())].into();
    let sandbox = Some(Sandbox { allow_write: vec![home.path().into()], ..Sandbox::default() });
    let session =
        Session::with(Settings { python: "/usr/bin/python3".into(), env, sandbox, ..settings() });
    assert_contains(&session.run("1").await.stderr, "before the sandbox applies");
}
