//! One response, from its prompt to `response.done`. Its message comes first, and then its calls.

use std::future::pending;

use ggml_models::llm::{Event, FinishReason, Reply, Role, ToolCall};
use serde_json::{Value, json};

use super::Models;
use super::conversation::{Conversation, prompt_of};
use super::item::{Content, Item, Status};
use super::outbox::Outbox;
use super::settings::Settings;
use super::speaker::{Delta, Speaker};
use super::spoken::Moment;
use crate::chat::fresh_id;
use crate::error::{ApiError, ApiResult};
use crate::json::{Json, merged};
use crate::queue::Mailbox;

const MAX_METADATA_BYTES: usize = 16 << 10;

pub enum Step {
    Wrote(Event),
    Said(Delta),
    Ended(Outcome),
}

pub enum Outcome {
    Finished,
    /// With the protocol's reason.
    Cancelled(&'static str),
    Failed(ApiError),
}

enum Stage {
    /// Some turn has no transcript yet.
    Waiting,
    Writing(Mailbox<Event>),
    Written(Reply),
}

pub struct Response {
    pub id: String,
    /// That of the conversation, if its output joins that.
    conversation_id: Option<String>,
    /// The item after which its next one goes.
    previous_id: Option<String>,
    /// What it answers, if not the conversation.
    input: Option<Vec<Item>>,
    metadata: Value,
    settings: Settings,
    stage: Stage,
    speaker: Option<Speaker>,
    /// Its message, once that has begun.
    pub message_id: Option<String>,
    /// The message's text, if it is not spoken.
    text: String,
    output: Vec<Value>,
}

impl Response {
    /// `asked` is the `response` of the client's event, or null.
    pub fn create(
        asked: Json,
        settings: &Settings,
        models: &Models,
        conversation: &mut Conversation,
        outbox: &mut Outbox,
    ) -> ApiResult<Self> {
        const OWN: [&str; 3] = ["conversation", "input", "metadata"];
        let [destination, input, metadata] = asked.pick(OWN)?;
        let settings =
            if asked.is_null() { settings.clone() } else { settings.updated(asked, "response", &OWN, models)? };
        models.llm()?;
        if !destination.is_one_of(&[Value::Null, "auto".into(), "none".into()]) {
            return Err(ApiError::invalid("response.conversation", "must be auto or none"));
        }
        let too_large = || ApiError::invalid("response.metadata", format!("has more than {MAX_METADATA_BYTES} bytes"));
        let metadata = Some(metadata.source()).filter(|text| text.len() <= MAX_METADATA_BYTES).ok_or_else(too_large)?;
        let response = Self {
            id: fresh_id("resp_"),
            conversation_id: (!destination.is("none")).then(|| conversation.id.clone()),
            previous_id: None,
            input: (!input.is_null()).then(|| read_input(input, models, conversation)).transpose()?,
            metadata: serde_json::from_str(metadata).unwrap_or_default(),
            speaker: settings.speaks().then(|| Speaker::new(models.tts()?, &settings)).transpose()?,
            settings,
            stage: Stage::Waiting,
            message_id: None,
            text: String::new(),
            output: Vec::new(),
        };
        outbox.emit("response.created", json!({"response": response.json("in_progress", Value::Null)}));
        Ok(response)
    }

    pub fn is_kept(&self) -> bool {
        self.conversation_id.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting)
    }

    /// Gives the language model its prompt.
    pub async fn begin(
        &mut self,
        models: &Models,
        conversation: &mut Conversation,
        outbox: &mut Outbox,
    ) -> ApiResult<()> {
        let llm = models.llm()?;
        let prompt = match self.input.take() {
            Some(items) => prompt_of(items.iter(), &self.settings, llm).await?,
            None => conversation.prompt(None, &self.settings, llm, outbox).await?,
        };
        self.stage = Stage::Writing(llm.reply(prompt, self.settings.reply_options(llm)?)?);
        self.previous_id = conversation.last_id().map(String::from);
        Ok(())
    }

    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Step {
        let is_written = matches!(self.stage, Stage::Written(_));
        let written = async {
            let Stage::Writing(mailbox) = &mut self.stage else { return pending().await };
            mailbox.next().await.map(|(_, event)| Step::Wrote(event))
        };
        let said = async {
            match &mut self.speaker {
                Some(speaker) => speaker.next(is_written).await,
                None if is_written => Ok(None),
                None => pending().await,
            }
        };
        let step = tokio::select! {
            biased;
            delta = said => delta.map(|delta| delta.map_or(Step::Ended(Outcome::Finished), Step::Said)),
            step = written => step,
        };
        step.unwrap_or_else(|error| Step::Ended(Outcome::Failed(error)))
    }

