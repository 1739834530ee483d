use toolcell::{Outcome::*, Settings, State::*};

use crate::support::*;

#[tokio::test]
async fn a_script_runs_as_main_in_its_workspace() {
    let session = Session::new();
    let code = "import os, sys\nprint(__name__, os.getcwd() == os.path.dirname(__file__) == sys.path[0], len(sys.argv))";
    assert_eq!(session.ok(code).await, "__main__ True 1\n");
    for n in 0..3 {
        session.ok(&format!("with open('helper{n}.py', 'w') as file: file.write('n = {n}')")).await;
        assert_eq!(session.number(&format!("__import__('helper{n}').n")).await, n);
    }
}

#[tokio::test]
async fn source_is_read_as_editors_save_it() {
    let session = Session::new();
    assert_eq!(session.ok("\u{feff}if True:\r\n\tprint('''a\r\nb''')\r\n").await, "a\nb\n");
    assert_eq!(session.ok("").await, "");
    assert_contains(
        &session.raises("x = '\u{2028}\x0c'\nraise KeyError  # here").await,
        "raise KeyError  # here",
    );
    assert_contains(&session.raises("x = 1\0").await, "null bytes");
}

#[tokio::test]
async fn the_value_is_a_bounded_repr_of_the_final_expression() {
    let session = Session::new();
    for (code, value) in [
        ("x = 1", None),
        ("print()", None),
        ("{'b': (1,), 'a': [set(), {2}]}", Some("{'b': (1,), 'a': [set(), {2}]}")),
        ("await echo()", Some("'{}'")),
        ("x = 1\n(x,\n2\n)  # end\n\n# more\n", Some("(1, 2)")),
        ("len(\'\'\'\nx = 1\'\'\')", Some("6")),
        ("dict(\nx = 1)", Some("{'x': 1}")),
        ("1 + \\\n2", Some("3")),
        ("x = 2\rx", Some("2")),
        ("x = 3\r\nx\r\n", Some("3")),
        ("x += 1", None),
        ("x-=1", None),
        ("x==3", Some("True")),
        ("x <= 2", Some("False")),
        ("x != 2", Some("True")),
        ("y = 1\ny = await echo(); y", Some("'{}'")),
        ("if x: 1\nelse: 2", None),
        ("@repr\ndef f(): 1", None),
        ("'only a text'", Some("'only a text'")),
        ("*'ab', 1", Some("('a', 'b', 1)")),
        ("from __future__ import annotations\ndef g(a: Missing): pass", None),
        ("import asyncio\nawait echo()\nasyncio.get_running_loop().is_running()", Some("True")),
        ("asyncio.get_running_loop()\nawait echo()", Some("'{}'")),
        ("", None),
        ("loop = []; loop.append(loop); loop", Some("[[...]]")),
        (
            "type('Bad', (), {'__repr__': lambda _: 1 / 0})()",
            Some("<Bad: repr raised ZeroDivisionError>"),
        ),
    ] {
        let result = session.run(code).await;
        assert_eq!((result.value.as_deref(), &*result.stderr), (value, ""), "{code}");
    }
    let huge = session.run("[['x' * 10**7] * 10**4] * 10**4").await.value.unwrap();
    assert!(huge.len() < 5000 && huge.starts_with("[['xxx") && huge.ends_with("..."));
}

#[tokio::test]
async fn the_last_statement_is_part_of_its_script() {
    let session = Session::new();
    for code in ["x = 1\nglobal x", "x = 1\nfrom __future__ import annotations", "x = 1\nelse: 2"] {
        assert_contains(&session.raises(code).await, "SyntaxError");
    }
    let warned = session.run("x = 1\nx is 1\nif x: pass\nelif(x): pass").await.stderr;
    assert_eq!(warned.matches("SyntaxWarning").count(), 1);
}

#[tokio::test]
async fn tasks_are_cancelled_also_on_a_loop_that_a_library_has_patched() {
    let session = Session::new();
    let patch = "import asyncio\ntype(asyncio.get_running_loop()).run_forever = asyncio.BaseEventLoop.run_forever";
    session.ok(&format!("{patch}\nawait echo()")).await;
    let left =
        session.run("task = asyncio.create_task(asyncio.Event().wait())\nawait echo()").await;
    assert_contains(&left.stderr, "1 task(s) were still running");
}

