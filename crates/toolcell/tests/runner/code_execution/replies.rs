use std::time::Duration;

use toolcell::{Catalog, Definition, Reply, Tool};
use tracing_subscriber::fmt::format::FmtSpan;

use super::*;

fn many(count: usize) -> impl DoubleEndedIterator<Item = Tool> {
    let schema = json!({"properties": {"id": {"type": "integer"}}, "required": ["id"]});
    (0..count).map(move |n| Tool {
        description: "Gets one\nrecord. It has every field.".into(),
        schema: schema.clone(),
        ..Tool::new(format!("{}--get_{n}", ["crm", "shop"][n % 2]))
    })
}

#[test]
fn the_definition_lists_a_few_tools_and_has_the_limits_of_the_settings() {
    let define = |settings: &Settings| Definition::new(settings, &Catalog::new(many(2)), "", 6000);
    let definition = define(&Settings::default());
    let schema = serde_json::to_string_pretty(&definition.input_schema).unwrap();
    insta::assert_snapshot!(format!("{}\n\n{schema}", definition.description));
    let other = define(&Settings {
        time_limit: Duration::from_secs(30),
        wake_limit: 7,
        ..Settings::default()
    });
    assert_contains(&other.description, "A script has 30s");
    assert_contains(&other.input_schema.to_string(), "at most 7 times");
}

#[test]
fn many_tools_are_searched_for_and_their_order_changes_no_byte() {
    let define = |catalog| Definition::new(&Settings::default(), &catalog, "", 1000);
    let definition = define(Catalog::new(many(2000)));
    assert_eq!(definition, define(Catalog::new(many(2000).rev())));
    assert!(definition.description.len() <= 1000);
    insta::assert_snapshot!(definition.description.rsplit('\n').next().unwrap());
}

