//! The docs and the packages' types are written by hand, and must agree with the table of settings.

use std::collections::BTreeSet;
use std::path::Path;

use toolcell::{Setting, SettingKind, Settings, Spelling};

use crate::support::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

#[test]
fn the_packages_types_have_exactly_the_settings() {
    for (path, begin, end, spelling) in [
        ("bindings/python/toolcell/_settings.py", "class Settings", "def ", Spelling::Python),
        ("bindings/node/lib/types.ts", "interface Settings", "\n}", Spelling::Node),
    ] {
        let source = read(path);
        let body = source.split(begin).nth(1).unwrap().split(end).next().unwrap();
        let names = body
            .lines()
            .filter_map(|line| Some(line.split_once(':')?.0.trim().trim_end_matches('?')));
        let declared = names.filter(|name| name.chars().all(|c| c.is_alphabetic() || c == '_'));
        let expected = BTreeSet::from_iter(Setting::ALL.iter().map(|it| spelling.name(*it)));
        assert_eq!(BTreeSet::from_iter(declared.map(String::from)), expected, "{path}");
    }
}

#[test]
fn the_docs_have_a_row_for_each_setting_with_its_default() {
    let docs = ["results", "code-execution", "security"]
        .map(|page| read(&format!("docs/{page}.md")))
        .concat();
    for &setting in Setting::ALL {
        let names = [Spelling::Rust, Spelling::Command].map(|it| format!("`{}", it.name(setting)));
        let default = setting.default_text().filter(|_| setting.kind() != SettingKind::Switch);
        let is_its_row = |row: &str| {
            let [_, name, given, ..] = row.split('|').collect::<Vec<_>>()[..] else { return false };
            let mut given = given.split(", ").map(|each| each.replace([' ', ',', '`'], ""));
            names.iter().any(|it| name.contains(it))
                && default.is_none_or(|it| given.any(|each| each == it))
        };
        assert!(docs.lines().any(is_its_row), "{setting:?}");
    }
}

#[tokio::test]
async fn a_message_names_a_setting_as_its_front_end_spells_it() {
    for (spelling, names) in [
        (Spelling::Python, ["(argument_limit)", "tool_timeout sets"]),
        (Spelling::Node, ["(argumentLimit)", "toolTimeoutMs sets"]),
        (Spelling::Command, ["(--argument-limit)", "--tool-timeout sets"]),
    ] {
        let tool_timeout = std::time::Duration::from_millis(1);
        let session =
            Session::with(Settings { spelling, argument_limit: 5, tool_timeout, ..settings() });
        assert_contains(&session.raises("await echo(text='long')").await, names[0]);
        assert_contains(&session.raises("await hang()").await, names[1]);
    }
}

#[tokio::test]
async fn a_limit_of_zero_is_refused_also_in_a_struct_literal() {
    let session = Session::with(Settings { call_limit: 0, ..settings() });
    assert_contains(&session.run("1").await.stderr, "call_limit: it must be at least 1");
}
