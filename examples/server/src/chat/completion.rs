//! Chat and raw completions in OpenAI's shapes, whole or as events.

use std::sync::Arc;

use ggml_models::llm::{Event, Logprobs, Prompt, Reply, Tokenizer, ToolCall};
use serde_json::{Map, Value, json};

use super::output::{Output, fresh_id};
use super::request::{ChatRequest, Kind};
use crate::clock::unix_time;
use crate::error::ApiError;
use crate::sse::event;

/// What OpenAI reports for a token that cannot occur, since JSON has no infinity.
const LEAST_LOGPROB: f32 = -9999.0;

/// One request's response so far.
pub struct Completion {
    kind: Kind,
    id: String,
    created: u64,
    model: String,
    tokenizer: Tokenizer,
    has_logprobs: bool,
    streams_usage: bool,
    choices: Vec<Choice>,
    prompt_tokens: usize,
    cached_tokens: usize,
    completion_tokens: usize,
    reasoning_tokens: usize,
    choices_a_prompt: usize,
}

struct Choice {
    /// What its text starts with, until the choice has begun: the prompt if it is echoed.
    opening: Option<String>,
    /// Characters in the prompt and the tokens so far.
    offset: usize,
}

impl Completion {
    pub fn new(request: &ChatRequest, model: &str, tokenizer: &Tokenizer, prompts: &[Arc<Prompt>]) -> Self {
        let choice = |index: usize| {
            let prompt = &prompts[index / request.choices];
            let text = if prompt.text.is_empty() { tokenizer.decode(&prompt.ids) } else { prompt.text.clone() };
            Choice { offset: text.chars().count(), opening: Some(if request.echo { text } else { String::new() }) }
        };
        Self {
            kind: request.kind,
            id: fresh_id(if request.kind == Kind::Chat { "chatcmpl-" } else { "cmpl-" }),
            created: unix_time(),
            model: model.into(),
            tokenizer: tokenizer.clone(),
            has_logprobs: request.options.sampling.logprobs.is_some(),
            streams_usage: request.streams_usage,
            choices: (0..prompts.len() * request.choices).map(choice).collect(),
            prompt_tokens: prompts.iter().map(|prompt| prompt.ids.len()).sum(),
            cached_tokens: 0,
            completion_tokens: 0,
            reasoning_tokens: 0,
            choices_a_prompt: request.choices,
        }
    }

    fn chunk(&self, choices: Vec<Value>, usage: Value) -> String {
        let mut body = self.envelope("chat.completion.chunk", choices);
        if self.streams_usage {
            body["usage"] = usage;
        }
        event(body)
    }

    fn envelope(&self, chat_object: &str, choices: Vec<Value>) -> Value {
        let object = if self.kind == Kind::Chat { chat_object } else { "text_completion" };
        let mut body = json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        body["choices"] = choices.into();
        body
    }

    fn finish(&mut self, index: usize, reply: &Reply) -> Value {
        // A prompt counts once, whatever its choices.
        self.cached_tokens += if index.is_multiple_of(self.choices_a_prompt) { reply.cached_tokens } else { 0 };
        self.reasoning_tokens += reply.reasoning_tokens;
        self.completion_tokens += reply.ids.len();
        reply.finish_reason.as_str().into()
    }

