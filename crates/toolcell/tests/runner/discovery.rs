use serde_json::{Value, json};
use toolcell::{CallStatus, Catalog, Functions, Reply, Runtime, Tool};

use crate::support::*;

fn tool(name: &str, description: &str, schema: Value) -> Tool {
    Tool { description: description.into(), schema, ..Tool::new(name) }
}

fn session(tools: impl IntoIterator<Item = Tool>) -> Session {
    let answer = |_| async { Ok(Reply::text("sent")) };
    let tools = tools.into_iter().fold(Functions::new(), |all, tool| all.with(tool, answer));
    Session::on(&Runtime::new(settings()), tools)
}

fn book() -> Tool {
    let schema = json!({
        "type": "object",
        "properties": {
            "room": {"enum": ["blue", "red"], "description": "Which room."},
            "guests": {"type": "array", "items": {"$ref": "#/$defs/guest"}},
            "nights": {"type": "integer", "minimum": 1, "default": 1},
        },
        "required": ["room"],
        "$defs": {"guest": {"properties": {"name": {"type": "string"}, "age": {"type": ["integer", "null"]}}, "required": ["name"]}},
    });
    tool("hotel--bookRoom", "Books a room. It cannot be undone.", schema)
}

const BOOK: &str = r#"hotel__bookRoom(room: Literal["blue", "red"], guests: list[{"name": str, "age"?: int | None}] = ..., nights: int = 1)"#;

#[tokio::test]
async fn arguments_that_fail_the_schema_raise_with_the_signature_and_are_not_sent() {
    let session = session([book()]);
    let result =
        session.run("await hotel__bookRoom('green', [{'age': 'x' * 500}], nights=0)").await;
    assert_eq!(result.calls[0].status, CallStatus::Unsent);
    insta::assert_snapshot!(result.stderr[result.stderr.find("ToolError").unwrap()..]);
    let large = "await hotel__bookRoom('red', [{'name': 'a'}] * 50_000 + [{'name': 1}])";
    assert_contains(&session.raises(large).await, "guests/50000/name: 1 is not of type \"string\"");
    assert_eq!(session.ok("print(await hotel__bookRoom('red', nights=7**40), await hotel__bookRoom('red', nights=7**400))").await, "sent sent\n");
}

#[tokio::test]
async fn a_schema_that_cannot_be_read_costs_only_its_checking() {
    let schemas = [
        json!({"properties": {"a": {"type": "strung"}}}),
        json!({"properties": {"a": {"$ref": "https://schemas.invalid/a.json"}}}),
        json!({"properties": {"a": {"$ref": "file:///dev/zero"}}}),
        json!({"properties": {"a": {"pattern": "(?<!x"}}}),
        json!({"properties": {"a": {"$ref": "#/properties/a"}}}),
        json!({"$ref": "#"}),
        json!({"properties": 3, "required": true}),
        json!([]),
    ];
    let tools =
        schemas.into_iter().enumerate().map(|(n, schema)| tool(&format!("t{n}"), "", schema));
    let script = "for n in range(8): assert await tools[f't{n}'](a='x') == 'sent'";
    session(tools).ok(script).await;
}

#[tokio::test]
async fn a_misspelt_tool_gets_close_matches() {
    let session = session([book()]);
    for wrong in ["hotel__book_room()", "hotel_bookRoom()", "bookRoom()"] {
        assert_contains(
            &session.raises(wrong).await,
            "Tools with a name like that: hotel__bookRoom\n",
        );
    }
    assert_contains(
        &session.raises("tools['hotel--book']").await,
        "did you mean 'hotel--bookRoom'?",
    );
    assert!(!session.raises("unrelated").await.contains("Tools with"));
}

#[tokio::test]
async fn help_and_search_show_signatures_and_descriptions() {
    let session = session([book()]);
    let help = session.ok("help(hotel__bookRoom)").await;
    for part in [BOOK, "Books a room.", "- room: Which room."] {
        assert_contains(&help, part);
    }
    let found = session.run("await search_tools('booking')").await;
    let expected =
        format!("{BOOK}\n    Books a room. It cannot be undone.\n    - room: Which room.");
    assert_eq!((found.value, found.call_count), (Some(expected), 0));
    assert_eq!(
        session.ok("print(await search_tools())").await,
        "echo, fail, hang, hotel__bookRoom, mark\n"
    );
    assert_contains(&session.ok("print(await search_tools('zebra'))").await, "None of the 5 tools");
    assert_contains(&session.raises("await search_tools(3)").await, "must be a str");
}

#[test]
fn a_search_splits_names_and_reads_descriptions_and_parameters() {
    let catalog = Catalog::new([
        tool("crm--listOpenTickets", "", json!({})),
        tool("crm--close-ticket", "", json!({})),
        tool("send_mail", "Delivers a letter.", json!({})),
        tool("lookup", "", json!({"properties": {"postCode": {"description": "Of the house."}}})),
    ]);
    for (query, best) in [
        ("open ticket", "crm__listOpenTickets"),
        ("closing tickets", "crm__close_ticket"),
        ("deliver", "send_mail"),
        ("post code", "lookup"),
        ("HOUSES", "lookup"),
        ("crm--close-ticket", "crm__close_ticket"),
    ] {
        assert_eq!(catalog.search(query).split('(').next(), Some(best), "{query}");
    }
}

#[test]
fn a_schema_that_doubles_at_each_level_has_a_short_signature() {
    let twice = json!({"anyOf": [{"$ref": "#/$defs/t"}, {"type": "array", "items": {"$ref": "#/$defs/t"}}, {"$ref": "#/$defs/t"}]});
    let schema = json!({"properties": {"a": {"$ref": "#/$defs/t"}}, "$defs": {"t": twice}});
    assert!(Catalog::new([tool("t", "", schema)]).summaries().all(|line| line.len() < 1000));
}
