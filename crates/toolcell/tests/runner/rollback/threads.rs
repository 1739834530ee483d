//! Threads come along into the rollback copy.

use super::*;

#[tokio::test]
async fn the_threads_of_libraries_work_after_a_rollback() {
    let cases = [
        Case {
            before: "import duckdb; db = duckdb.connect(config={'threads': 4}); db.sql('create table t as select range % 7 g from range(1000000)')",
            stopped: "db.sql('delete from t where g < 3')",
            missing: &[],
            after: "assert len(db.sql('select g, count(*) from t group by g').fetchall()) == 7",
        },
        Case {
            before: "import polars; frame = polars.DataFrame({'a': range(100000)}); frame.write_parquet('f'); polars.scan_parquet('f').collect()",
            stopped: "frame = polars.scan_parquet('f').collect().head()",
            missing: &[],
            after: "assert polars.scan_parquet('f').sort('a').collect().equals(frame)",
        },
        Case {
            before: "import pandas; pandas.DataFrame({'a': range(100000)}).to_parquet('f'); frame = pandas.read_parquet('f')",
            stopped: "frame = None",
            missing: &[],
            after: "assert pandas.read_parquet('f').equals(frame)",
        },
        Case {
            before: "import numpy, sklearn.cluster; points = numpy.random.rand(2000, 300); points.T @ points
fit = lambda: sklearn.cluster.KMeans(4, n_init=1, max_iter=2, random_state=0).fit(points).labels_; labels = fit()",
            stopped: "points = None",
            missing: &[],
            after: "assert (fit() == labels).all()",
        },
        Case {
            before: "import numpy; threading.Thread(target=int).start(); numpy.ones((600, 600)) @ numpy.ones((600, 600))
os.waitpid(os.fork() or os._exit(0), 0)",
            stopped: "",
            missing: &[],
            after: "assert (numpy.ones((600, 600)) @ numpy.ones((600, 600)))[0, 0] == 600",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_pool_works_after_a_rollback_also_without_the_sandbox() {
    let cases = [Case {
        before: "from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(40)
meet = threading.Barrier(40); list(pool.map(lambda _: meet.wait(), range(40)))",
        stopped: "pool.shutdown()",
        missing: &[],
        after: "assert set(pool.map(lambda _: meet.wait(), range(40))) == set(range(40)); pool.shutdown()",
    }];
    play(Settings { sandbox: None, ..settings() }, &cases).await;
}

#[tokio::test]
async fn a_thread_has_all_that_the_kernel_and_the_c_library_knew_of_it() {
    let cases = [
        Case {
            before: "from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(40)
meet = threading.Barrier(40); list(pool.map(lambda _: meet.wait(), range(40)))",
            stopped: "pool.shutdown()",
            missing: &[],
            after: "assert set(pool.map(lambda _: meet.wait(), range(40))) == set(range(40)); pool.shutdown()",
        },
        Case {
            before: "import ctypes, signal; from concurrent.futures import ThreadPoolExecutor
libc, pool, local = ctypes.CDLL(None), ThreadPoolExecutor(1), threading.local()
def set_up():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); libc.prctl(15, b'named'); local.value = 7
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); libc.fesetround(0xc00 if os.uname().machine == 'x86_64' else 0xc00000)
def state():
    libc.prctl(16, name := ctypes.create_string_buffer(16))
    return signal.pthread_sigmask(0, []), name.value, local.value, os.sched_getaffinity(0), libc.fegetround(), threading.get_ident()
pool.submit(set_up).result(); before = pool.submit(state).result(); processors = os.sched_getaffinity(0)",
            stopped: "",
            missing: &[],
            after: "assert pool.submit(state).result() == before
def follows(processor): os.sched_setaffinity(0, [processor]); return libc.sched_getcpu() == processor
assert all(pool.map(follows, processors)), 'its restartable sequence area is not registered'
for thread, id in (*pool._threads, pool.submit(threading.get_native_id).result()), (threading.main_thread(), os.getpid()):
    assert thread.native_id == id
    signal.pthread_kill(thread.ident, 0)
signal.pthread_kill(before[-1], signal.SIGUSR1); assert pool.submit(signal.sigpending).result() == {signal.SIGUSR1}",
        },
        // One thread waits with a recursive mutex, and another with a robust one.
        Case {
            before: "import ctypes; libc, go, results = ctypes.CDLL(None), threading.Event(), []
def mutex(set_attribute):
    mutex, attributes = ctypes.create_string_buffer(64), ctypes.create_string_buffer(16)
    set_attribute(attributes, 1); libc.pthread_mutex_init(mutex, attributes)
    return mutex
recursive, robust = map(mutex, [libc.pthread_mutexattr_settype, libc.pthread_mutexattr_setrobust])
def hold(mutex):
    libc.pthread_mutex_lock(mutex); locked.wait(); go.wait(); results.append(libc.pthread_mutex_unlock(mutex))
locked = threading.Barrier(3)
holders = [threading.Thread(target=hold, args=[it]) for it in (recursive, robust)]
for holder in holders: holder.start()
locked.wait(); time.sleep(0.05)",
            stopped: "",
            missing: &[],
            after: "go.set(); [holder.join() for holder in holders]; assert results == [0, 0], results",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn threads_that_allocate_start_and_end_all_the_time_stay_consistent() {
    let session = Session::new();
    let code = "import hashlib, os, threading, zlib
is_over, counts, faults = False, [0] * 4, []
def work(number):
    while not is_over:
        data = os.urandom(20_000)
        def pack(): faults.extend([number] * (zlib.decompress(zlib.compress(data)) != data))
        helper = threading.Thread(target=pack); helper.start(); helper.join()
        counts[number] += 1
workers = [threading.Thread(target=work, args=[n], name=f'worker-{n}') for n in range(4)]
for worker in workers: worker.start()";
    session.ok(code).await;
    for round in 0..60 {
        let progress =
            "seen = counts.copy()\nwhile any(map(int.__eq__, seen, counts)): os.sched_yield()";
        session.ok(&format!("round = {round}; {progress}")).await;
        let result = session.run("round = -1; is_over = True; os._exit(1)").await;
        assert_eq!(result.state, RolledBack, "{}", result.stderr);
        assert_contains(&result.stderr, "may repeat work: worker-0, worker-1, worker-2, worker-3");
        assert_eq!(session.number("round").await, round);
    }
    session.ok("is_over = True; [worker.join() for worker in workers]; assert not faults").await;
}

#[tokio::test]
async fn idle_workers_are_not_said_to_repeat_work() {
    let session = Session::new();
    let code = "import asyncio, concurrent.futures, multiprocessing.pool, time, tqdm
pools = concurrent.futures.ThreadPoolExecutor(), multiprocessing.pool.ThreadPool(2)
for pool in pools: list(pool.map(abs, tqdm.tqdm(range(3))))
await asyncio.to_thread(int); time.sleep(0.1)";
    session.ok(code).await;
    let result = session.abort_after("").await;
    assert_eq!(
        (result.state, result.stderr.contains("Threads")),
        (RolledBack, false),
        "{}",
        result.stderr
    );
}

#[tokio::test]
async fn a_thread_that_cannot_be_parked_costs_the_copy_and_not_the_session() {
    let session = Session::new();
    let code = "import ctypes, os, threading
ready, go, block = threading.Event(), threading.Event(), ctypes.byref(ctypes.c_long(-1))
number = 14 if os.uname().machine == 'x86_64' else 135  # rt_sigprocmask
def deaf(): ctypes.CDLL(None).syscall(number, 0, block, 0, 8); ready.set(); go.wait()
thread = threading.Thread(target=deaf); thread.start(); ready.wait()";
    session.ok(code).await;
    session.ok("go.set(); thread.join()").await;
    assert_eq!(session.abort_after("").await.state, RolledBack);
    session.ok(code).await;
    let result = session.abort_after("").await;
    assert_eq!(result.state, Lost);
    assert_contains(&result.stderr, "a thread could not be paused");
}