#[tokio::test]
async fn malformed_input_gets_a_reply_to_act_on_and_disturbs_nothing() {
    let agent = Agent::new();
    agent.call(json!({"code": format!("{GATE}print('whole')"), "wait_ms": 1})).await;
    let mut texts = Vec::new();
    for input in [
        json!({}),
        json!({"code": " \n"}),
        json!(["print(1)"]),
        json!("{\"code\": "),
        json!({"code": ["print(1)"]}),
        json!({"script": "print(1)"}),
        json!({"code": "1", "background": "yes"}),
        json!({"code": "1", "time_limit_ms": "soon"}),
        json!({"action": "wait", "wait_ms": -1}),
        json!({"action": "kill"}),
        json!({"action": "reset", "code": "1"}),
        json!({"action": "cancel"}),
        json!({"action": "cancel", "script_id": "bg-9"}),
        json!({"action": "wait", "script_id": 1}),
    ] {
        let reply = agent.call(input.clone()).await;
        assert!(reply.is_error, "{input}");
        texts.push(format!("{input}\n    {}", reply.text));
    }
    insta::assert_snapshot!(texts.join("\n"));
    agent.open_gate();
    assert_contains(&agent.act("wait", "py-1").await.text, "]\nwhole");
    let as_text = json!(r#"{"code": "1", "action": null, "wait_ms": 6e4, "script_id": ""}"#);
    assert_eq!(agent.call(as_text).await.text, "1");
}

#[tokio::test]
async fn replies_are_short_and_say_what_a_bad_ending_cost() {
    let agent = Agent::with(Settings { time_limit: Duration::from_secs(20), ..settings() }, true);
    let bars = r"
import sys
for n in range(20_000): print(f'\r\x1b[32m{n}/19999\x1b[0m', end='', file=sys.stderr)
print('\x1b]0;title\x07\x1b[1mbold\x1b[0m\r\nlast', end='')";
    let mut texts = Vec::new();
    for input in [
        json!({"code": "x = 1"}),
        json!({"code": "print('a'); x + 1", "time_limit_ms": 99_000}),
        json!({"code": bars}),
        json!({"code": format!("import os; os.mkdir('d'); open('d/a.csv', 'w').write('1,2'); open('.hidden', 'w'); display({GIF})")}),
        json!({"code": "import sys\nfor n in range(7): await echo(n=n)\nsys.exit('no stock')"}),
        json!({"code": "import asyncio, os\nasyncio.ensure_future(hang(text='x' * 300))\nawait echo()\nos._exit(3)"}),
        json!({"action": "reset"}),
        json!({"code": "'x' in dir(), open('d/a.csv').read()"}),
    ] {
        texts.push(agent.call(input).await.text);
    }
    insta::assert_snapshot!(texts.join("\n---\n"));
}

#[tokio::test]
async fn over_the_cap_a_reply_keeps_head_tail_and_error_and_names_a_file_with_all() {
    let agent = Agent::new();
    for lines in [10_000, 400_000] {
        let code = format!("print('\\n'.join(f'línea {{n}}' for n in range({lines})))\n1 / 0");
        let reply = agent.run(&code).await;
        assert!((20_000..=24_000).contains(&reply.text.chars().count()) && reply.is_error);
        assert!(reply.text.starts_with("línea 0\n") && reply.files.is_empty());
        let log = format!(".toolcell/{}.log", reply.script_id.unwrap());
        for part in [&format!("línea {}\n[stderr]\n", lines - 1), "ZeroDivisionError", &log] {
            assert_contains(&reply.text, part);
        }
        let log = String::from_utf8(agent.tool.workspace().read(log).unwrap()).unwrap();
        assert_eq!(log.matches("línea ").count() - log.matches("línea {").count(), lines);
    }
}

#[tokio::test]
async fn a_reply_lists_what_its_script_wrote_and_not_what_the_host_did() {
    let agent = Agent::new();
    (0..200).for_each(|n| agent.tool.workspace().write(format!("in/{n}"), "up").unwrap());
    let reply = agent.run("open('in/7', 'a').write('!'); open('out', 'w').close()").await;
    let files: Vec<_> =
        reply.files.iter().map(|file| (file.path.to_str().unwrap(), file.size)).collect();
    assert_eq!(files, [("in/7", 3), ("out", 0)]);
    let reply = agent.run("for n in range(30): open(f'f{n}', 'w').close()").await;
    assert!(reply.text.ends_with("and 20 more]") && reply.files.len() == 30);
}

#[tokio::test]
async fn calls_that_only_read_are_not_warned_of() {
    let tools = Functions::new()
        .with(Tool { read_only: true, ..Tool::new("look") }, |_| async { Ok(Reply::default()) });
    let reply = bounded(
        Agent::new().tool.call_with(json!({"code": "await look(); 1 / 0"}), Arc::new(tools)),
    )
    .await;
    assert!(reply.result.unwrap().call_count == 1 && !reply.text.contains("effect"));
}

#[tokio::test]
async fn hosts_get_events_and_spans_for_each_script_and_call() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_span_events(FmtSpan::NEW);
    let _guard =
        tracing::subscriber::set_default(subscriber.with_writer(log.reopen().unwrap()).finish());
    let agent = Agent::new();
    agent.run("await echo(); await search_tools('echo')").await;
    agent.run("await fail()").await;
    let expected = [
        "tool:started py-1 code_execution",
        "tool:started py-1.1 echo",
        "tool:completed py-1.1 echo",
        "tool:completed py-1 code_execution",
        "tool:started py-2 code_execution",
        "tool:started py-2.1 fail",
        "tool:failed py-2.1 fail",
        "tool:failed py-2 code_execution",
    ];
    assert_eq!(agent.events(), expected);
    let spans = std::fs::read_to_string(log.path()).unwrap();
    assert_contains(&spans, r#"script{id="py-2" agent=""}:tool_call{tool="fail" number=1}"#);
}

#[tokio::test]
async fn its_interpreter_has_an_idle_time_of_its_own() {
    let brief = Duration::from_millis(1);
    let agent = Agent::with(Settings { agent_idle_reclaim: brief, ..settings() }, true);
    gone(&[agent.run("import os; os.getpid()").await.text.parse().unwrap()]).await;
    assert_contains(&agent.run("1").await.text, "were lost before this one");
}

#[tokio::test]
async fn a_log_that_is_full_is_not_said_to_have_the_whole_output() {
    let agent = Agent::with(Settings { log_limit: 50_000, ..settings() }, true);
    assert_contains(&agent.run("print('x' * 40_000)").await.text, "the whole output in");
    assert_contains(&agent.run("print('x' * 60_000)").await.text, "Only the start of the output");
}

#[tokio::test]
async fn empty_fields_count_as_left_out_and_numbers_and_booleans_may_be_text() {
    let agent = Agent::new();
    let code = "import time; time.sleep(0.05); print(42)";
    for input in [
        json!({"code": code, "action": "", "script_id": "", "wait_ms": 0, "time_limit_ms": 0, "background": false}),
        json!({"code": code, "action": " ", "wait_ms": "", "time_limit_ms": "0", "background": ""}),
        json!({"code": code, "wait_ms": " 6e4", "time_limit_ms": "60000", "background": "False"}),
    ] {
        assert_eq!(agent.call(input.clone()).await.text, "42", "{input}");
    }
    let limited = agent.call(json!({"code": "time.sleep(60)", "time_limit_ms": "50"})).await;
    assert_contains(&limited.text, "0.05s time limit");
    agent.call(json!({"code": code, "background": "true"})).await;
    let wait = json!({"action": "wait", "code": "", "script_id": "bg-5", "wait_ms": 0});
    assert_contains(&agent.call(wait).await.text, "]\n42");
}

#[tokio::test]
async fn text_with_bare_carriage_returns_reaches_the_model_whole() {
    let agent = Agent::new();
    let reply = agent.run(r"print('Do not ship order 12.\rThanks')").await;
    assert_eq!(reply.text, "Do not ship order 12.\nThanks");
    let folded = agent.run(r"print(*range(30), sep='\r')").await.text;
    assert!(folded.ends_with("\n28\n29\n[All lines are in .toolcell/py-2.log.]"), "{folded}");
    assert_eq!(agent.tool.workspace().read(".toolcell/py-2.log").unwrap().len(), 80);
}