    pub fn wrote(&mut self, event: Event, conversation: &mut Conversation, outbox: &mut Outbox) {
        match event {
            Event::Finished(_, reply) => self.stage = Stage::Written(reply),
            // Models often leave a blank line before a call.
            Event::Chunk(_, chunk) if self.message_id.is_none() && chunk.text.trim().is_empty() => {}
            Event::Chunk(_, chunk) if !chunk.text.is_empty() => {
                if self.message_id.is_none() {
                    self.begin_message(conversation, outbox);
                }
                if let Some(speaker) = &mut self.speaker {
                    return speaker.write(&chunk.text);
                }
                self.text += &chunk.text;
                self.emit_in_message("output_text.delta", json!({"delta": chunk.text}), outbox);
            }
            _ => {}
        }
    }

    /// `played` is when the client will have played this audio.
    pub fn said(&mut self, Delta { text, audio, .. }: Delta, played: Moment, outbox: &mut Outbox) {
        self.speaker.iter_mut().for_each(|speaker| speaker.spoken.ends = played);
        for (kind, delta) in [("output_audio_transcript.delta", text), ("output_audio.delta", audio)] {
            if !delta.is_empty() {
                self.emit_in_message(kind, json!({"delta": delta}), outbox);
            }
        }
    }

    /// Its jobs leave their queues.
    pub fn end(mut self, outcome: Outcome, conversation: &mut Conversation, outbox: &mut Outbox) {
        let reply = if let Stage::Written(reply) = &self.stage { Some(reply) } else { None };
        let (status, details) = match &outcome {
            Outcome::Cancelled(reason) => ("cancelled", json!({"type": "cancelled", "reason": reason})),
            Outcome::Failed(error) => ("failed", merged(json!({"type": "failed"}), error.body())),
            Outcome::Finished if reply.is_some_and(|reply| reply.finish_reason == FinishReason::Length) => {
                ("incomplete", json!({"type": "incomplete", "reason": "max_output_tokens"}))
            }
            Outcome::Finished => ("completed", Value::Null),
        };
        let calls = reply.filter(|_| matches!(outcome, Outcome::Finished)).map(|reply| reply.tool_calls.clone());
        let of_items = if details.is_null() { Status::Completed } else { Status::Incomplete };
        self.end_message(of_items, conversation, outbox);
        calls.into_iter().flatten().for_each(|call| self.add_call(call, of_items, conversation, outbox));
        outbox.emit("response.done", json!({"response": self.json(status, details)}));
    }

    fn begin_message(&mut self, conversation: &mut Conversation, outbox: &mut Outbox) {
        let (content, part) = self.message();
        let item = Item::new(Status::InProgress, content);
        self.begin_item(&item, conversation, outbox);
        self.message_id = Some(item.id);
        self.emit_in_message("content_part.added", json!({"part": part}), outbox);
    }

    fn end_message(&mut self, status: Status, conversation: &mut Conversation, outbox: &mut Outbox) {
        let (Some(id), (content, part)) = (self.message_id.clone(), self.message()) else { return };
        if self.speaker.is_some() {
            self.emit_in_message("output_audio.done", json!({}), outbox);
            self.emit_in_message("output_audio_transcript.done", json!({"transcript": part["transcript"]}), outbox);
        } else {
            self.emit_in_message("output_text.done", json!({"text": self.text}), outbox);
        }
        self.emit_in_message("content_part.done", json!({"part": part}), outbox);
        self.end_item(Item { id, status, content }, conversation, outbox);
    }

