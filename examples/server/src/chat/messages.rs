//! OpenAI's messages, as ours.

use ggml_models::llm::{Message, Role};
use serde_json::Value;

use crate::error::{ApiError, ApiResult};

pub fn read(messages: &[Value]) -> ApiResult<Vec<Message>> {
    if messages.is_empty() {
        return Err(ApiError::invalid("messages", "needs at least one message"));
    }
    messages.iter().enumerate().map(|(index, message)| read_one(message, &format!("messages[{index}]"))).collect()
}

/// Other keys pass, because clients send back the whole of each reply.
fn read_one(message: &Value, place: &str) -> ApiResult<Message> {
    let role = match message["role"].as_str() {
        Some("system" | "developer") => Role::System,
        Some("user") => Role::User,
        Some("assistant") => Role::Assistant,
        _ => return Err(ApiError::invalid(&format!("{place}.role"), "must be system, developer, user or assistant")),
    };
    let is_set = |value: &Value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty());
    if let Some(key) = ["tool_calls", "function_call", "audio"].into_iter().find(|&key| is_set(&message[key])) {
        return Err(ApiError::unsupported(&format!("{place}.{key}")));
    }
    let content = match &message["content"] {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            let texts = parts.iter().enumerate().map(|(index, part)| text_of(part, place, index));
            texts.collect::<ApiResult<Vec<_>>>()?.join("\n")
        }
        Value::Null if role == Role::Assistant => String::new(),
        _ => return Err(ApiError::invalid(&format!("{place}.content"), "must be a string or a list of parts")),
    };
    Ok(Message::new(role, content))
}

fn text_of<'p>(part: &'p Value, place: &str, index: usize) -> ApiResult<&'p str> {
    let refuse = |problem: &str| Err(ApiError::invalid(&format!("{place}.content[{index}]"), problem));
    match (part["type"].as_str(), part["text"].as_str()) {
        (Some("text"), Some(text)) => Ok(text),
        (Some("text") | None, _) => refuse(r#"must be {"type": "text", "text": a string}"#),
        (Some(other), _) => refuse(&format!("is of type {other:.40}, and only text is supported")),
    }
}
