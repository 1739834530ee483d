//! Work that a script leaves in threads.

use toolcell::Outcome;

use crate::support::*;

/// `late` calls a tool once `go` is set. Each attempt puts what came of it in `told`.
const SETUP: &str =
    "import _thread, asyncio, concurrent.futures, multiprocessing.pool, queue, threading
go, told = threading.Event(), queue.SimpleQueue()
async def attempt():
    try: await mark(); told.put('sent')
    except ToolError: told.put('refused')
def late(*_): go.wait(); asyncio.run(attempt())
async def late_task():
    while not go.is_set(): await asyncio.sleep(0.001)
    await attempt()
def thread(target, *arguments): threading.Thread(target=target, args=arguments).start()
executor, pool = concurrent.futures.ThreadPoolExecutor(1), multiprocessing.pool.ThreadPool(1)
executor.submit(int).result()
jobs, other_loop = queue.Queue(), asyncio.new_event_loop()
thread(lambda: [job() for job in iter(jobs.get, None)]); thread(other_loop.run_forever)";

const WAYS: [&str; 11] = [
    "thread(late)",
    "threading.Timer(0, late).start()",
    "_thread.start_new_thread(late, ())",
    "thread(lambda: (go.wait(), thread(late)))",
    "thread(lambda: (go.wait(), executor.submit(late)))",
    "executor.submit(go.wait); executor.submit(late)",
    "pool.apply_async(late)",
    "pool.map_async(late, [1])",
    "jobs.put(go.wait); jobs.put(late)",
    "asyncio.run_coroutine_threadsafe(late_task(), other_loop)",
    "thread(lambda: (go.wait(), asyncio.run_coroutine_threadsafe(attempt(), main_loop)))",
];

#[tokio::test]
async fn work_of_one_script_calls_no_tool_during_another_but_a_later_script_can_use_its_pools() {
    let session = Session::new();
    session.ok(SETUP).await;
    session.ok("await echo(); main_loop = asyncio.get_running_loop()").await;
    let release = "go.set(); print(await asyncio.to_thread(told.get)); go.clear()";
    for way in WAYS {
        session.ok(way).await;
        assert_eq!(session.ok(release).await, "refused\n", "{way}");
        assert!(!session.has_mark());
        assert_eq!(session.ok(&format!("{way}\n{release}")).await, "sent\n", "{way}");
        session.mark().await;
    }
}

#[tokio::test]
async fn an_old_thread_works_for_a_later_script_only_until_its_next_look_at_the_queue() {
    let session = Session::new();
    session.ok(&format!("{SETUP}\ngo.set()")).await;
    for kind in ["Queue", "LifoQueue", "PriorityQueue"] {
        let poll = format!(
            "orders = queue.{kind}()
def poll():
    orders.get(); late()
    try: orders.get_nowait()
    except queue.Empty: late()
thread(poll)"
        );
        session.ok(&poll).await;
        assert_eq!(
            session.ok("orders.put(1); print(told.get(), told.get())").await,
            "sent refused\n"
        );
    }
}

#[tokio::test]
async fn the_backlog_of_a_script_that_was_stopped_calls_no_tool() {
    let session = Session::new();
    session.ok(SETUP).await;
    let code = "with concurrent.futures.ThreadPoolExecutor(4) as own: [own.submit(late) for _ in range(50)]";
    assert_eq!(bounded(session.limited(code, 300)).await.outcome, Outcome::TimedOut);
    let result = session.run("go.set(); print({told.get() for _ in range(50)})").await;
    assert_eq!((&*result.stdout, result.call_count), ("{'refused'}\n", 0));
}

#[tokio::test]
async fn a_new_thread_may_take_data_that_an_earlier_script_queued_and_a_script_may_run_an_old_loop()
{
    let session = Session::new();
    session.ok(SETUP).await;
    let leave = "rows = queue.Queue(); rows.put(1)
own_loop = asyncio.new_event_loop(); task = own_loop.create_task(late_task())";
    session.ok(leave).await;
    let code = "go.set(); thread(lambda: late(rows.get())); own_loop.run_until_complete(task)
print(told.get(), told.get())";
    assert_eq!(session.ok(code).await, "sent sent\n");
}

#[tokio::test]
async fn a_call_made_while_no_script_runs_is_refused() {
    let session = Session::new();
    let code = "import asyncio, os, threading, time
def late():
    while not os.path.exists('go'): time.sleep(0.005)
    try: asyncio.run(mark())
    except ToolError as error: open('refused', 'w').write(str(error))
threading.Thread(target=late).start()";
    session.ok(code).await;
    let workspace = session.runner.workspace();
    workspace.write("go", "").unwrap();
    eventually(|| workspace.read("refused").is_ok_and(|text| text.starts_with(b"the script that")))
        .await;
    assert!(!session.has_mark());
}

#[tokio::test]
async fn an_error_in_a_thread_or_a_pool_has_the_librarys_frames_and_none_of_the_runtime() {
    let session = Session::new();
    session.ok(&format!("{SETUP}\nimport json")).await;
    for code in [
        "executor.submit(json.loads, '').result()",
        "pool.apply(json.loads, [''])",
        "failing = threading.Thread(target=json.loads, args=['']); failing.start(); failing.join()",
    ] {
        let stderr = session.run(code).await.stderr;
        assert!(stderr.contains("decoder.py") && !stderr.contains("<toolcell"), "{stderr}");
    }
}
