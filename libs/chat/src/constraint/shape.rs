//! The parts of JSON Schema that can be written in a notation other than JSON. Any other value is written as JSON, so
//! that llguidance can enforce all of its schema.

use std::collections::HashSet;

use serde_json::{Map, Value};

/// The keywords that restrict a value. Any other is an annotation.
const ASSERTIONS: &str = "$ref $dynamicRef $recursiveRef allOf anyOf oneOf not if then else type enum const \
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern format \
    items prefixItems additionalItems unevaluatedItems contains minContains maxContains minItems maxItems uniqueItems \
    properties required additionalProperties patternProperties unevaluatedProperties propertyNames \
    minProperties maxProperties dependencies dependentRequired dependentSchemas";
const OBJECT_KEYWORDS: [&str; 4] = ["type", "properties", "required", "additionalProperties"];
/// References may go round in a circle.
const MAX_REFERENCES: usize = 32;

pub(crate) enum Shape<'s> {
    /// A string: any, or one of `choices`.
    Text {
        choices: Option<Vec<&'s str>>,
        or_null: bool,
    },
    Boolean,
    AnyOf(&'s [Value]),
    List(&'s Value),
    Object(Vec<Member<'s>>),
    Other,
}

pub(crate) struct Member<'s> {
    pub key: &'s str,
    pub schema: &'s Value,
    pub is_required: bool,
}

impl<'s> Shape<'s> {
    pub(crate) fn of(schema: &'s Value, root: &'s Value) -> Self {
        let schema = resolved(schema, root);
        let only = |allowed: &[&str]| schema.is_object() && unexpected(schema, allowed).is_none();
        if let Some(options) = schema["anyOf"].as_array().filter(|options| only(&["anyOf"]) && !options.is_empty()) {
            let is_null = |option: &Value| option["type"] == "null" && unexpected(option, &["type"]).is_none();
            return match &options[..] {
                [text, null] | [null, text] if is_null(null) => Self::text(resolved(text, root), true),
                _ => None,
            }
            .unwrap_or(Self::AnyOf(options));
        }
        match schema["type"].as_str() {
            Some("boolean") if only(&["type"]) => Self::Boolean,
            Some("array") if only(&["type", "items"]) && schema["items"].is_object() => Self::List(&schema["items"]),
            Some("object") if schema["properties"].is_object() && obstacle(schema).is_none() => {
                Self::Object(members(schema))
            }
            _ => Self::text(schema, false).unwrap_or(Self::Other),
        }
    }

    fn text(schema: &'s Value, or_null: bool) -> Option<Self> {
        let (is_text, admits_null) = match &schema["type"] {
            Value::Array(kinds) => (kinds.len() == 2 && kinds.contains(&"string".into()), true),
            kind => (kind == "string" || (kind.is_null() && schema["enum"].is_array()), false),
        };
        let has_other_type = admits_null && !schema["type"].as_array()?.contains(&"null".into());
        if !is_text || has_other_type || unexpected(schema, &["type", "enum"]).is_some() {
            return None;
        }
        let Some(choices) = schema["enum"].as_array() else {
            return Some(Self::Text { choices: None, or_null: or_null || admits_null });
        };
        // A line break or a `<` could be read as the end of the string.
        let plain = |choice: &'s Value| choice.as_str().filter(|text| !text.is_empty() && !text.contains(['\n', '<']));
        let choices = choices.iter().map(plain).collect::<Option<Vec<_>>>().filter(|choices| !choices.is_empty())?;
        Some(Self::Text { choices: Some(choices), or_null })
    }

    /// The arguments that a tool's schema names.
    pub(crate) fn members_of_root(root: &'s Value) -> Vec<Member<'s>> {
        members(resolved(root, root))
    }
}

/// The keyword, if any, because of which an object with just its [`members`] may not be valid.
pub(crate) fn obstacle(schema: &Value) -> Option<&str> {
    let lacks_one = members(schema).iter().filter(|member| member.is_required).count() < required(schema).len();
    unexpected(schema, &OBJECT_KEYWORDS).or(lacks_one.then_some("required"))
}

/// Follows references that are all there is to a schema.
pub(crate) fn resolved<'s>(schema: &'s Value, root: &'s Value) -> &'s Value {
    references(schema, root).last().unwrap_or(schema)
}

/// Whether that never comes to an end.
pub(crate) fn is_circular(schema: &Value, root: &Value) -> bool {
    references(schema, root).count() == MAX_REFERENCES
}

fn references<'s>(schema: &'s Value, root: &'s Value) -> impl Iterator<Item = &'s Value> {
    let follow = move |schema: &&'s Value| {
        let pointer = schema["$ref"].as_str()?.strip_prefix('#')?;
        root.pointer(pointer).filter(|_| unexpected(schema, &["$ref"]).is_none())
    };
    std::iter::successors(Some(schema), follow).take(MAX_REFERENCES)
}

/// The properties whose keys can be written bare.
fn members(schema: &Value) -> Vec<Member<'_>> {
    let is_bare = |key: &str| !key.is_empty() && !key.contains(|c: char| c.is_control() || "\"\\<>{}:".contains(c));
    let required = required(schema);
    let properties = schema["properties"].as_object().into_iter().flatten();
    let bare = properties.filter(|(key, schema)| is_bare(key) && key.trim() == *key && **schema != false);
    bare.map(|(key, schema)| Member { key, schema, is_required: required.contains(key.as_str()) }).collect()
}

fn required(schema: &Value) -> HashSet<&str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn unexpected<'s>(schema: &'s Value, allowed: &[&str]) -> Option<&'s str> {
    let mut keys = schema.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    keys.find(|key| !allowed.contains(key) && ASSERTIONS.split(' ').any(|keyword| keyword == *key))
}
