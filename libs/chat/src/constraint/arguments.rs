//! The grammar of a tool's arguments, in each notation.

use serde_json::{Value, json};

use super::lark::{Lark, any_of};
use super::shape::{Member, Shape, obstacle, resolved};
use crate::Tool;
use crate::dialect::{GEMMA_QUOTE, Notation, xml};

/// Past these, the rest of a recursive schema is left to llguidance, as JSON.
const MAX_DEPTH: usize = 8;
const MAX_RULES: usize = 8192;

pub(super) fn arguments(lark: &mut Lark, tool: &Tool, notation: Notation) -> Result<String, String> {
    let root = &tool.parameters;
    let top = resolved(root, root);
    let obstacle = obstacle(top);
    let is_open = top.get("additionalProperties").is_some_and(|others| others != false);
    let mut writer = Writer { lark, tool };
    match (notation, obstacle) {
        (Notation::Xml, Some(keyword)) if tool.strict => {
            Err(format!("`{keyword}` cannot be enforced here in this model's format"))
        }
        (Notation::Xml, _) => writer.xml(),
        (Notation::Gemma, None) if !is_open => writer.gemma_object(Shape::members_of_root(root), 0),
        _ => {
            let mut schema = root.clone();
            schema["type"] = "object".into();
            // A function takes only the arguments that it names, though its schema seldom says so.
            if obstacle.is_none() && !is_open && schema.get("$ref").is_none() {
                schema["additionalProperties"] = false.into();
            }
            writer.lark.json(schema, tool.strict)
        }
    }
}

struct Writer<'a, 'm> {
    lark: &'a mut Lark<'m>,
    tool: &'a Tool,
}

impl<'a> Writer<'a, '_> {
    fn xml(&mut self) -> Result<String, String> {
        let root = &self.tool.parameters;
        let mut sequence = self.lark.literal("");
        for Member { key, schema, is_required } in Shape::members_of_root(root) {
            let end = self.lark.literal(xml::AFTER_VALUE);
            let value = match Shape::of(schema, root) {
                Shape::Text { choices: None, .. } => self.lark.text_until(xml::AFTER_VALUE, &[]),
                Shape::Text { choices: Some(mut choices), or_null } => {
                    choices.extend(or_null.then_some("null"));
                    format!("{} {end}", self.lark.any_literal(&choices))
                }
                // The template writes them as Python does.
                Shape::Boolean => format!("{} {end}", self.lark.any_literal(&["true", "false", "True", "False"])),
                _ => format!("{} {end}", self.json(schema)?),
            };
            let start = self.lark.literal(&[xml::BEFORE_KEY, key, xml::AFTER_KEY].concat());
            sequence += &format!(" ({start} {value} \"\\n\"){}", if is_required { "" } else { "?" });
        }
        Ok(sequence)
    }

    fn gemma_value(&mut self, schema: &'a Value, depth: usize) -> Result<String, String> {
        if depth > MAX_DEPTH || self.lark.rule_count() > MAX_RULES {
            return self.json(schema);
        }
        let body = match Shape::of(schema, &self.tool.parameters) {
            Shape::Text { choices, or_null } => {
                let quote = self.lark.literal(GEMMA_QUOTE);
                let rest = match choices {
                    Some(choices) => format!("{} {quote}", self.lark.any_literal(&choices)),
                    None => self.lark.text_until(GEMMA_QUOTE, &[]),
                };
                format!("{quote} {rest}{}", if or_null { " | \"null\"" } else { "" })
            }
            Shape::AnyOf(options) => {
                any_of(options.iter().map(|option| self.gemma_value(option, depth + 1)).collect::<Result<Vec<_>, _>>()?)
            }
            Shape::List(items) => {
                let item = self.gemma_value(items, depth + 1)?;
                format!("\"[\" ({item} (\",\" {item})*)? \"]\"")
            }
            Shape::Object(members) => self.gemma_object(members, depth)?,
            Shape::Boolean | Shape::Other => self.json(schema)?,
        };
        Ok(self.lark.rule(&body))
    }

    /// The keys come in alphabetical order, as Gemma's template shows them.
    fn gemma_object(&mut self, mut members: Vec<Member<'a>>, depth: usize) -> Result<String, String> {
        members.sort_by_key(|member| member.key.to_lowercase());
        // The members from here to the end: as the first to be written, and after another.
        let mut as_first = self.lark.literal("");
        let mut as_later = as_first.clone();
        for Member { key, schema, is_required } in members.into_iter().rev() {
            let member = format!("{} {}", self.lark.literal(&format!("{key}:")), self.gemma_value(schema, depth + 1)?);
            let or_without = |rest: &str| if is_required { String::new() } else { format!(" | {rest}") };
            as_first = self.lark.rule(&format!("{member} {as_later}{}", or_without(&as_first)));
            as_later = self.lark.rule(&format!("\",\" {member} {as_later}{}", or_without(&as_later)));
        }
        Ok(format!("\"{{\" {as_first} \"}}\""))
    }

    /// A part of the tool's schema, which takes the whole along if it refers to it.
    fn json(&mut self, schema: &Value) -> Result<String, String> {
        let mut part = schema.clone();
        if reroot(&mut part) {
            let mut root = self.tool.parameters.clone();
            reroot(&mut root);
            part = json!({"allOf": [part], "$defs": {"root": root}});
        }
        self.lark.json(part, self.tool.strict)
    }
}

/// Points each reference into `#/$defs/root`, and returns whether there was one.
fn reroot(schema: &mut Value) -> bool {
    match schema {
        Value::Array(items) => items.iter_mut().map(reroot).filter(|&found| found).count() > 0,
        Value::Object(members) => {
            let member = |(key, value): (&String, &mut Value)| match value {
                Value::String(target) if key == "$ref" && target.starts_with('#') => {
                    target.insert_str(1, "/$defs/root");
                    true
                }
                _ => reroot(value),
            };
            members.iter_mut().map(member).filter(|&found| found).count() > 0
        }
        _ => false,
    }
}
