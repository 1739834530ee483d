use std::fs;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use toolcell::{Functions, Outcome, RunnerOptions, Runtime, Settings, State, Workspace};

use crate::support::*;

#[tokio::test]
async fn hosts_put_files_in_and_take_them_out() {
    let session = Session::new();
    let workspace = session.runner.workspace();
    workspace.write("in/deep/a.txt", "a longer text").unwrap();
    workspace.write("in/deep/a.txt", "short").unwrap();
    session.ok("open('out.txt', 'w').write(open('in/deep/a.txt').read().upper())").await;
    assert_eq!(workspace.read("out.txt").unwrap(), b"SHORT");
    let listed = Vec::from_iter(
        workspace
            .list()
            .unwrap()
            .into_iter()
            .map(|file| (file.path.display().to_string(), file.size)),
    );
    assert_eq!(listed, [("in/deep/a.txt".into(), 5), ("out.txt".into(), 5)]);
}

#[tokio::test]
async fn the_host_follows_no_link_and_blocks_on_no_fifo() {
    let outside = tempfile::tempdir().unwrap();
    let secret = outside.path().join("secret");
    fs::write(&secret, "decoy").unwrap();
    let session = Session::new();
    let traps = "os.mkfifo('fifo'); open('sparse', 'w').truncate(2 << 30)";
    session
        .ok(&format!(
            "import os\nos.symlink({secret:?}, 'file'); os.symlink({:?}, 'folder'); {traps}",
            outside.path()
        ))
        .await;

    let workspace = session.runner.workspace();
    for (path, cause) in [
        ("file", "symbolic link"),
        ("folder/secret", "symbolic link"),
        ("fifo", "not a regular file"),
        ("../secret", "relative to the workspace"),
        (secret.to_str().unwrap(), "relative to the workspace"),
    ] {
        assert_contains(&workspace.read(path).unwrap_err().to_string(), cause);
        assert_contains(&workspace.write(path, "changed").unwrap_err().to_string(), cause);
    }
    assert!(workspace.write("folder/new/file", "").is_err());
    assert_contains(&workspace.read("sparse").unwrap_err().to_string(), "use `open`");
    assert_eq!(workspace.list().unwrap().len(), 1);

    let path = workspace.path().to_owned();
    drop((session, workspace));
    eventually(|| !path.exists()).await;
    assert_eq!(
        (fs::read_dir(&outside).unwrap().count(), fs::read(secret).unwrap()),
        (1, b"decoy".into())
    );
}

#[tokio::test]
async fn a_temporary_workspace_outlasts_its_interpreter_and_goes_with_its_last_user() {
    let Session { runtime, runner, .. } = Session::new();
    bounded(runner.exec("import os\nopen('kept', 'w').write('yes')\nos._exit(1)")).await;
    let options = RunnerOptions { workspace: Some(runner.workspace()), ..RunnerOptions::default() };
    let second = runtime.runner_with(Functions::new(), options).unwrap();
    runner.dispose();
    let awkward = "import os\nprint(open('kept').read())\nfor n in range(3000):\n    os.mkdir('0'); os.chdir('0'); n < 1000 and os.chmod('..', 0o100)\nos.mkdir('last', 0)";
    let result = bounded(second.exec(awkward)).await;
    assert_eq!((&*result.stdout, &*result.stderr), ("yes\n", ""));

    let path = second.workspace().path().to_owned();
    second.dispose();
    eventually(|| !path.exists()).await;
}

#[tokio::test]
async fn a_named_workspace_is_never_removed() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = Runtime::new(settings());
    let options = RunnerOptions {
        workspace: Some(Workspace::at(folder.path().join("new")).unwrap()),
        ..RunnerOptions::default()
    };
    bounded(runtime.runner_with(Functions::new(), options).unwrap().exec("pass")).await;
    bounded(runtime.close()).await;
    assert!(folder.path().join("new").is_dir());
}

#[tokio::test]
async fn with_keep_workspaces_a_spares_workspace_stays_only_if_it_has_files() {
    let runtime = Runtime::new(Settings { keep_workspaces: true, spares: 2, ..settings() });
    bounded(runtime.start()).await.unwrap();
    let [full, empty] = [(); 2].map(|()| runtime.runner(Functions::new()).unwrap());
    bounded(full.exec("open('kept', 'w').close()")).await;
    let [full, empty] = [full, empty].map(|runner| runner.workspace().path().to_owned());
    bounded(runtime.close()).await;
    assert!(!empty.exists());
    fs::remove_file(full.join("kept")).and_then(|()| fs::remove_dir(full)).unwrap();
}

#[tokio::test]
async fn a_session_goes_on_after_a_cleaner_has_removed_its_folders() {
    let first = Session::with(Settings { spares: 1, ..settings() });
    bounded(first.runtime.start()).await.unwrap();
    let use_both = "import tempfile; tempfile.mkstemp(); open('out', 'w').write(open('in').read())";
    for removed in ["os.getcwd()", "os.environ['TMPDIR']", "os.path.dirname(os.getcwd())"] {
        let (session, unused) = (first.sibling(), first.sibling());
        let folder = session.ok(&format!("import os; print({removed}, end='')")).await;
        eventually(|| fs::remove_dir_all(&folder).is_ok()).await; // A spare may be in the making.
        for (session, state) in
            [(session, State::Lost), (unused, State::Kept), (first.sibling(), State::Kept)]
        {
            session.runner.workspace().write("in", "text").unwrap();
            let result = session.run(use_both).await;
            assert_ending(&result, Outcome::Finished, 0, false, state);
            assert_eq!(result.stderr.contains("removed from outside"), state == State::Lost);
            assert_eq!(session.runner.workspace().read("out").unwrap(), b"text");
        }
    }
}

#[tokio::test]
async fn folders_in_use_do_not_look_old_to_a_cleaner_and_their_root_is_locked() {
    let session = Session::new();
    session.ok("import os, time; folders = '.', os.environ['TMPDIR']\nfor each in folders: os.utime(each, (0, 0))").await;
    session.ok("assert all(os.stat(each).st_mtime > time.time() - 3600 for each in folders)").await;
    let root = fs::File::open(session.runner.workspace().path().parent().unwrap()).unwrap();
    assert_eq!(flock(root, FlockOperation::NonBlockingLockShared), Err(Errno::WOULDBLOCK));
}
