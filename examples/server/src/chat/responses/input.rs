//! A response's input items, as the messages of a chat.

use ggml_models::llm::{Message, Role};

use crate::chat::input::Limits;
use crate::chat::messages::{MessageReader, extend_message};
use crate::error::{ApiError, ApiResult};
use crate::json::Json;

pub fn messages(instructions: Option<Json>, input: Json, limits: Limits) -> ApiResult<Vec<Message>> {
    let mut reader = MessageReader::new("input", limits);
    let mut messages = Vec::new();
    if let Some(instructions) = instructions {
        if !instructions.is_text() {
            return Err(ApiError::invalid("instructions", "must be a string"));
        }
        messages.push(Message::system(reader.text(instructions, "instructions")?));
    }
    if input.is_text() {
        messages.push(Message::user(reader.text(input, "input")?));
    } else {
        reader.each(input, |reader, item, place| read_item(reader, item, place).map(|one| join(&mut messages, one)))?;
    }
    // What is left of a reply that ended in its reasoning.
    messages.retain(|turn| turn.reasoning.is_empty() || !turn.content.is_empty() || !turn.tool_calls.is_empty());
    Ok(messages)
}

fn read_item(reader: &mut MessageReader, item: Json, place: &str) -> ApiResult<Option<Message>> {
    let [kind, call_id, output, content] = item.pick(["type", "call_id", "output", "content"])?;
    let mut turn = Message::assistant("");
    match kind.short::<String>().as_deref() {
        None | Some("message") => turn = reader.message(item, place)?,
        Some("function_call") => turn.tool_calls.push(reader.call(call_id, item, place)?),
        Some("function_call_output") => {
            let id = reader.name(call_id, &format!("{place}.call_id"))?;
            turn = Message::tool_result(id, reader.text(output, &format!("{place}.output"))?);
        }
        Some("reasoning") if content.first().is_none() => return Ok(None),
        Some("reasoning") => turn.reasoning = reader.text(content, &format!("{place}.content"))?,
        Some("item_reference") => {
            let problem = "refers to a stored item, and this server keeps none: have the client set `store` to false";
            return Err(ApiError::invalid(place, problem));
        }
        Some(other) => return Err(ApiError::invalid(place, format!("is of type {other:.40}, which is not supported"))),
    }
    Ok(Some(turn))
}

/// One turn of the assistant's is several items, and templates take only one system message.
fn join(messages: &mut Vec<Message>, next: Option<Message>) {
    match (messages.last_mut(), next) {
        (Some(last), Some(next)) if last.role == next.role && matches!(next.role, Role::Assistant | Role::System) => {
            extend_message(last, next);
        }
        (_, next) => messages.extend(next),
    }
}