#[tokio::test]
async fn async_state_and_context_last_from_script_to_script() {
    let session = Session::new();
    let setup = "import asyncio, decimal\ngate = asyncio.Semaphore(1)\nasync def work():\n    async with gate: await echo()";
    session
        .ok(&format!(
            "{setup}\nawait asyncio.gather(work(), work())\ndecimal.getcontext().prec = 3"
        ))
        .await;
    assert_eq!(
        session.ok("await asyncio.gather(work(), work())\nprint(decimal.Decimal(1) / 3)").await,
        "0.333\n"
    );
}

#[tokio::test]
async fn source_of_an_earlier_scripts_class_can_be_shown() {
    let session = Session::new();
    session.ok("class Crate:\n    slots = 12").await;
    assert_eq!(
        session.ok("import inspect\nprint(inspect.getsource(Crate), end='')").await,
        "class Crate:\n    slots = 12\n"
    );
}

#[tokio::test]
async fn tracebacks_show_the_scripts_lines_and_none_of_the_runtime() {
    let session = Session::new();
    session.ok("async def fetch():\n    return await fail()").await;
    for code in [
        "try:\n    await fetch()\nexcept ToolError as error:\n    raise ValueError('wrapped') from error",
        "import asyncio\nawait asyncio.gather(fetch())",
        "await echo(x=object())",
    ] {
        let stderr = session.raises(code).await;
        assert!(
            stderr
                .lines()
                .filter(|line| line.contains("File "))
                .all(|line| line.contains("\"<script-")),
            "{stderr}"
        );
        assert!(!stderr.contains("toolcell"), "{stderr}");
    }
    let stderr = session.raises("\nawait fetch()").await;
    assert_contains(&stderr, "\"<script-5>\", line 2, in <module>\n    await fetch()\n");
    assert_contains(&stderr, "\"<script-1>\", line 2, in fetch\n    return await fail()\n");
    assert!(stderr.ends_with("\nToolError: no such row\n"), "{stderr}");
}

#[tokio::test]
async fn a_scripts_modules_do_not_shadow_the_runtimes() {
    let session = Session::new();
    session.runner.workspace().write("traceback.py", "raise SystemError").unwrap();
    assert_contains(&session.raises("1 / 0").await, "ZeroDivisionError");
}

#[tokio::test]
async fn a_warning_is_shown_in_every_script() {
    let session = Session::new();
    for _ in 0..2 {
        assert_contains(
            &session.run("echo()").await.stderr,
            ">:1: RuntimeWarning: coroutine 'echo' was never awaited",
        );
    }
}

#[tokio::test]
async fn exit_ends_the_script_and_keeps_the_session() {
    let session = Session::new();
    session.ok("import asyncio, sys\nasync def leave(): sys.exit(6)").await;
    for (code, return_code, stderr) in [
        ("sys.exit()", 0, ""),
        ("sys.exit(256 + 7)", 7, ""),
        ("sys.exit('bad input')", 1, "bad input\n"),
        ("await echo(); exit(5)", 5, ""),
        ("asyncio.run(leave())", 6, ""),
    ] {
        let result = session.run(code).await;
        assert_ending(&result, Finished, return_code, false, Kept);
        assert_eq!(result.stderr, stderr);
    }
    assert_eq!(
        session.run("await asyncio.gather(leave(), asyncio.sleep(600))").await.return_code,
        6
    );
    assert_contains(&session.raises("input()").await, "EOFError");
}

#[tokio::test]
async fn output_of_subprocesses_and_c_code_comes_in_order() {
    let code = "import ctypes, os, subprocess\nprint(1)\nos.system('echo 2')\nctypes.CDLL(None).puts(b'3')\nprint(4)\nsubprocess.run(['echo', '5'])";
    assert_eq!(Session::new().ok(code).await, "1\n2\n3\n4\n5\n");
}

#[tokio::test]
async fn a_script_that_breaks_its_streams_settles_and_the_next_has_working_ones() {
    let session = Session::new();
    session.ok("import io, os, subprocess, sys").await;
    assert_eq!(session.ok("assert os.system('printf partial; exit 3') == 3 << 8").await, "partial");
    for code in [
        "os.close(0)",
        "os.close(1)",
        "os.close(1); os.close(2); print('lost')",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)",
        "subprocess.run(['cat'])",
        "sys.stdout.close(); sys.stdin.close()",
        "sys.stdout.detach()",
        "sys.stdout = io.StringIO(); sys.stderr = None",
        "del sys.stdout",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w', buffering=1)",
        "os.set_blocking(1, False)",
    ] {
        assert_eq!(session.run(code).await.outcome, Finished, "{code}");
        let next =
            session.run("print(sys.stdin.read() + 'o' * 200_000)\nos.system('echo err >&2')").await;
        assert_eq!((next.stdout.len(), &*next.stderr), (200_001, "err\n"), "{code}");
    }
}

