//! Reads the calls that end a reply, and gives their arguments as JSON.
//!
//! The reply's grammar has fixed their shape, so this checks nothing.

use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::sync::Arc;

use serde_json::Value;

use crate::constraint::shape::Shape;
use crate::dialect::{CallSyntax, GEMMA_QUOTE, Notation, xml};
use crate::matcher::Matcher;
use crate::tool::is_name_char;
use crate::{CallDelta, Tool, ToolCall};

#[derive(Debug)]
pub(super) struct CallReader {
    syntax: &'static CallSyntax,
    tools: Arc<[Tool]>,
    before_name: Matcher,
    state: State,
    count: usize,
}

#[derive(Debug)]
enum State {
    Between,
    Name(String),
    Braces(BraceReader),
    Xml(XmlReader),
}

impl CallReader {
    pub(super) fn new(syntax: &'static CallSyntax, tools: Arc<[Tool]>) -> Self {
        let before_name = Matcher::new([if syntax.before_name.is_empty() { syntax.open } else { syntax.before_name }]);
        Self { syntax, tools, before_name, state: State::Between, count: 0 }
    }

    pub(super) fn push(&mut self, c: char, deltas: &mut Vec<CallDelta>) {
        let mut json = String::new();
        let has_ended = match &mut self.state {
            State::Between => {
                if self.before_name.push(c, &mut String::new()) {
                    self.state = State::Name(String::new());
                }
                return;
            }
            State::Name(name) if is_name_char(c) => return name.push(c),
            State::Name(name) => {
                let name = take(name);
                self.state = match self.syntax.notation {
                    Notation::Xml => State::Xml(XmlReader::new(self.tools.iter().find(|tool| tool.name == name))),
                    Notation::Json | Notation::Gemma => State::Braces(BraceReader::new()),
                };
                deltas.push(CallDelta { index: self.count, more: ToolCall::new(fresh_id(), name, "") });
                self.count += 1;
                return self.push(c, deltas);
            }
            State::Braces(reader) => reader.push(c, &mut json),
            State::Xml(reader) => reader.push(c, &mut json),
        };
        let index = self.count - 1;
        match deltas.last_mut() {
            Some(last) if last.index == index => last.more.arguments += &json,
            _ if json.is_empty() => {}
            _ => deltas.push(CallDelta { index, more: ToolCall::new("", "", json) }),
        }
        if has_ended {
            self.state = State::Between;
        }
    }
}

fn fresh_id() -> String {
    format!("call_{:016x}", RandomState::new().hash_one(()))
}

/// Copies one object of JSON, or translates one in Gemma's notation. What comes before its brace is skipped.
#[derive(Debug)]
struct BraceReader {
    /// The brackets that are open.
    open: Vec<char>,
    place: Place,
    quote: Matcher,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Outside,
    BeforeKey,
    BareKey,
    JsonString,
    Escape,
    GemmaString,
}

impl BraceReader {
    fn new() -> Self {
        Self { open: Vec::new(), place: Place::Outside, quote: Matcher::new([GEMMA_QUOTE]) }
    }

    /// Returns whether the object has ended.
    fn push(&mut self, c: char, json: &mut String) -> bool {
        match (self.place, c) {
            _ if self.open.is_empty() && c != '{' => return false,
            (Place::JsonString | Place::Escape, _) => {
                json.push(c);
                self.place = match (self.place, c) {
                    (Place::JsonString, '\\') => Place::Escape,
                    (Place::JsonString, '"') => Place::Outside,
                    _ => Place::JsonString,
                };
            }
            (Place::GemmaString, _) => {
                let mut text = String::new();
                let has_ended = self.quote.push(c, &mut text);
                let quoted = Value::from(text).to_string();
                json.push_str(&quoted[1..quoted.len() - usize::from(!has_ended)]);
                self.place = if has_ended { Place::Outside } else { Place::GemmaString };
            }
            (Place::BareKey, ':') => {
                json.push_str("\":");
                self.place = Place::Outside;
            }
            (Place::BareKey, _) => json.push(c),
            (Place::BeforeKey, _) if c.is_whitespace() => json.push(c),
            (Place::BeforeKey, _) if !matches!(c, '"' | '}') => {
                json.extend(['"', c]);
                self.place = Place::BareKey;
            }
            (Place::BeforeKey | Place::Outside, _) => self.punctuate(c, json),
        }
        self.open.is_empty()
    }

    fn punctuate(&mut self, c: char, json: &mut String) {
        let before = json.len();
        if self.quote.push(c, json) {
            json.push('"');
            self.place = Place::GemmaString;
        } else if json.len() > before {
            match c {
                '{' | '[' => self.open.push(c),
                '}' | ']' => drop(self.open.pop()),
                _ => {}
            }
            self.place = match c {
                '"' => Place::JsonString,
                '{' | ',' if self.open.last() == Some(&'{') => Place::BeforeKey,
                _ => Place::Outside,
            };
        }
    }
}

/// Translates [`Notation::Xml`], an argument at a time.
#[derive(Debug)]
struct XmlReader {
    parameters: Value,
    /// The text since the last argument.
    text: String,
    key: Option<String>,
    is_first: bool,
}

impl XmlReader {
    fn new(tool: Option<&Tool>) -> Self {
        let parameters = tool.map(|tool| tool.parameters.clone()).unwrap_or_default();
        Self { parameters, text: String::new(), key: None, is_first: true }
    }

    /// Returns whether the arguments have ended.
    fn push(&mut self, c: char, json: &mut String) -> bool {
        self.text.push(c);
        if let Some(key) = &self.key {
            if let Some(value) = self.text.strip_suffix(xml::AFTER_VALUE) {
                json.push_str(if take(&mut self.is_first) { "{" } else { ", " });
                json.push_str(&format!("{}: {}", Value::from(key.as_str()), self.value(key, value)));
                self.key = None;
                self.text.clear();
            }
        } else if self.text.ends_with(xml::END) {
            json.push_str(if self.is_first { "{}" } else { "}" });
            return true;
        } else if let Some((_, key)) =
            self.text.strip_suffix(xml::AFTER_KEY).and_then(|text| text.split_once(xml::BEFORE_KEY))
        {
            self.key = Some(key.into());
            self.text.clear();
        }
        false
    }

    fn value(&self, key: &str, text: &str) -> String {
        let root = &self.parameters;
        let members = Shape::members_of_root(root);
        match members.iter().find(|member| member.key == key).map(|member| Shape::of(member.schema, root)) {
            Some(Shape::Text { or_null, .. }) if !(or_null && text == "null") => Value::from(text).to_string(),
            Some(Shape::Boolean) => text.to_lowercase(),
            _ => text.trim().into(),
        }
    }
}