    fn usage(&self) -> Value {
        let (prompt, completion) = (self.prompt_tokens, self.completion_tokens);
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
        })
    }

    /// The next part of a choice. A chat has its text under `key`.
    fn choice(
        &mut self,
        index: usize,
        key: &str,
        [text, reasoning]: [&str; 2],
        ids: &[u32],
        logprobs: &[Logprobs],
    ) -> Value {
        let mut choice = json!({"index": index, "logprobs": null, "finish_reason": null});
        let opening = self.choices[index].opening.take();
        if self.has_logprobs {
            choice["logprobs"] = match self.kind {
                Kind::Chat | Kind::Response => self.chat_logprobs(ids, logprobs),
                Kind::Text => self.text_logprobs(index, ids, logprobs),
            };
        }
        if self.kind == Kind::Text {
            choice["text"] = (opening.unwrap_or_default() + text).into();
            return choice;
        }
        choice[key] = if opening.is_some() { json!({"role": "assistant", "content": ""}) } else { json!({}) };
        for (name, part) in [("content", text), ("reasoning_content", reasoning)] {
            if !part.is_empty() {
                choice[key][name] = part.into();
            }
        }
        choice
    }

    fn chat_logprobs(&self, ids: &[u32], logprobs: &[Logprobs]) -> Value {
        let entry = |id: u32, logprob: f32| json!({"token": self.token(id), "logprob": logprob.max(LEAST_LOGPROB), "bytes": self.tokenizer.token_bytes(id)});
        let content = ids.iter().zip(logprobs).map(|(&id, logprobs)| {
            let mut chosen = entry(id, logprobs.chosen);
            chosen["top_logprobs"] = logprobs.top.iter().map(|&(id, logprob)| entry(id, logprob)).collect();
            chosen
        });
        json!({"content": content.collect::<Value>(), "refusal": null})
    }

    fn text_logprobs(&mut self, index: usize, ids: &[u32], logprobs: &[Logprobs]) -> Value {
        let offset = &mut self.choices[index].offset;
        let advance = |&id: &u32| {
            let characters = self.tokenizer.token_bytes(id).iter().filter(|&byte| byte & 0xC0 != 0x80).count();
            std::mem::replace(offset, *offset + characters)
        };
        let offsets: Vec<_> = ids.iter().map(advance).collect();
        let top = ids.iter().zip(logprobs).map(|(&id, logprobs)| {
            let all = logprobs.top.iter().copied().chain([(id, logprobs.chosen)]);
            all.map(|(id, logprob)| (self.token(id), logprob.max(LEAST_LOGPROB).into())).collect::<Map<_, _>>()
        });
        json!({
            "tokens": ids.iter().map(|&id| self.token(id)).collect::<Value>(),
            "token_logprobs": logprobs.iter().map(|logprobs| logprobs.chosen.max(LEAST_LOGPROB)).collect::<Value>(),
            "top_logprobs": top.collect::<Value>(),
            "text_offset": offsets,
        })
    }

    /// A token that is part of a character is spelt out, as OpenAI does, so that no two look alike.
    fn token(&self, id: u32) -> String {
        let bytes = self.tokenizer.token_bytes(id);
        str::from_utf8(bytes).map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), String::from)
    }
}

/// Only a call's first piece has its id and name.
fn call_json(call: &ToolCall) -> Value {
    if call.id.is_empty() {
        return json!({"function": {"arguments": call.arguments}});
    }
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
}

impl Output for Completion {
    fn whole(&mut self, replies: &[(usize, Reply)]) -> Value {
        let mut choices = Vec::new();
        for (index, reply) in replies {
            let mut choice =
                self.choice(*index, "message", [&reply.text, &reply.reasoning], &reply.ids, &reply.logprobs);
            choice["finish_reason"] = self.finish(*index, reply);
            if let Some(message) = choice.get_mut("message") {
                message["refusal"] = Value::Null;
                if !reply.tool_calls.is_empty() {
                    message["content"] = (!reply.text.is_empty()).then_some(reply.text.as_str()).into();
                    message["tool_calls"] = reply.tool_calls.iter().map(call_json).collect();
                }
            }
            choices.push(choice);
        }
        let mut body = self.envelope("chat.completion", choices);
        body["usage"] = self.usage();
        body
    }

    /// Each piece of a call has an event to itself, after the role's, as some clients read no more.
    fn events(&mut self, index: usize, event: &Event) -> String {
        let mut choices = Vec::new();
        match event {
            Event::Chunk(_, chunk) => {
                let opens = !chunk.calls.is_empty() && self.choices[index].opening.is_some();
                if opens || !chunk.text.is_empty() || !chunk.reasoning.is_empty() || chunk.logprobs.is_some() {
                    let texts = [chunk.text.as_str(), &chunk.reasoning];
                    choices.push(self.choice(index, "delta", texts, chunk.id.as_slice(), chunk.logprobs.as_slice()));
                }
                for piece in &chunk.calls {
                    let mut call = call_json(&piece.more);
                    call["index"] = piece.index.into();
                    let mut choice = self.choice(index, "delta", ["", ""], &[], &[]);
                    choice["delta"]["tool_calls"] = json!([call]);
                    choices.push(choice);
                }
            }
            Event::Finished(_, reply) => {
                let mut choice = self.choice(index, "delta", ["", ""], &[], &[]);
                choice["finish_reason"] = self.finish(index, reply);
                choices.push(choice);
            }
            _ => {}
        }
        choices.into_iter().map(|choice| self.chunk(vec![choice], Value::Null)).collect()
    }

    fn last_events(&mut self) -> String {
        let usage = if self.streams_usage { self.chunk(Vec::new(), self.usage()) } else { String::new() };
        usage + &event("[DONE]")
    }

    fn failure(&mut self, error: &ApiError) -> String {
        event(error.body())
    }
}
