//! A tool's schema as a short Python signature.

use serde_json::Value;

/// The most types that one parameter's annotation may spell out. A bound is needed because `$ref`s
/// can loop, or double the annotation at each level.
const FUEL: usize = 40;
const DEPTH: usize = 4;
const LITERALS: usize = 20;
const LONGEST_DEFAULT: usize = 40;

/// Follows local `$ref`s and single-item `allOf`s, for a bounded number of steps as they can loop.
fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let target = |schema: &&'a Value| match schema["allOf"].as_array().map(Vec::as_slice) {
        Some([only]) if schema.get("properties").is_none() => Some(only),
        _ => root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?),
    };
    std::iter::successors(Some(schema), target).take(8).last().unwrap_or(schema)
}

/// Each parameter's name and schema, in the order of the tool's schema.
pub fn parameters(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    resolve(schema, schema)["properties"].as_object().into_iter().flatten()
}

fn required(schema: &Value) -> std::collections::HashSet<&str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// The tool's Python signature, such as `read(path: str, head: int | None = None)`.
pub fn signature(function: &str, root: &Value) -> String {
    let schema = resolve(root, root);
    if !schema["properties"].is_object() {
        return format!("{function}(**arguments)");
    }
    let required = required(schema);
    let parameters = parameters(root).map(|(name, schema)| {
        let annotation = Writer { root, fuel: FUEL }.annotation(schema, 0);
        let (is_required, name) = (required.contains(&**name), name.escape_debug());
        match schema.get("default").map(literal) {
            _ if is_required => format!("{name}: {annotation}"),
            Some(value) if value.len() <= LONGEST_DEFAULT => {
                format!("{name}: {annotation} = {value}")
            }
            _ => format!("{name}: {annotation} = ..."),
        }
    });
    format!("{function}({})", parameters.collect::<Vec<_>>().join(", "))
}

/// The name and description of each parameter that has a description, in the schema's order.
pub fn parameter_notes(root: &Value) -> impl Iterator<Item = (&String, &str)> {
    parameters(root).filter_map(|(name, schema)| {
        Some((name, schema["description"].as_str().filter(|text| !text.trim().is_empty())?))
    })
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        other => other.to_string(),
    }
}

struct Writer<'a> {
    root: &'a Value,
    fuel: usize,
}

impl Writer<'_> {
    fn annotation(&mut self, schema: &Value, depth: usize) -> String {
        if self.fuel == 0 || depth > DEPTH {
            return "...".into();
        }
        self.fuel -= 1;
        let schema = resolve(self.root, schema);
        let constant = schema.get("const").map(std::slice::from_ref);
        if let Some(values @ [_, ..]) = constant.or(schema["enum"].as_array().map(Vec::as_slice)) {
            let shown: Vec<_> = values.iter().take(LITERALS).map(literal).collect();
            let more = if values.len() > LITERALS { ", ..." } else { "" };
            return format!("Literal[{}{more}]", shown.join(", "));
        }
        let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        let mut union: Vec<String> = match (&schema["type"], options) {
            (Value::Array(kinds), _) => {
                kinds.iter().take(7).map(|kind| self.named(kind, schema, depth)).collect()
            }
            (kind, Some(options)) if kind.is_null() || schema.get("properties").is_none() => {
                options.iter().take(FUEL).map(|option| self.annotation(option, depth)).collect()
            }
            (kind, _) => vec![self.named(kind, schema, depth)],
        };
        union.dedup();
        if union.is_empty() { "Any".into() } else { union.join(" | ") }
    }

    fn named(&mut self, kind: &Value, schema: &Value, depth: usize) -> String {
        let fields = schema["properties"].as_object().filter(|fields| !fields.is_empty());
        match (kind.as_str(), fields) {
            (Some("string"), _) => match schema["format"].as_str() {
                Some(format @ ("date" | "time" | "date-time")) => format!("str[{format}]"),
                _ => "str".into(),
            },
            (Some("integer"), _) => "int".into(),
            (Some("number"), _) => "float".into(),
            (Some("boolean"), _) => "bool".into(),
            (Some("null"), _) => "None".into(),
            (Some("array"), _) => format!("list[{}]", self.annotation(&schema["items"], depth + 1)),
            (Some("object") | None, Some(fields)) if depth < DEPTH => {
                let (required, mut shown) = (required(schema), Vec::new());
                for (name, field) in fields {
                    if self.fuel == 0 {
                        shown.push("...".into());
                        break;
                    }
                    let mark = if required.contains(&**name) { "" } else { "?" };
                    shown.push(format!("{name:?}{mark}: {}", self.annotation(field, depth + 1)));
                }
                format!("{{{}}}", shown.join(", "))
            }
            (Some("object"), _) | (None, Some(_)) => "dict".into(),
            _ => "Any".into(),
        }
    }
}
