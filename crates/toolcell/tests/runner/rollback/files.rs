//! Open files and shared memory across a rollback.

use super::*;

#[tokio::test]
async fn a_file_that_the_stopped_script_left_alone_stays_open() {
    let cases = [
        Case {
            before: "out = gzip.open('a.gz', 'wb'); out.write(b'one ')",
            stopped: "out.write(b'unflushed')",
            missing: &[],
            after: "out.write(b'two'); out.close(); assert gzip.open('a.gz').read() == b'one two'",
        },
        Case {
            before: "out = open('a', 'w+'); out.write('one ')",
            stopped: "out.seek(0); out.read(1); out.close()",
            missing: &[],
            after: "out.write('two'); out.close(); assert open('a').read() == 'one two'",
        },
        Case {
            before: "import zipfile; out = zipfile.ZipFile('a.zip', 'w'); out.writestr('one', '1')",
            stopped: "",
            missing: &[],
            after: "out.writestr('two', '2'); out.close(); assert zipfile.ZipFile('a.zip').namelist() == ['one', 'two']",
        },
        Case {
            before: "import tempfile; out = tempfile.TemporaryFile(); out.write(b'one')",
            stopped: "",
            missing: &[],
            after: "out.seek(0); assert out.read() == b'one'",
        },
        Case {
            before: "os.mkdir('in'); folder = os.open('in', os.O_RDONLY)",
            stopped: "open('in/a', 'w').close()",
            missing: &[],
            after: "assert os.listdir(folder) == ['a']",
        },
        // Plain text that is appended to stays even if it was used.
        Case {
            before: "log = open('log', 'a'); print(1, file=log)",
            stopped: "print(2, file=log, flush=True)",
            missing: &[],
            after: "print(3, file=log, flush=True); assert open('log').read().split() == list('123')",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_file_that_the_stopped_script_changed_is_closed_and_never_corrupted() {
    let cases = [
        Case {
            before: "out = open('a', 'w'); out.write('one')",
            stopped: "out.write('two'); out.flush()",
            missing: &["a"],
            after: "assert raises(lambda: out.write('x')); out.close(); assert open('a').read() == 'onetwo'",
        },
        // The size stays the same, and the write may fall in the same clock tick.
        Case {
            before: "out = open('a', 'w+b', buffering=0); out.write(b'one')",
            stopped: "os.pwrite(out.fileno(), b'two', 0)",
            missing: &["a"],
            after: "assert raises(out.read)",
        },
        Case {
            before: "out = gzip.open('a.gz', 'at'); out.write('one')",
            stopped: "out.write('two'); out.close()",
            missing: &["a.gz"],
            after: "assert raises(lambda: out.write('x')); del out; assert gzip.open('a.gz').read() == b'onetwo'",
        },
        Case {
            before: "out = open('a', 'a', encoding='utf-16')",
            stopped: "out.write('one'); out.flush()",
            missing: &["a"],
            after: "assert raises(lambda: out.write('x'))",
        },
        Case {
            before: "open('a', 'w').write('1\\n2\\n'); lines = open('a'); lines.readline()",
            stopped: "open('a', 'w').write('other')",
            missing: &["a"],
            after: "assert raises(lines.readline)",
        },
        Case {
            before: "import tempfile; out = tempfile.NamedTemporaryFile(prefix='t', dir='.'); out.write(b'one')",
            stopped: "out.truncate(0)",
            missing: &["t"],
            after: "assert raises(lambda: out.write(b'x'))",
        },
        Case {
            before: "import tempfile; out = tempfile.TemporaryFile(dir='.'); out.truncate(9000); memory = mmap.mmap(out.fileno(), 9)",
            stopped: "os.pwrite(out.fileno(), b'x', 8999)",
            missing: &[""],
            after: "assert raises(out.read)",
        },
        // The descriptors' numbers stay taken.
        Case {
            before: "out = open('a', 'w'); numbers = [out.fileno(), os.open('b', os.O_WRONLY | os.O_CREAT)]",
            stopped: "for number in numbers: os.write(number, b'one'); os.close(number)
other = open('c', 'w')",
            missing: &["a", "b"],
            after: "others = [open(f'other{n}', 'w') for n in range(20)]
assert all(raises(lambda: os.write(number, b'x')) for number in numbers)
assert not any(os.path.getsize(other.name) for other in others)",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_files_locks_are_put_back() {
    let cases = [
        Case {
            before: "held = open('a', 'w'); fcntl.flock(held, fcntl.LOCK_EX)",
            stopped: "held.close(); fcntl.flock(open('a'), fcntl.LOCK_EX | fcntl.LOCK_NB)",
            missing: &[],
            after: "take = lambda: fcntl.flock(open('a'), fcntl.LOCK_EX | fcntl.LOCK_NB)
assert raises(take); held.close(); take()",
        },
        Case {
            before: "held = open('a', 'w')",
            stopped: "fcntl.flock(held, fcntl.LOCK_EX)",
            missing: &[],
            after: "fcntl.flock(open('a'), fcntl.LOCK_EX | fcntl.LOCK_NB)",
        },
        Case {
            before: "held = open('a', 'w'); fcntl.lockf(held, fcntl.LOCK_EX, 2, 5)",
            stopped: "fcntl.lockf(held, fcntl.LOCK_UN)",
            missing: &[],
            after: "take = lambda at: elsewhere(f'import fcntl; fcntl.lockf(open(\"a\", \"a\"), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, {at})')
assert [bool(raises(lambda: take(at))) for at in (4, 5, 6, 7)] == [False, True, True, False]",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn shared_memory_is_put_back() {
    let cases = [
        Case {
            before: "memory = mmap.mmap(-1, 1 << 30); memory[:3] = b'one'",
            stopped: "memory[:3] = b'two'; memory[-1] = 7",
            missing: &[],
            after: "assert (memory[:3], memory[-1]) == (b'one', 0)",
        },
        Case {
            before: "count, lock = multiprocessing.Value('i', 1), multiprocessing.Lock()",
            stopped: "count.value = 9; lock.acquire(); count.get_lock().acquire()",
            missing: &[],
            after: "def add():
    with lock, count.get_lock(): count.value += 1
child = multiprocessing.Process(target=add); child.start(); child.join()
assert count.value == 2",
        },
        Case {
            before: "import tempfile; file = tempfile.TemporaryFile(); file.truncate(9000); memory = mmap.mmap(file.fileno(), 0)",
            stopped: "memory[0] = 7",
            missing: &[],
            after: "assert file.read(1) == memory[:1] == b'\\0'",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_mapped_file_keeps_what_was_written_and_is_named() {
    let session = Session::new();
    session.ok("import numpy; array = numpy.memmap('array', mode='w+', shape=10)").await;
    let result = session.abort_after("array[0] = 7").await;
    assert_eq!((result.state, result.missing), (RolledBack, vec![]));
    assert_contains(&result.stderr, "keep what was written to them: array.");
    assert_eq!(session.number("array[0]").await, 7);
}

#[tokio::test]
async fn a_copy_that_does_not_answer_counts_every_file_as_used() {
    let session = Session::new();
    session.ok("import os; out = open('a', 'w'); value = 1").await;
    let (template, pid) =
        (session.number("os.getppid()").await, session.number("os.getpid()").await);
    let (exec, _) = session.begin("await hang()").await;
    eventually(|| children(template).len() == 2).await;
    let copy = children(template).into_iter().find(|child| *child != pid).unwrap();
    signal(copy, rustix::process::Signal::STOP);
    session.runner.abort("test");
    assert_eq!(session.mark().await, "cancelled");
    let result = bounded(exec).await;
    assert_eq!((result.state, result.missing), (RolledBack, vec!["a".into()]));
    signal(copy, rustix::process::Signal::CONT);
    session.ok("assert out.closed and value == 1").await;
}

#[tokio::test]
async fn a_takeover_that_hangs_refuses_the_next_script() {
    let session = Session::with(Settings { start_timeout: Duration::from_secs(4), ..settings() });
    let code = "import io, os, time
class Stuck(io.FileIO):
    def close(self): time.sleep(600)
out = Stuck('a', 'w')";
    session.ok(code).await;
    assert_eq!(session.abort_after("out.write(b'x')").await.state, RolledBack);
    let refused = session.run("pass").await;
    assert_ending(&refused, NotRun, 1, true, Lost);
    assert_contains(&refused.stderr, "did not respond within 4s (start_timeout)");
    session.ok("assert 'out' not in globals()").await;
}

#[tokio::test]
async fn the_copy_does_not_keep_a_file_open_that_a_script_closes() {
    let session = Session::new();
    session
        .ok(&format!("{PRELUDE}\nprogram = open('program', 'w'); program.write('#!/bin/sh\\n')"))
        .await;
    let code = "fcntl.flock(program, fcntl.LOCK_EX); program.close()
fcntl.flock(open('program'), fcntl.LOCK_EX | fcntl.LOCK_NB)
os.chmod('program', 0o700); subprocess.check_call('./program')";
    session.ok(code).await;
}
