//! Tools, and a model's calls to them.

use ggml_common::{Error, Result};
use serde_json::{Map, Value, json};

const MAX_NAME_BYTES: usize = 128;

/// A function that a model may call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tool {
    /// Up to 128 ASCII letters, digits and `_-.:/`.
    pub name: String,
    /// Tells the model when to call it.
    pub description: String,
    /// The JSON Schema of its arguments, which are an object.
    pub parameters: Value,
    /// Whether a keyword of the schema that cannot be enforced is an error. By default it is only shown to the model.
    pub strict: bool,
}

impl Tool {
    /// A tool that is not strict.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters, strict: false }
    }

    /// Reads a list of tools in either of OpenAI's shapes: `{"type": "function", "function": {"name": …}}`, or with
    /// `name`, `description`, `parameters` and `strict` at the top.
    pub fn parse_list(json: &str) -> Result<Vec<Self>> {
        let list: Vec<Value> = serde_json::from_str(json)
            .map_err(|error| Error::Request(format!("the tools must be a list in JSON: {error}")))?;
        let read =
            |(index, tool)| Self::read(tool).map_err(|problem| Error::Request(format!("tool {index} {problem}")));
        list.iter().enumerate().map(read).collect()
    }

    fn read(tool: &Value) -> Result<Self, String> {
        if let Some(kind) = tool.get("type").filter(|kind| *kind != "function") {
            return Err(format!("is of type {:.40}, and only functions are supported", kind.to_string()));
        }
        let function = tool.get("function").unwrap_or(tool);
        let given = |key: &str| function.get(key).filter(|value| !value.is_null());
        let name = given("name").and_then(Value::as_str).ok_or("needs a `name`")?;
        let description = given("description").map_or(Some(""), Value::as_str);
        let strict = given("strict").map_or(Some(false), Value::as_bool);
        Ok(Self {
            name: name.into(),
            description: description.ok_or("has a `description` that is not a string")?.into(),
            parameters: given("parameters").cloned().unwrap_or_else(|| json!({"type": "object", "properties": {}})),
            strict: strict.ok_or("has a `strict` that is not true or false")?,
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { name, parameters, .. } = self;
        if !is_name(name) {
            let rule = format!("1 to {MAX_NAME_BYTES} ASCII letters, digits and `_-.:/`");
            return Err(Error::Request(format!("a tool's name must be {rule}, not `{name:.140}`")));
        }
        if !parameters.is_object() || parameters.get("type").is_some_and(|kind| kind != "object") {
            return Err(Error::Request(format!(
                "the `parameters` of the tool `{name}` must be the schema of an object"
            )));
        }
        Ok(())
    }
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.:/".contains(c)
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(is_name_char)
}

/// Whether a reply calls tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It answers, and is not shown the tools.
    None,
    /// It calls at least one.
    Required,
    /// It calls this one, once.
    Named(String),
}

/// `auto`, `none`, `required`, or else a tool's name.
impl From<&str> for ToolChoice {
    fn from(text: &str) -> Self {
        match text {
            "auto" => Self::Auto,
            "none" => Self::None,
            "required" => Self::Required,
            name => Self::Named(name.into()),
        }
    }
}

/// A model's call to a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// What the result's message refers to it by.
    pub id: String,
    /// The tool.
    pub name: String,
    /// An object in JSON. It is incomplete if the reply was cut short.
    pub arguments: String,
}

impl ToolCall {
    /// A call for a conversation's history.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into() }
    }

    /// Templates take the arguments as an object. Some clients send none as empty text.
    pub(crate) fn parsed_arguments(&self) -> Result<Value> {
        let text = if self.arguments.trim().is_empty() { "{}" } else { &self.arguments };
        serde_json::from_str::<Map<String, Value>>(text).map(Value::Object).map_err(|error| {
            Error::Request(format!("the arguments of a call to `{:.140}` are not a JSON object: {error}", self.name))
        })
    }
}

/// More of one of a reply's calls. Its first piece has the id and the name, which are empty in the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallDelta {
    /// Which of the reply's calls, from 0.
    pub index: usize,
    /// What to append to it.
    pub more: ToolCall,
}

impl CallDelta {
    /// Adds this to the calls that the earlier pieces made.
    pub fn append_to(&self, calls: &mut Vec<ToolCall>) {
        match calls.get_mut(self.index) {
            Some(call) => call.arguments += &self.more.arguments,
            None => calls.push(self.more.clone()),
        }
    }
}
