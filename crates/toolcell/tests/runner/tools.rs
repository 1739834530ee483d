use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::sync::Barrier;
use toolcell::{
    Call, CallFuture, CallStatus, Catalog, Functions, Media, Outcome, Reply, Runtime, Settings,
    Tool, Tools,
};

use crate::support::*;

fn with_tools(tools: Functions) -> Session {
    Session::on(&Runtime::new(settings()), tools)
}

fn answering(name: &str, reply: Reply) -> Functions {
    Functions::new().with(Tool::new(name), move |_| std::future::ready(Ok(reply.clone())))
}

#[tokio::test]
async fn a_tool_takes_a_dict_keywords_or_positional_arguments() {
    let schema = json!({"properties": {"to": {"type": "string"}, "from": {}, "self": {"type": ["integer", "null"]}}, "required": ["to"]});
    let tool = Tool { schema, description: "Sends it.".into(), ..Tool::new("send") };
    let session = with_tools(
        Functions::new().with(tool, |call| async move { Ok(Reply::text(call.arguments.get())) }),
    );
    for call in [
        "{'to': 'a', 'from': 2, 'self': 3}",
        "'a', 2, 3",
        "'a', 2, self=3",
        "{'to': 'a', 'from': 2}, self=3",
        "to='a', **{'from': 2}, self=3",
    ] {
        assert_eq!(
            session.ok(&format!("print(await send({call}))")).await,
            "{\"to\":\"a\",\"from\":2,\"self\":3}\n"
        );
    }
    let signature = "send(to: str, from: Any = ..., self: int | None = ...)";
    assert_eq!(
        session
            .ok("import inspect; assert inspect.iscoroutinefunction(send); print(send.__doc__)")
            .await,
        format!("{signature}\n\nSends it.\n")
    );
    assert_contains(&session.raises("await send(1, 2, 3, 4)").await, signature);
    assert_contains(&session.raises("await send(1, to=2)").await, "multiple values for 'to'");
}

#[tokio::test]
async fn calls_overlap_across_tasks_threads_and_loops() {
    let barrier = Arc::new(Barrier::new(8));
    let session = with_tools(Functions::new().with(Tool::new("meet"), move |call| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            Ok(Reply::text(call.arguments.get()))
        }
    }));
    let code = "import asyncio
async def rounds(n):
    for turn in range(100):
        assert (await meet(n=n, turn=turn)).json() == {'n': n, 'turn': turn}
import concurrent.futures
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    threads = [asyncio.wrap_future(pool.submit(asyncio.run, rounds(n))) for n in range(4)]
    await asyncio.gather(*threads, *map(rounds, range(4, 8)))";
    assert_eq!(session.run(code).await.call_count, 800);
}