    /// The message so far, as an item has it and as the events of its part do.
    fn message(&self) -> (Content, Value) {
        match self.speaker.as_ref().map(|speaker| &speaker.spoken) {
            Some(spoken) => (Content::Spoken(spoken.clone()), json!({"type": "audio", "transcript": spoken.text})),
            None => (Content::Text(Role::Assistant, self.text.clone()), json!({"type": "text", "text": self.text})),
        }
    }

    fn add_call(&mut self, call: ToolCall, status: Status, conversation: &mut Conversation, outbox: &mut Outbox) {
        let item = Item::new(Status::InProgress, Content::Call(call.clone()));
        self.begin_item(&item, conversation, outbox);
        let place = json!({"item_id": item.id, "call_id": call.id});
        self.emit("function_call_arguments.delta", merged(place.clone(), json!({"delta": call.arguments})), outbox);
        let whole = json!({"name": call.name, "arguments": call.arguments});
        self.emit("function_call_arguments.done", merged(place, whole), outbox);
        self.end_item(Item { status, ..item }, conversation, outbox);
    }

    fn begin_item(&mut self, item: &Item, conversation: &mut Conversation, outbox: &mut Outbox) {
        self.emit("output_item.added", json!({"item": item.json()}), outbox);
        if self.is_kept() {
            conversation.add_output(item.clone(), self.previous_id.replace(item.id.clone()).as_deref(), outbox);
        }
    }

    fn end_item(&mut self, item: Item, conversation: &mut Conversation, outbox: &mut Outbox) {
        let shown = item.json();
        conversation.finish(item, outbox);
        self.emit("output_item.done", json!({"item": shown}), outbox);
        self.output.push(shown);
    }

    fn emit_in_message(&self, kind: &str, fields: Value, outbox: &mut Outbox) {
        self.emit(kind, merged(json!({"item_id": self.message_id, "content_index": 0}), fields), outbox);
    }

    fn emit(&self, kind: &str, fields: Value, outbox: &mut Outbox) {
        let place = json!({"response_id": self.id, "output_index": self.output.len()});
        outbox.emit(&format!("response.{kind}"), merged(place, fields));
    }

    fn json(&self, status: &str, details: Value) -> Value {
        let Settings { output_modalities, max_output_tokens, audio, .. } = &self.settings;
        let usage = if let Stage::Written(reply) = &self.stage { usage(reply) } else { Value::Null };
        json!({
            "id": self.id, "object": "realtime.response", "status": status, "status_details": details,
            "output": self.output, "output_modalities": output_modalities, "max_output_tokens": max_output_tokens,
            "metadata": self.metadata, "usage": usage, "conversation_id": self.conversation_id,
            "audio": {"output": {"format": audio.output.format, "voice": audio.output.voice_name()}},
        })
    }
}

/// Speech has no tokens of its own here.
fn usage(reply: &Reply) -> Value {
    let (input, output) = (reply.prompt_ids.len(), reply.ids.len());
    json!({
        "input_tokens": input,
        "output_tokens": output,
        "total_tokens": input + output,
        "input_token_details": {"text_tokens": input, "audio_tokens": 0, "cached_tokens": reply.cached_tokens},
        "output_token_details": {"text_tokens": output, "audio_tokens": 0},
    })
}

fn read_input(list: Json, models: &Models, conversation: &mut Conversation) -> ApiResult<Vec<Item>> {
    const FIELD: &str = "response.input";
    let (limits, mut items, mut bytes) = (models.llm()?.limits(), Vec::new(), 0);
    let outcome = list.items(|_, item| {
        let item = match item.pick(["type", "id"])? {
            [kind, id] if kind.is("item_reference") => {
                conversation.get(&id.short::<String>().unwrap_or_default())?.clone()
            }
            _ => Item::read(item, FIELD, limits)?.0,
        };
        if let Content::Heard(None) = item.content {
            return Err(ApiError::invalid(FIELD, "may have audio only as a reference to an item that is transcribed"));
        }
        bytes += item.bytes();
        limits.check_bytes(FIELD, bytes).map(|()| items.push(item))
    });
    outcome.ok_or_else(|| ApiError::invalid(FIELD, "must be a list of items"))?.map(|()| items)
}
