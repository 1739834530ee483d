//! Checks a call's arguments against its tool's schema.

use jsonschema::json::JsonText;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

/// Validation takes about 64 bytes of memory for each JSON value, so arguments with more values
/// than this go to the tool unchecked.
const MOST_VALUES: usize = 1 << 20;

/// About how many values this JSON has.
pub fn values(json: &str) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let begins_value = |byte: &u8| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !is_quoted && matches!(byte, b',' | b'[' | b'{')
    };
    json.bytes().filter(begins_value).count()
}

/// Validates one tool's arguments. If the schema cannot be compiled, the tool can still be called,
/// but its arguments are not validated.
pub struct Checker(Option<Validator<JsonText>>);

impl Checker {
    pub fn new(schema: &Value) -> Self {
        // Use the linear-time regex engine, because a script chooses the text that is matched.
        let options = jsonschema::options_for::<JsonText>()
            .with_pattern_options(PatternOptions::regex())
            .should_validate_formats(false);
        Self(Some(schema).filter(|schema| schema.is_object()).and_then(|s| options.build(s).ok()))
    }

    /// The first few validation errors, one on each line. `None` if the arguments are valid or are
    /// not checked.
    pub fn faults(&self, arguments: &str) -> Option<String> {
        let validator = self.0.as_ref()?;
        if arguments.len() > MOST_VALUES && values(arguments) > MOST_VALUES {
            return None;
        }
        let document = JsonText::parse(arguments.as_bytes()).ok()?;
        if validator.is_valid(document.root()) {
            return None;
        }
        let describe = |fault: jsonschema::ValidationError| {
            let value = fault.instance().to_string();
            let value = if value.len() > 80 { format!("{value:.60}...") } else { value };
            let text = fault.masked_with(value).to_string();
            match fault.instance_path().as_str().strip_prefix('/') {
                Some(place) => format!("  {place:.200}: {text:.300}"),
                None => format!("  {text:.300}"),
            }
        };
        // Long arguments get only their first error, because collecting every error of a long list
        // could take a hundred times the list's size.
        let faults: Vec<_> = match arguments.len() {
            ..4096 => validator.iter_errors(document.root()).take(5).map(describe).collect(),
            _ => validator.validate(document.root()).err().into_iter().map(describe).collect(),
        };
        Some(faults.join("\n"))
    }
}
