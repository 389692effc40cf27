//! A reply as a response's output items, and the events that build them.

use std::mem::take;

use ggml_models::llm::{Event, FinishReason, Reply, ToolCall};
use serde_json::{Value, json};

use crate::chat::output::{Output, fresh_id};
use crate::clock::unix_time;
use crate::error::ApiError;
use crate::json::merged;
use crate::sse;

pub struct ResponseOutput {
    /// The response, with the items that are done.
    body: Value,
    open: Option<Item>,
    done: usize,
    /// The events that have not left yet. `None` for a response that leaves whole.
    pending: Option<String>,
    sequence_number: usize,
}

struct Item {
    id: String,
    kind: Kind,
    /// The text, or a call's arguments.
    text: String,
}

#[derive(PartialEq)]
enum Kind {
    Reasoning,
    Message,
    Call { call_id: String, name: String },
}

impl Kind {
    /// What its ids start with, and what its events call its text.
    fn names(&self) -> [&'static str; 2] {
        match self {
            Self::Reasoning => ["rs_", "reasoning_text"],
            Self::Message => ["msg_", "output_text"],
            Self::Call { .. } => ["fc_", "function_call_arguments"],
        }
    }
}

impl Item {
    fn part(&self) -> Option<Value> {
        match self.kind {
            Kind::Reasoning => Some(json!({"type": "reasoning_text", "text": self.text})),
            Kind::Message => Some(json!({"type": "output_text", "text": self.text, "annotations": [], "logprobs": []})),
            Kind::Call { .. } => None,
        }
    }

    fn json(&self, status: &str) -> Value {
        let content: Vec<_> = self.part().filter(|_| status != "in_progress").into_iter().collect();
        let own = match &self.kind {
            Kind::Reasoning => json!({"type": "reasoning", "summary": [], "content": content}),
            Kind::Message => json!({"type": "message", "role": "assistant", "content": content}),
            Kind::Call { call_id, name } => {
                json!({"type": "function_call", "call_id": call_id, "name": name, "arguments": self.text})
            }
        };
        merged(json!({"id": self.id, "status": status}), own)
    }
}

impl ResponseOutput {
    /// `settings` are what the response repeats of its request.
    pub fn new(model: &str, settings: Value, is_streamed: bool) -> Self {
        let body = json!({
            "id": fresh_id("resp_"), "object": "response", "created_at": unix_time(), "model": model,
            "status": "in_progress", "error": null, "incomplete_details": null, "output": [],
            "store": false, "metadata": {},
        });
        let pending = is_streamed.then(String::new);
        let mut output = Self { body: merged(body, settings), open: None, done: 0, pending, sequence_number: 0 };
        output.announce("created");
        output.announce("in_progress");
        output
    }

    fn emit(&mut self, kind: &str, fields: Value) {
        if let Some(pending) = &mut self.pending {
            let event = merged(json!({"type": kind, "sequence_number": self.sequence_number}), fields);
            *pending += &sse::named_event(kind, event);
            self.sequence_number += 1;
        }
    }

    fn announce(&mut self, stage: &str) {
        self.emit(&format!("response.{stage}"), json!({"response": self.body}));
    }

    /// An event about the content of `item`.
    fn emit_within(&mut self, item: &Item, kind: &str, fields: Value) {
        let mut place = json!({"item_id": item.id, "output_index": self.done});
        if !matches!(item.kind, Kind::Call { .. }) {
            place["content_index"] = 0.into();
        }
        if kind.starts_with("output_text") {
            place["logprobs"] = json!([]);
        }
        self.emit(&format!("response.{kind}"), merged(place, fields));
    }

    fn begin(&mut self, kind: Kind) {
        self.end("completed");
        let item = Item { id: fresh_id(kind.names()[0]), kind, text: String::new() };
        self.emit("response.output_item.added", json!({"output_index": self.done, "item": item.json("in_progress")}));
        if let Some(part) = item.part() {
            self.emit_within(&item, "content_part.added", json!({"part": part}));
        }
        self.open = Some(item);
    }

    fn append(&mut self, text: &str) {
        if let Some(mut item) = self.open.take_if(|_| !text.is_empty()) {
            item.text += text;
            self.emit_within(&item, &format!("{}.delta", item.kind.names()[1]), json!({"delta": text}));
            self.open = Some(item);
        }
    }

    fn end(&mut self, status: &str) {
        let Some(item) = self.open.take() else { return };
        let whole = match &item.kind {
            Kind::Call { name, .. } => json!({"name": name, "arguments": item.text}),
            _ => json!({"text": item.text}),
        };
        self.emit_within(&item, &format!("{}.done", item.kind.names()[1]), whole);
        if let Some(part) = item.part() {
            self.emit_within(&item, "content_part.done", json!({"part": part}));
        }
        self.emit("response.output_item.done", json!({"output_index": self.done, "item": item.json(status)}));
        self.body["output"].as_array_mut().into_iter().for_each(|items| items.push(item.json(status)));
        self.done += 1;
    }

    /// A call that has an id is a new one.
    fn add<'c>(&mut self, reasoning: &str, text: &str, calls: impl IntoIterator<Item = &'c ToolCall>) {
        for (kind, text) in [(Kind::Reasoning, reasoning), (Kind::Message, text)] {
            if !text.is_empty() && self.open.as_ref().is_none_or(|item| item.kind != kind) {
                self.begin(kind);
            }
            self.append(text);
        }
        for call in calls {
            if !call.id.is_empty() {
                self.begin(Kind::Call { call_id: call.id.clone(), name: call.name.clone() });
            }
            self.append(&call.arguments);
        }
    }

    fn finish(&mut self, reply: &Reply) {
        let is_cut = reply.finish_reason == FinishReason::Length;
        let status = if is_cut { "incomplete" } else { "completed" };
        if !is_cut && reply.text.is_empty() && reply.tool_calls.is_empty() {
            self.begin(Kind::Message);
        }
        self.end(status);
        let (input, output) = (reply.prompt_ids.len(), reply.ids.len());
        self.body["status"] = status.into();
        self.body["incomplete_details"] = is_cut.then(|| json!({"reason": "max_output_tokens"})).into();
        self.body["usage"] = json!({
            "input_tokens": input,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": input + output,
        });
        self.announce(status);
    }

    fn take_events(&mut self) -> String {
        self.pending.as_mut().map(take).unwrap_or_default()
    }
}

impl Output for ResponseOutput {
    fn whole(&mut self, replies: &[(usize, Reply)]) -> Value {
        for (_, reply) in replies {
            self.add(&reply.reasoning, &reply.text, &reply.tool_calls);
            self.finish(reply);
        }
        self.body.take()
    }

    fn events(&mut self, _: usize, event: &Event) -> String {
        match event {
            Event::Chunk(_, chunk) => {
                self.add(&chunk.reasoning, &chunk.text, chunk.calls.iter().map(|call| &call.more))
            }
            Event::Finished(_, reply) => self.finish(reply),
            _ => {}
        }
        self.take_events()
    }

    fn last_events(&mut self) -> String {
        String::new()
    }

    fn failure(&mut self, error: &ApiError) -> String {
        self.body["status"] = "failed".into();
        self.body["error"] = json!({"code": "server_error", "message": error.message});
        self.announce("failed");
        self.take_events()
    }
}
