use toolcell::Settings;

use crate::support::*;

async fn do_ordinary_work(settings: Settings) {
    let session = Session::with(settings);
    // All of it must work in a restored interpreter too, which is another process.
    session.ok("x = 1").await;
    session.abort_after("").await;
    session.ok("del x").await;
    let result = session.run(include_str!("../fixtures/ordinary_work.py")).await;
    let noise =
        result.stderr.lines().filter(|line| !line.contains("building the font cache")).count();
    assert_eq!(
        (&*result.stdout, result.return_code, noise),
        ("all done\n", 0, 0),
        "{}",
        result.stderr
    );
}

#[tokio::test]
async fn real_packages_work_in_a_venv() {
    do_ordinary_work(settings()).await;
}

#[tokio::test]
async fn real_packages_work_on_the_system_python() {
    let env = [("PYTHONUSERBASE".into(), test_env("user").display().to_string())].into();
    do_ordinary_work(Settings { python: "/usr/bin/python3".into(), env, ..settings() }).await;
}
