//! Files that a script leaves open.

use toolcell::{Outcome::*, Settings, State::*};

use crate::support::*;

#[tokio::test]
async fn files_left_open_are_flushed_when_the_script_ends() {
    let session = Session::new();
    session
        .ok("import csv\nwriter = csv.writer(open('rows.csv', 'w'))\nwriter.writerow([1])")
        .await;
    session.ok("writer.writerow([2])\nraw = open('raw', 'wb')\nraw.write(b'x')").await;
    assert_eq!(session.runner.workspace().read("rows.csv").unwrap(), b"1\r\n2\r\n");
    assert_eq!(session.runner.workspace().read("raw").unwrap(), b"x");
}

#[tokio::test]
async fn a_file_is_flushed_whatever_its_descriptor() {
    let first = Session::new();
    for readers in [40, 250, 600] {
        let session = first.sibling();
        session.ok("pass").await;
        let open = format!("readers = [open('/dev/null') for _ in range({readers})]");
        session.ok(&format!("{open}\nout = open('out', 'w'); del readers; out.write('a')")).await;
        session.ok("out.write('b')").await;
        assert_eq!(session.runner.workspace().read("out").unwrap(), b"ab", "{readers}");
    }
}

#[tokio::test]
async fn a_new_file_object_on_an_earlier_scripts_descriptor_is_flushed() {
    let session = Session::new();
    session.ok("import io, os; number = os.open('out', os.O_CREAT | os.O_WRONLY)").await;
    session.ok("raw = os.fdopen(number, 'wb'); raw.write(b'a')").await;
    session.ok("text = io.TextIOWrapper(raw); text.write('b')").await;
    assert_eq!(session.runner.workspace().read("out").unwrap(), b"ab");
}

#[tokio::test]
async fn a_flush_that_fails_fails_its_script_and_no_later_one() {
    let session = Session::with(Settings { sandbox: None, file_limit: 100, ..settings() });
    for (path, cause) in [("/dev/full", "No space left on device"), ("big", "size limit")] {
        let result = session.run(&format!("out = open('{path}', 'w'); out.write('x' * 200)")).await;
        assert_ending(&result, Finished, 1, false, Kept);
        assert_contains(&result.stderr, &format!("could not be flushed: '{path}'"));
        assert_contains(&result.stderr, cause);
        session.ok("pass").await;
        session.ok("del out").await;
    }
}

#[tokio::test]
async fn a_write_past_the_limit_is_reported_though_python_swallows_its_error() {
    let session = Session::with(Settings { file_limit: 100, ..settings() });
    assert_contains(&session.run("open('big', 'w').write('x' * 200)").await.stderr, "size limit");
    assert_eq!(session.run("pass").await.stderr, "");
}