#[tokio::test]
async fn a_forked_child_that_runs_to_the_scripts_end_exits() {
    let code = "import os\nchild = os.fork()\nif child:\n    print('status', os.waitpid(child, 0)[1] >> 8)\nelse:\n    await echo()";
    let result = Session::new().run(code).await;
    assert_ending(&result, Finished, 0, false, Kept);
    assert_eq!(result.stdout, "status 1\n");
}

#[tokio::test]
async fn tasks_left_behind_are_cancelled_and_the_result_says_so() {
    let session = Session::new();
    let code = "import asyncio
async def tidy():
    try: await hang()
    finally: print('tidied')
async def stubborn():
    while True:
        try: await asyncio.sleep(0.01)
        except asyncio.CancelledError: pass
        ticks.append(1)
ticks = []
tasks = asyncio.create_task(tidy()), asyncio.create_task(stubborn())
await echo()";
    let result = session.run(code).await;
    assert_eq!((result.return_code, &*result.stdout), (0, "tidied\n"));
    assert_contains(
        &result.stderr,
        "2 task(s) were still running when the script ended, and were cancelled",
    );
    assert_eq!(session.ok("ticks.clear()\nawait asyncio.sleep(0.05)\nprint(ticks)").await, "[]\n");
}

#[tokio::test]
async fn timers_end_with_their_script() {
    let session = Session::new();
    session.ok("import asyncio, signal\nawait echo()\nsignal.setitimer(0, 0.5)\nasyncio.get_running_loop().call_later(0.5, print, 'late')").await;
    assert_eq!(session.ok("await asyncio.sleep(0.6)").await, "");
}

#[tokio::test]
async fn a_child_left_running_neither_delays_the_result_nor_prints_into_a_later_one() {
    let session = Session::new();
    session.ok("import subprocess\nchild = subprocess.Popen('read go; seq 100000', shell=True, stdin=subprocess.PIPE)").await;
    assert_eq!(session.ok("child.communicate(b'go\\n')\nprint(child.returncode)").await, "0\n");
}

#[tokio::test]
async fn sessions_share_neither_random_numbers_nor_a_temporary_folder() {
    let preload = ["numpy.random", "random", "tempfile", "pandas", "matplotlib.pyplot"]
        .map(String::from)
        .into();
    let first = Session::with(Settings { preload, ..settings() });
    let code = "import numpy, random, tempfile\nprint(random.random(), numpy.random.rand(), tempfile.gettempdir())";
    let (a, b) = (first.ok(code).await, first.sibling().ok(code).await);
    assert!(a.split(' ').zip(b.split(' ')).all(|(a, b)| a != b), "{a}{b}");
}

#[tokio::test]
async fn a_thread_left_at_work_is_told_of_once_and_an_idle_pool_never() {
    let session = Session::new();
    let result = session
        .run("import threading, time\nthreading.Thread(target=time.sleep, args=[60]).start()")
        .await;
    assert_contains(&result.stderr, "1 thread(s) were still running");
    let idle = "import concurrent.futures, sys
pool = concurrent.futures.ThreadPoolExecutor(); worker = pool.submit(threading.get_ident).result()
while sys._current_frames()[worker].f_code.co_name != '_worker': time.sleep(0.001)";
    assert_eq!(session.run(idle).await.stderr, "");
}

#[tokio::test]
async fn sessions_of_a_template_without_preloads_have_their_own_identity_too() {
    let modules = tempfile::tempdir().unwrap();
    std::fs::write(modules.path().join("sitecustomize.py"), "import random").unwrap();
    let env = [("PYTHONPATH".into(), modules.path().display().to_string())].into();
    let first = Session::with(Settings { env, ..settings() });
    first.runtime.start().await.unwrap();
    let code = "import os, random, threading
assert threading.main_thread().native_id == threading.get_native_id() == os.getpid()
print(random.random())";
    assert_ne!(first.ok(code).await, first.sibling().ok(code).await);
    first.abort_after("").await;
    first.ok(code).await;
}