#[tokio::test]
async fn calls_past_the_limit_queue_and_the_log_keeps_the_last_thousand() {
    let (now, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (seen, barrier) = (most.clone(), Arc::new(Barrier::new(5)));
    let tools = Functions::new().with(Tool::new("work"), move |_| {
        let (now, most, barrier) = (now.clone(), most.clone(), barrier.clone());
        async move {
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            barrier.wait().await;
            now.fetch_sub(1, SeqCst);
            Ok(Reply::default())
        }
    });
    let session = Session::on(&Runtime::new(Settings { call_limit: 5, ..settings() }), tools);
    let result = session.run("import asyncio\nawait asyncio.gather(*[work(n=n, pad='é' * 500) for n in range(1500)])").await;
    assert_eq!((seen.load(SeqCst), result.call_count, result.calls.len()), (5, 1500, 1000));
    assert!(
        result.calls[0].arguments.starts_with("{\"n\":500,")
            && result.calls[0].arguments.len() <= 200
    );
}

#[tokio::test]
async fn a_result_is_text_with_its_other_parts_attached() {
    let media = |mime_type: &str| Media { mime_type: mime_type.into(), data: vec![0, 255] };
    let reply = Reply {
        text: "[1]".into(),
        structured: Some(json!({"a": 2})),
        media: vec![media("image/png"), media("audio/wav")],
    };
    let code = "import json, pickle
result = pickle.loads(pickle.dumps(await get()))
print(isinstance(result, str), json.loads(result), result.json(), result.structured)
print([(part.mime_type, part.data) for part in result.images], result.blobs)";
    let printed = with_tools(answering("get", reply)).ok(code).await;
    assert_eq!(
        printed,
        "True [1] [1] {'a': 2}\n[('image/png', b'\\x00\\xff')] [<audio/wav, 2 bytes>]\n"
    );

    let reply = Reply { structured: Some(json!({"a": 2})), ..Reply::default() };
    assert_eq!(with_tools(answering("get", reply)).ok("print(await get())").await, "{\"a\":2}\n");
}

#[tokio::test]
async fn large_calls_arrive_whole_and_those_over_a_limit_raise() {
    let settings = Settings { argument_limit: 12 << 20, reply_limit: 10 << 20, ..settings() };
    let session = Session::with(settings);
    session.ok("import asyncio\ntext = 'é' * (4 << 20)\nfor got in await asyncio.gather(*[echo(t=text) for _ in range(4)]):\n    assert got.json()['t'] == text").await;
    session.ok(r#"await echo(t='x' * ((10 << 20) - len('{"t":""}')))"#).await;
    assert_contains(
        &session.raises("await echo(t='x' * (11 << 20))").await,
        "over the limit of 10.0 MiB (reply_limit)",
    );
    let refused = session.run("await echo(t='x' * (13 << 20))").await;
    assert_contains(&refused.stderr, "(argument_limit)");
    assert_eq!(refused.call_count, 0);
}

#[tokio::test]
async fn a_failure_or_a_panic_raises_tool_error() {
    let session =
        with_tools(Functions::new().with(Tool::new("panics"), |_| async { panic!("on purpose") }));
    let result = session.run("for tool in fail, panics:\n    try: await tool()\n    except ToolError as error: print(error)").await;
    assert_eq!(result.stdout, "no such row\nthe handler of panics panicked\n");
    assert_eq!(
        [result.calls[0].status, result.calls[1].status],
        [CallStatus::Error, CallStatus::Unknown]
    );
}

#[tokio::test]
async fn no_answer_in_time_raises_timeout_error() {
    let session = Session::with(Settings { tool_timeout: Duration::from_millis(50), ..settings() });
    let result = session.run("try: await hang()\nexcept TimeoutError as error: print(error)").await;
    assert_eq!(
        result.stdout,
        "Calling tool ['hang'] timed out (no response after 0.05s).\nIt may still take effect. tool_timeout sets the wait.\n"
    );
    assert_eq!(result.calls[0].status, CallStatus::Unknown);
}

#[tokio::test]
async fn a_call_that_the_script_cancels_is_cancelled_at_its_handler() {
    let session = Session::with(Settings { call_limit: 1, ..settings() });
    let code = "import asyncio, os
calls = [asyncio.create_task(hang(n=n)) for n in range(2)]
while not os.path.exists('go'): await asyncio.sleep(0.005)
for call in reversed(calls): call.cancel()
await mark(done=True)
while True: pass";
    let (_exec, _) = session.begin(code).await;
    session.runner.workspace().write("go", "").unwrap();
    assert_eq!(
        [session.mark().await, session.mark().await],
        [json!("cancelled"), json!({"done": true})]
    );
}

#[tokio::test]
async fn a_tool_that_waits_on_a_person_has_no_timeout_and_stops_the_clock() {
    let tools =
        Functions::new().with(Tool { waits_on_person: true, ..Tool::new("ask") }, |_| async {
            tokio::time::sleep(Duration::from_millis(1500)).await;
            Ok(Reply::text("yes"))
        });
    let session = Session::on(
        &Runtime::new(Settings { tool_timeout: Duration::from_millis(50), ..settings() }),
        tools,
    );
    session.ok("await echo()").await;
    let result = bounded(session.limited("print(await ask())\nwhile True: pass", 1000)).await;
    assert_eq!((&*result.stdout, result.outcome), ("yes\n", Outcome::TimedOut));
}

#[test]
fn function_names_are_valid_distinct_and_independent_of_order() {
    let expected = [
        ("3d_view", "_3d_view"),
        ("files--read", "files__read"),
        ("import", "import__"),
        ("import_", "import_"),
        ("list-rooms", "list_rooms_"),
        ("list.rooms", "list_rooms__"),
        ("list_rooms", "list_rooms"),
        ("print", "print_"),
        ("tools", "tools_"),
    ];
    let tools = expected.map(|(name, _)| Tool::new(name));
    for catalog in [Catalog::new(tools.clone()), Catalog::new(tools.into_iter().rev())] {
        assert_eq!(
            Vec::from_iter(catalog.iter().map(|(function, tool)| (&*tool.name, function))),
            expected
        );
    }
}

#[tokio::test]
async fn no_tool_shadows_a_builtin_or_a_keyword_and_all_are_reached_by_exact_name() {
    let names = Session::new().ok("import builtins, keyword\nprint(*dir(builtins), *keyword.kwlist, 'tools', 'ToolError', 'a b--é', sep='\\n')").await;
    let named = |call: Call| async move { Ok(Reply::text(call.tool)) };
    let tools =
        names.lines().fold(Functions::new(), |tools, name| tools.with(Tool::new(name), named));
    let code = "import builtins, keyword
for name, function in tools.items():
    assert not hasattr(builtins, function.__name__) and not keyword.iskeyword(function.__name__), name
    assert globals()[function.__name__] is function, name
    assert name in ('echo', 'fail', 'hang', 'mark') or await tools[name]() == name";
    with_tools(tools).ok(code).await;
}

struct Changing(Mutex<Catalog>);

impl Tools for Changing {
    fn catalog(&self) -> Catalog {
        self.0.lock().unwrap().clone()
    }

    fn call(&self, call: Call) -> CallFuture {
        Box::pin(async move { Ok(Reply::text(call.tool)) })
    }
}

#[tokio::test]
async fn the_catalog_may_change_between_scripts_and_across_a_rollback() {
    let tools = Arc::new(Changing(Mutex::new(Catalog::new(["old", "taken"].map(Tool::new)))));
    let runner = Runtime::new(settings()).runner(tools.clone()).unwrap();
    bounded(runner.exec("saved, taken = old, 5")).await;
    *tools.0.lock().unwrap() = Catalog::new(["new", "taken"].map(Tool::new));
    bounded(runner.exec("import os; os._exit(1)")).await;
    let result = bounded(
        runner.exec("print(await new(), 'old' in globals(), taken, list(tools))\nawait saved()"),
    )
    .await;
    assert_eq!(result.stdout, "new False 5 ['new', 'taken']\n");
    assert_contains(&result.stderr, "ToolError: the tool \"old\" is not available");
    assert_eq!(result.calls[1].status, CallStatus::Unsent);
}

#[tokio::test]
async fn arguments_arrive_exactly_or_raise_before_anything_is_sent() {
    let session = Session::new();
    let setup = "import dataclasses, datetime as dt, decimal, pathlib, numpy as np, pandas as pd
@dataclasses.dataclass
class Row:
    on: dt.date
loop = []; loop.append(loop)";
    session.ok(setup).await;
    for (value, sent) in [
        ("-7**40", "-6366805760909027985741435139224001"),
        ("[None, True, 0.1, 1.0, (), '\\0é']", r#"[null,true,0.1,1.0,[],"\u0000é"]"#),
        ("dt.datetime(2031, 4, 9, 8, tzinfo=dt.timezone.utc)", r#""2031-04-09T08:00:00+00:00""#),
        ("Row(dt.date(2031, 4, 9))", r#"{"on":"2031-04-09"}"#),
        ("decimal.Decimal('2.50')", r#""2.50""#),
        ("pathlib.Path('a/b')", r#""a/b""#),
        ("{30, 4}", "[4,30]"),
        (
            "[np.int64(2**62), np.float32(0.5), np.float64(0.1), np.bool_(1), np.str_('s')]",
            r#"[4611686018427387904,0.5,0.1,true,"s"]"#,
        ),
        (
            "[np.datetime64('2031-04-09T00:00:00.000000001'), pd.Timestamp('2031-04-09')]",
            r#"["2031-04-09T00:00:00.000000001","2031-04-09T00:00:00"]"#,
        ),
    ] {
        assert_eq!(
            session.ok(&format!("print(await echo(v={value}))")).await,
            format!("{{\"v\":{sent}}}\n")
        );
    }
    for value in [
        "float('nan')",
        "np.float32('inf')",
        "decimal.Decimal('NaN')",
        "pd.NaT",
        "pd.NA",
        "b'x'",
        "{1: 2}",
        "1j",
        "'\\ud83d'",
        "loop",
        "np.arange(2)",
        "np.timedelta64(1)",
        "object()",
        "Row",
    ] {
        let result = session
            .run(&format!(
                "try: await echo(v={value})\nexcept (TypeError, ValueError): print('refused')"
            ))
            .await;
        assert_eq!(
            (&*result.stdout, result.call_count),
            ("refused\n", 0),
            "{value}: {}",
            result.stderr
        );
    }
}

#[tokio::test]
async fn calls_queue_by_size_too_and_can_still_be_cancelled() {
    let code = "import asyncio
calls = [asyncio.create_task(ignore(text='x' * (40 << 20))) for _ in range(2)]
await asyncio.sleep(0)
for call in calls: call.cancel()
await asyncio.wait(calls)
print(await echo())";
    let tools = Functions::new().with(Tool::new("ignore"), |_| std::future::pending());
    let result = with_tools(tools).run(code).await;
    assert_eq!((&*result.stdout, result.call_count), ("{}\n", 2), "{}", result.stderr);
}
