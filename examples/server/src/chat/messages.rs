//! A conversation in OpenAI's messages, read up to the limits and no further.

use ggml_models::llm::{Message, Role, ToolCall};

use super::input::Limits;
use crate::error::{ApiError, ApiResult};
use crate::fields::name_in;
use crate::json::Json;

/// What a message or a call counts for besides its text, so that a flood of empty ones is too long too.
const ITEM_BYTES: usize = 16;
const TEXT_PARTS: [&str; 5] = ["text", "input_text", "output_text", "reasoning_text", "summary_text"];

/// Counts all text before it keeps it. `place` is always the path of what is read, for errors.
pub struct MessageReader {
    field: &'static str,
    limits: Limits,
    bytes: usize,
}

impl MessageReader {
    pub fn new(field: &'static str, limits: Limits) -> Self {
        Self { field, limits, bytes: 0 }
    }

    fn count(&mut self, bytes: usize) -> ApiResult<()> {
        self.bytes += bytes;
        self.limits.check_bytes(self.field, self.bytes)
    }

    /// Shows `read` each item of the field's list, and its place.
    pub fn each(&mut self, list: Json, mut read: impl FnMut(&mut Self, Json, &str) -> ApiResult<()>) -> ApiResult<()> {
        let field = self.field;
        if list.is_list() && list.first().is_none() {
            return Err(ApiError::invalid(field, "needs at least one message"));
        }
        let outcome = list.items(|index, item| {
            self.count(ITEM_BYTES)?;
            read(self, item, &format!("{field}[{index}]"))
        });
        outcome.ok_or_else(|| ApiError::invalid(field, "must be a list of messages"))?
    }

    /// Other keys pass, because clients send back the whole of each reply.
    pub fn message(&mut self, message: Json, place: &str) -> ApiResult<Message> {
        const KEYS: [&str; 7] =
            ["function_call", "audio", "role", "content", "tool_calls", "tool_call_id", "reasoning_content"];
        let [unsupported @ .., role, content, calls, call_id, reasoning] = message.pick(KEYS)?;
        let role = match role.short::<String>().as_deref() {
            Some("system" | "developer") => Role::System,
            Some("user") => Role::User,
            Some("assistant") => Role::Assistant,
            Some("tool") => Role::Tool,
            _ => {
                let problem = "must be system, developer, user, assistant or tool";
                return Err(ApiError::invalid(&format!("{place}.role"), problem));
            }
        };
        if let Some(index) = unsupported.iter().position(|value| !value.is_null() && value.length() != Some(0)) {
            return Err(ApiError::unsupported(&format!("{place}.{}", KEYS[index])));
        }
        let is_silent = content.is_null() && role == Role::Assistant;
        let text = if is_silent { String::new() } else { self.text(content, &format!("{place}.content"))? };
        let mut message = Message::new(role, text);
        if role == Role::Tool {
            message.call_id = Some(self.name(call_id, &format!("{place}.tool_call_id"))?);
        }
        if !calls.is_null() && calls.length() != Some(0) {
            let place = format!("{place}.tool_calls");
            let read = |index, call: Json| {
                let [id, function] = call.pick(["id", "function"])?;
                self.call(id, function, &format!("{place}[{index}]")).map(|call| message.tool_calls.push(call))
            };
            let outcome = (role == Role::Assistant).then(|| calls.items(read)).flatten();
            outcome.ok_or_else(|| ApiError::invalid(&place, "must be a list, in an assistant's message"))??;
            if reasoning.is_text() {
                message.reasoning = self.text(reasoning, &place)?;
            }
        }
        Ok(message)
    }

    /// `function` has the `name` and the `arguments`: JSON in a string, or as some clients send it, bare.
    pub fn call(&mut self, id: Json, function: Json, place: &str) -> ApiResult<ToolCall> {
        let [name, arguments] = function.pick(["name", "arguments"])?;
        if !id.is_text() || !name.is_text() {
            return Err(ApiError::invalid(place, "must be a function's call, with an id and a name"));
        }
        let arguments = match arguments {
            _ if arguments.is_null() => String::new(),
            _ if arguments.is_text() => self.text(arguments, place)?,
            _ => self.count(arguments.source().len()).map(|()| arguments.source().into())?,
        };
        Ok(ToolCall::new(self.name(id, place)?, self.name(name, place)?, arguments))
    }

    pub fn name(&mut self, name: Json, place: &str) -> ApiResult<String> {
        let name = name_in(name, place, "a string")?;
        self.count(ITEM_BYTES + name.len()).map(|()| name)
    }

    /// A string, or text parts, which are joined by newlines.
    pub fn text(&mut self, content: Json, place: &str) -> ApiResult<String> {
        let mut text = String::new();
        let mut add = |more: &str| self.count(more.len()).map(|()| text.push_str(more));
        let outcome = content.text(&mut add).or_else(|| {
            content.items(|index, part| {
                add(if index > 0 { "\n" } else { "" })?;
                let refuse = |problem: &str| Err(ApiError::invalid(&format!("{place}[{index}]"), problem));
                let [kind, text] = part.pick(["type", "text"])?;
                match kind.short::<String>() {
                    Some(other) if !TEXT_PARTS.contains(&other.as_str()) => {
                        refuse(&format!("is of type {other:.40}, and only text is supported"))
                    }
                    Some(_) if text.is_text() => text.text(&mut add).unwrap_or(Ok(())),
                    _ => refuse(r#"must be {"type": "text", "text": a string}"#),
                }
            })
        });
        outcome.ok_or_else(|| ApiError::invalid(place, "must be a string or a list of parts"))?.map(|()| text)
    }
}

/// Makes one message of two that have the same role.
pub fn extend_message(first: &mut Message, next: Message) {
    for (text, more) in [(&mut first.content, next.content), (&mut first.reasoning, next.reasoning)] {
        text.extend([if text.is_empty() || more.is_empty() { "" } else { "\n\n" }, &more]);
    }
    first.tool_calls.extend(next.tool_calls);
}

pub fn messages(list: Json, limits: Limits) -> ApiResult<Vec<Message>> {
    let mut messages = Vec::new();
    let read =
        |reader: &mut MessageReader, item: Json, place: &str| reader.message(item, place).map(|one| messages.push(one));
    MessageReader::new("messages", limits).each(list, read).map(|()| messages)
}
