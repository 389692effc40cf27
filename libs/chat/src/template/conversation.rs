//! Messages and tools, in the form that a model's template takes them.

use std::collections::HashMap;

use ggml_common::Result;
use serde_json::{Value, json};

use crate::dialect::{Dialect, HERMES};
use crate::{Message, Role, Tool, ToolCall};

/// The template's `messages` and `tools`.
pub(crate) fn variables(messages: &[Message], tools: &[Tool], dialect: &Dialect) -> Result<[Value; 2]> {
    let uses_tools = !tools.is_empty() || messages.iter().any(|message| !message.tool_calls.is_empty());
    let (shown, described) = if dialect.shows_tools { (tools, &[][..]) } else { (&[][..], tools) };
    let rewritten = if uses_tools && !dialect.shows_calls {
        Some(spelled_out(messages, described)?)
    } else {
        dialect.calls.separator.is_none().then(|| one_call_a_turn(messages))
    };
    let mut calls = HashMap::new();
    let mut count = 0;
    let mut list = Vec::new();
    for message in rewritten.as_deref().unwrap_or(messages) {
        let mut entry = json!({"role": message.role.as_str(), "content": message.content});
        let mut own_calls = Vec::new();
        for call in &message.tool_calls {
            count += 1;
            let id = if dialect.calls.has_short_ids { format!("{count:09}") } else { call.id.clone() };
            let function = json!({"name": call.name, "arguments": call.parsed_arguments()?});
            own_calls.push(json!({"id": id, "type": "function", "function": function}));
            calls.insert(&call.id, (id, &call.name));
        }
        if !own_calls.is_empty() {
            entry["tool_calls"] = own_calls.into();
            // gpt-oss's template refuses a call that has both text and reasoning.
            match (message.reasoning.is_empty(), dialect.is_harmony) {
                (false, false) => entry["reasoning_content"] = message.reasoning.as_str().into(),
                (false, true) if message.content.is_empty() => entry["thinking"] = message.reasoning.as_str().into(),
                _ => {}
            }
        }
        if let Some((id, name)) = message.call_id.as_ref().and_then(|id| calls.get(id)) {
            entry["tool_call_id"] = id.as_str().into();
            entry["name"] = name.as_str().into();
        }
        list.push(entry);
    }
    let declared = |tool| json!({"type": "function", "function": declaration(tool)});
    Ok([list.into(), if shown.is_empty() { Value::Null } else { shown.iter().map(declared).collect() }])
}

fn declaration(tool: &Tool) -> Value {
    json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
}

/// Makes a turn with several calls into several turns, each followed by its result.
fn one_call_a_turn(messages: &[Message]) -> Vec<Message> {
    let mut split = Vec::new();
    for group in messages.chunk_by(|_, next| next.role == Role::Tool) {
        let (turn, results) = (&group[0], &group[1..]);
        if turn.tool_calls.len() < 2 {
            split.extend_from_slice(group);
            continue;
        }
        let mut results: Vec<_> = results.iter().collect();
        for (index, call) in turn.tool_calls.iter().enumerate() {
            let mut single = Message { tool_calls: vec![call.clone()], ..Message::assistant("") };
            if index == 0 {
                single.content.clone_from(&turn.content);
                single.reasoning.clone_from(&turn.reasoning);
            }
            split.push(single);
            split.extend(results.extract_if(.., |result| result.call_id.as_ref() == Some(&call.id)).cloned());
        }
        split.extend(results.into_iter().cloned());
    }
    split
}

/// For a template that lacks them: `tools` go in the system message, calls in the assistant's text, and results in the user's.
fn spelled_out(messages: &[Message], tools: &[Tool]) -> Result<Vec<Message>> {
    let mut plain: Vec<Message> = Vec::new();
    let mut follows_result = false;
    for message in messages {
        let is_result = message.role == Role::Tool;
        let (role, mut text) = if is_result {
            (Role::User, format!("<tool_response>\n{}\n</tool_response>", message.content))
        } else {
            (message.role, message.content.clone())
        };
        for call in &message.tool_calls {
            append(&mut text, "\n", &spelled_call(call)?);
        }
        match plain.last_mut() {
            // Many templates insist that roles alternate.
            Some(last) if follows_result && role == Role::User => append(&mut last.content, "\n", &text),
            _ => plain.push(Message::new(role, text)),
        }
        follows_result = is_result;
    }
    if !tools.is_empty() {
        if plain[0].role != Role::System {
            plain.insert(0, Message::system(""));
        }
        append(&mut plain[0].content, "\n\n", &instructions(tools));
    }
    Ok(plain)
}

fn append(text: &mut String, separator: &str, more: &str) {
    text.extend([if text.is_empty() { "" } else { separator }, more]);
}

fn call_text(name: &str, arguments: &str) -> String {
    [HERMES.open, HERMES.before_name, name, HERMES.after_name[0], arguments, HERMES.close].concat()
}

fn spelled_call(call: &ToolCall) -> Result<String> {
    Ok(call_text(&call.name, &call.parsed_arguments()?.to_string()))
}

fn instructions(tools: &[Tool]) -> String {
    let list: Vec<_> = tools.iter().map(|tool| declaration(tool).to_string()).collect();
    format!(
        "You can call these tools:\n<tools>\n{}\n</tools>\n\nTo call one, write:\n{}\n\
        Its result comes back in <tool_response> tags. If you need no tool, just answer.",
        list.join("\n"),
        call_text("the tool's name", "{\"parameter\": \"value\"}"),
    )
}
