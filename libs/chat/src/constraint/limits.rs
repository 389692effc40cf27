//! Refuses what llguidance would spend long on before it looks at its own limits.

use serde_json::Value;

use super::shape::is_circular;

/// The most bytes in a schema, a regular expression or a grammar, and in the schemas of all the tools together.
pub const MAX_SCHEMA_BYTES: usize = 256 << 10;
/// Of a regular expression or a grammar, whose parsers recurse.
const MAX_NESTING: usize = 256;
const MAX_COUNT: f64 = 10_000.0;
/// Compiling takes time quadratic in these two.
const MAX_PROPERTIES: usize = 1024;
const MAX_PATTERNS: usize = 64;
/// More overflows llguidance's 32-bit remainders.
const MAX_DIVISOR_DIGITS: usize = 7;

pub(super) fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_SCHEMA_BYTES {
        return Err(format!("{bytes} bytes is past the limit of {MAX_SCHEMA_BYTES}"));
    }
    Ok(())
}

pub(super) fn check_schema(part: &Value, root: &Value) -> Result<(), String> {
    match part {
        Value::Array(items) => items.iter().try_for_each(|item| check_schema(item, root)),
        _ if is_circular(part, root) => Err("a `$ref` leads only to other references".into()),
        Value::Object(members) => members
            .iter()
            .try_for_each(|(key, value)| check_keyword(key, value).and_then(|()| check_schema(value, root))),
        _ => Ok(()),
    }
}

fn check_keyword(keyword: &str, value: &Value) -> Result<(), String> {
    let at_most = |count: usize, limit: usize, what: &str| {
        if count > limit { Err(format!("`{keyword}` has {count} {what}, and the limit is {limit}")) } else { Ok(()) }
    };
    match (keyword, value, value.as_f64()) {
        ("minItems" | "maxItems" | "minProperties" | "maxProperties", _, Some(count)) if count > MAX_COUNT => {
            Err(format!("`{keyword}` is {value}, and the limit is {MAX_COUNT}"))
        }
        ("multipleOf", _, Some(divisor)) => {
            at_most(divisor.to_string().replace('.', "").trim_start_matches('0').len(), MAX_DIVISOR_DIGITS, "digits")
        }
        ("properties", Value::Object(members), _) => at_most(members.len(), MAX_PROPERTIES, "names"),
        ("required", Value::Array(names), _) => at_most(names.len(), MAX_PROPERTIES, "names"),
        ("patternProperties", Value::Object(members), _) => at_most(members.len(), MAX_PATTERNS, "patterns"),
        _ => Ok(()),
    }
}

pub(super) fn check_nesting(text: &str) -> Result<(), String> {
    let mut depth = 0usize;
    for c in text.chars() {
        depth = (depth + usize::from(matches!(c, '(' | '['))).saturating_sub(usize::from(matches!(c, ')' | ']')));
        if depth > MAX_NESTING {
            return Err(format!("its brackets nest more than {MAX_NESTING} deep"));
        }
    }
    Ok(())
}
