//! One item of a conversation: as a client makes it, as it is shown, and as the language model reads it.

use ggml_models::llm::{Message, Role, ToolCall};
use serde_json::{Value, json};

use super::codec::bytes_in;
use super::spoken::Spoken;
use crate::chat::{Limits, MessageReader, fresh_id};
use crate::error::{ApiError, ApiResult};
use crate::fields::name_in;
use crate::json::{Json, merged};

/// What an item counts for besides its text.
const ITEM_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
}

#[derive(Clone)]
pub struct Item {
    pub id: String,
    pub status: Status,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Text(Role, String),
    /// The user's audio, of which only the transcript is kept, once there is one.
    Heard(Option<String>),
    Spoken(Spoken),
    Call(ToolCall),
    Result {
        call_id: String,
        output: String,
    },
}

impl Item {
    pub fn new(status: Status, content: Content) -> Self {
        Self { id: fresh_id("item_"), status, content }
    }

    /// Also gives its audio, if it has some and no transcript.
    pub fn read(item: Json, place: &'static str, limits: Limits) -> ApiResult<(Self, Option<Vec<u8>>)> {
        let [kind, id, call_id, output, role, parts] =
            item.pick(["type", "id", "call_id", "output", "role", "content"])?;
        let (mut reader, mut audio) = (MessageReader::new(place, limits), None);
        let only_part = parts.first().filter(|_| parts.length() == Some(1)).unwrap_or(Json::NULL);
        let [part_kind, bytes, transcript] = only_part.pick(["type", "audio", "transcript"])?;
        let content = match kind.short::<String>().as_deref() {
            Some("message") if part_kind.is("input_audio") && role.is("user") => {
                let transcript = transcript.is_text().then(|| reader.text(transcript, place)).transpose()?;
                audio = transcript.is_none().then(|| bytes_in(bytes, "audio")).transpose()?;
                Content::Heard(transcript)
            }
            Some("message") if part_kind.is("output_audio") && role.is("assistant") => {
                Content::Text(Role::Assistant, reader.text(transcript, &format!("{place}.content[0].transcript"))?)
            }
            Some("message") if !role.is("tool") => {
                reader.message(item, place).map(|message| Content::Text(message.role, message.content))?
            }
            Some("function_call") => Content::Call(reader.call(call_id, item, place)?),
            Some("function_call_output") => Content::Result {
                call_id: reader.name(call_id, &format!("{place}.call_id"))?,
                output: reader.text(output, &format!("{place}.output"))?,
            },
            _ => return Err(ApiError::invalid(place, "must be a message, a function_call or a function_call_output")),
        };
        let id = if id.is_null() { fresh_id("item_") } else { name_in(id, &format!("{place}.id"), "a string")? };
        Ok((Self { id, status: Status::Completed, content }, audio))
    }

    pub fn json(&self) -> Value {
        let message = |role, part: Value| {
            let parts = if self.status == Status::InProgress { vec![] } else { vec![part] };
            json!({"type": "message", "role": role, "content": parts})
        };
        let own = match &self.content {
            Content::Text(Role::Assistant, text) => message("assistant", json!({"type": "output_text", "text": text})),
            Content::Text(role, text) => {
                let role = if *role == Role::System { "system" } else { "user" };
                message(role, json!({"type": "input_text", "text": text}))
            }
            Content::Heard(transcript) => message("user", json!({"type": "input_audio", "transcript": transcript})),
            Content::Spoken(spoken) => {
                message("assistant", json!({"type": "output_audio", "transcript": spoken.heard_text()}))
            }
            Content::Call(ToolCall { id, name, arguments, .. }) => {
                let arguments = if self.status == Status::InProgress { "" } else { arguments };
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
            }
            Content::Result { call_id, output } => {
                json!({"type": "function_call_output", "call_id": call_id, "output": output})
            }
        };
        let status = match self.status {
            Status::InProgress => "in_progress",
            Status::Completed => "completed",
            Status::Incomplete => "incomplete",
        };
        merged(json!({"id": self.id, "object": "realtime.item", "status": status}), own)
    }

    /// `None` if nothing was said, and for a call that was cut short.
    pub fn message(&self) -> Option<Message> {
        let (role, text) = match &self.content {
            Content::Text(role, text) => (*role, &**text),
            Content::Heard(transcript) => (Role::User, transcript.as_deref()?),
            Content::Spoken(spoken) => (Role::Assistant, spoken.heard_text()),
            Content::Call(call) => {
                let mut message = Message::assistant("");
                message.tool_calls.push(call.clone());
                return (self.status == Status::Completed).then_some(message);
            }
            Content::Result { call_id, output } => return Some(Message::tool_result(call_id, output)),
        };
        (!text.trim().is_empty()).then(|| Message::new(role, text))
    }

    pub fn is_from(&self, wanted: Role) -> bool {
        match self.content {
            Content::Text(role, _) => role == wanted,
            Content::Heard(_) => wanted == Role::User,
            Content::Spoken(_) | Content::Call(_) => wanted == Role::Assistant,
            Content::Result { .. } => wanted == Role::Tool,
        }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        let own = match &self.content {
            Content::Text(_, text) | Content::Heard(Some(text)) => text.len(),
            Content::Heard(None) => 0,
            Content::Spoken(spoken) => spoken.text.len() + size_of_val(&spoken.cues[..]),
            Content::Call(call) => call.id.len() + call.name.len() + call.arguments.len(),
            Content::Result { call_id, output } => call_id.len() + output.len(),
        };
        ITEM_BYTES + self.id.len() + own
    }
}
