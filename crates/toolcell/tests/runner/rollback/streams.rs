//! Pipes, sockets, event loops and child processes across a rollback.

use toolcell::Sandbox;

use super::*;

#[tokio::test]
async fn what_leads_only_to_the_session_itself_comes_back_with_its_contents() {
    let cases = [
        Case {
            before: "out, into = os.pipe(); twin = os.dup(into); os.write(into, b'one')",
            stopped: "os.read(out, 2); os.write(into, b'x'); os.close(into); os.close(twin); os.read(out, 9); assert not os.read(out, 9)",
            missing: &[],
            after: "os.write(twin, b'two'); os.close(into); os.close(twin); assert open(out).read() == 'onetwo'",
        },
        Case {
            before: "left, right = socket.socketpair(); left.send(b'one'); right.setblocking(False)",
            stopped: "right.recv(1); right.send(b'x'); left.close()",
            missing: &[],
            after: "assert right.recv(9) == b'one' and raises(lambda: right.recv(9)); right.close(); assert not left.recv(9)",
        },
        Case {
            before: "queue = multiprocessing.Queue(); queue.put(1); queue.put(2)",
            stopped: "queue.get(); queue.put(9)",
            missing: &[],
            after: "queue.put(3); assert [queue.get() for _ in range(3)] == [1, 2, 3]",
        },
        Case {
            before: "counter = os.eventfd(5); twin = os.dup(counter)",
            stopped: "os.eventfd_read(counter)",
            missing: &[],
            after: "os.eventfd_write(twin, 1); assert os.eventfd_read(counter) == 6",
        },
        Case {
            before: "output = os.fdopen(os.dup(1), 'w')",
            stopped: "",
            missing: &[],
            after: "print(file=output, flush=True)",
        },
        Case {
            before: "import asyncio; loop = asyncio.new_event_loop(); threading.Thread(target=loop.run_forever).start()
run = lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
run(asyncio.sleep(0))",
            stopped: "loop.call_soon_threadsafe(loop.stop)
while loop.is_running(): pass
loop.close()",
            missing: &[],
            after: "assert run(asyncio.sleep(0.01, 7)) == 7",
        },
        Case {
            before: "import asyncio, uvloop; loop = uvloop.new_event_loop(); threading.Thread(target=loop.run_forever).start()
run = lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
run(asyncio.sleep(0))",
            stopped: "loop.call_soon_threadsafe(loop.stop)
while loop.is_running(): pass
loop.close()",
            missing: &[],
            after: "assert run(asyncio.sleep(0.01, 7)) == 7",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn children_are_ended_and_report_that() {
    let cases = [
        Case {
            before: "child = subprocess.Popen('cat', stdin=-1, stdout=-1)",
            stopped: "assert child.communicate(b'x')[0] == b'x'",
            missing: &["pipe to cat", "child process cat"],
            after: "assert child.wait() == -9 and raises(lambda: child.stdin.write(b'x')) and raises(child.stdout.read)",
        },
        Case {
            before: "child = subprocess.Popen(['sleep', '60']); codes = []
waiter = threading.Thread(target=lambda: codes.append(child.wait())); waiter.start()",
            stopped: "",
            missing: &["child process sleep"],
            after: "waiter.join(); assert codes == [-9]",
        },
        Case {
            before: "child = multiprocessing.Process(target=time.sleep, args=[60]); child.start()",
            stopped: "",
            missing: &["pipe to python", "child process python"],
            after: "child.join(); assert child.exitcode == -9",
        },
        // These had ended already.
        Case {
            before: "child = os.fork() or os._exit(3); os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)",
            stopped: "os.waitpid(child, 0)",
            missing: &[],
            after: "assert os.waitpid(child, 0) == (child, 3 << 8) and raises(lambda: os.waitpid(child, 0))",
        },
        Case {
            before: "child = subprocess.Popen(['echo', 'one'], stdout=-1); os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)",
            stopped: "child.communicate()",
            missing: &[],
            after: "assert (child.communicate()[0], child.returncode) == (b'one\\n', 0)",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_socket_to_the_outside_is_closed_and_the_copy_does_not_keep_it_open() {
    let cases = [
        Case {
            before: "server = socket.create_server(('127.0.0.1', 0)); address = server.getsockname()
client = socket.create_connection(address); served, _ = server.accept()",
            stopped: "client.send(b'x'); client.close(); assert served.recv(9) == b'x' and not served.recv(9)
server.close(); socket.create_server(address)",
            missing: &["socket", "socket", "socket"],
            after: "assert all(map(raises, [server.accept, lambda: client.send(b'x'), lambda: served.recv(9)]))
socket.create_server(address)",
        },
        Case {
            before: "import asyncio; server = socket.create_server(('127.0.0.1', 0))
reader, writer = await asyncio.open_connection(*server.getsockname())",
            stopped: "",
            missing: &["socket", "socket"],
            after: "assert isinstance((await asyncio.gather(reader.read(), return_exceptions=True))[0], OSError)",
        },
    ];
    play(
        Settings { sandbox: Some(Sandbox { allow_net: true, ..Sandbox::default() }), ..settings() },
        &cases,
    )
    .await;
}

#[tokio::test]
async fn a_pool_of_processes_raises_after_a_rollback_and_a_new_one_works() {
    let first = Session::new();
    for pool in ["multiprocessing.Pool(2)", "futures.ProcessPoolExecutor(2)"] {
        let session = first.sibling();
        let start = format!("pool = {pool}; assert list(pool.map(abs, [-1])) == [1]");
        session.ok(&format!("{PRELUDE}\nfrom concurrent import futures\n{start}")).await;
        let result = session.abort_after("").await;
        assert_eq!(result.state, RolledBack);
        assert_contains(&result.stderr, "Child processes that the rollback ended: python");
        session.ok(&format!("assert raises(lambda: list(pool.map(abs, [-1])))\n{start}")).await;
    }
}

#[tokio::test]
async fn the_jobs_of_a_pool_that_a_rollback_has_ended_raise() {
    let cases = [Case {
        before: "pool = multiprocessing.Pool(2); job, results = pool.map_async(time.sleep, [60]), pool.imap(time.sleep, [60])",
        stopped: "",
        missing: &["pipe to python", "child process python", "child process python"],
        after: "assert raises(job.get) and raises(results.next) and not multiprocessing.active_children()",
    }];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_task_on_another_threads_loop_goes_on_after_a_rollback() {
    let cases = [Case {
        before: "import asyncio; ticks = []
async def tick():
    while True: await asyncio.sleep(0.3); ticks.append(1)
threading.Thread(target=asyncio.run, args=[tick()]).start()
while not ticks: time.sleep(0.01)",
        stopped: "time.sleep(0.3)",
        missing: &[],
        after: "ticks.clear()\nwhile len(ticks) < 2: time.sleep(0.01)",
    }];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn what_a_takeover_between_scripts_has_closed_is_named_in_the_next_result() {
    let session = Session::new();
    kill_after_first_script(
        &session,
        "import subprocess; child = subprocess.Popen(['sleep', '60'])",
    )
    .await;
    let result = session.run("child.wait()").await;
    assert_eq!((result.state, result.value.as_deref()), (Kept, Some("-9")), "{}", result.stderr);
    assert_eq!(result.missing, ["child process sleep"]);
    assert_contains(&result.stderr, "The interpreter died between scripts");
}

#[tokio::test]
async fn a_child_that_ended_by_itself_between_scripts_keeps_its_status() {
    let session = Session::new();
    let start = "import os, subprocess; child = subprocess.Popen('until rm go 2>&-; do sleep 0.01; done; exit 3', shell=True)";
    let child = session.ok(&format!("{start}; print(child.pid)")).await.trim().parse().unwrap();
    eventually(|| children(child).len() == 1).await;
    session.runner.workspace().write("go", "").unwrap();
    gone(&[child]).await;
    let result = session.run("child.wait(); os._exit(1)").await;
    assert_eq!((result.state, result.missing), (RolledBack, vec![]));
    assert_eq!(session.number("child.wait()").await, 3);
}

#[tokio::test]
async fn a_session_with_too_much_to_record_has_no_copy() {
    let session = Session::new();
    let code = "import os, select; watcher = select.epoll()
for _ in range(400): watcher.register(os.eventfd(0)); os.dup(watcher.fileno())";
    session.ok(code).await;
    let result = session.abort_after("").await;
    assert_eq!(result.state, Lost);
    assert_contains(&result.stderr, "too many descriptors or locks");
}
