//! One conversation: what each of the client's events does, and what follows from the models' progress.

use std::future::pending;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use ggml_models::llm::{Event, ReplyOptions, Role};
use serde_json::{Value, json};
use tokio::task::yield_now;

use super::Models;
use super::codec::bytes_in;
use super::conversation::Conversation;
use super::item::{Content, Item, Status};
use super::listener::{Listener, Turn, utterance_of};
use super::outbox::{Outbox, error_event};
use super::recognition::{Recognised, Recognition};
use super::response::{Outcome, Response, Step};
use super::settings::{Purpose, Settings};
use super::spoken::Moment;
use crate::chat::{Limits, fresh_id};
use crate::error::{ApiError, ApiResult, blocking, shortened};
use crate::fields::name_in;
use crate::json::{Json, merged};
use crate::queue::Mailbox;

pub enum Progress {
    Recognised(Recognised),
    Responded(Step),
}

pub struct Session<'m> {
    id: String,
    models: &'m Models,
    settings: Settings,
    listener: Listener,
    recognition: Recognition,
    conversation: Conversation,
    response: Option<Response>,
    /// Whether the server owes a response that no client has asked for: to a turn, or for one that was cut off.
    is_answer_due: bool,
    /// Whether a turn has begun, and the cache is yet to be filled for it.
    is_prefill_due: bool,
    prefill: Option<Mailbox<Event>>,
    opened: Instant,
    /// When the client will have played all that it was sent.
    played: Moment,
}

impl<'m> Session<'m> {
    pub fn open(models: &'m Models, only_transcribes: bool, outbox: &mut Outbox) -> ApiResult<Self> {
        let settings = Settings::new(models, only_transcribes);
        let session = Self {
            id: fresh_id("sess_"),
            models,
            listener: Listener::new(settings.audio.input.format)?,
            settings,
            recognition: Recognition::default(),
            conversation: Conversation::new(),
            response: None,
            is_answer_due: false,
            is_prefill_due: false,
            prefill: None,
            opened: Instant::now(),
            played: Moment::default(),
        };
        session.announce("session.created", outbox);
        Ok(session)
    }

    /// Whether too much audio waits to be transcribed.
    pub fn is_behind(&self) -> bool {
        self.recognition.is_behind()
    }

    /// An event that is refused changes nothing, and the session goes on.
    pub async fn receive(&mut self, message: &[u8], outbox: &mut Outbox) {
        let mut event_id = None;
        let outcome = async {
            let event = Json::parse(message)?;
            let [kind, id] = event.pick(["type", "event_id"])?;
            event_id = name_in(id, "event_id", "a string").ok();
            self.obey(&name_in(kind, "type", "the name of an event")?, event, outbox).await
        };
        if let Err(error) = outcome.await {
            outbox.push(error_event(&error, event_id));
        }
        self.settle(outbox).await;
    }

    /// Waits for a model. Nothing is lost if the future is dropped.
    pub async fn progress(&mut self, may_respond: bool) -> Progress {
        let responded = async {
            match self.response.as_mut().filter(|_| may_respond) {
                Some(response) => response.next().await,
                None => pending().await,
            }
        };
        tokio::select! {
            recognised = self.recognition.next() => Progress::Recognised(recognised),
            step = responded => Progress::Responded(step),
        }
    }

    pub async fn advance(&mut self, progress: Progress, outbox: &mut Outbox) {
        let now = self.now();
        match (progress, &mut self.response) {
            (Progress::Recognised(recognised), _) => self.recognition.deliver(recognised, &mut self.listener),
            (Progress::Responded(Step::Ended(outcome)), _) => self.end_response(outcome, outbox),
            (Progress::Responded(Step::Wrote(event)), Some(response)) => {
                response.wrote(event, &mut self.conversation, outbox);
            }
            (Progress::Responded(Step::Said(delta)), Some(response)) => {
                self.played = self.played.then(now, delta.length);
                response.said(delta, self.played, outbox);
            }
            (Progress::Responded(_), None) => {}
        }
        self.settle(outbox).await;
    }

    async fn obey(&mut self, kind: &str, event: Json<'_>, outbox: &mut Outbox) -> ApiResult<()> {
        let member = |name| event.pick([name]).map(|[value]| value);
        let id = |name| name_in(member(name)?, name, "an id");
        let optional_id = |name| (!member(name)?.is_null()).then(|| id(name)).transpose();
        match kind {
            "session.update" => self.update(member("session")?, outbox)?,
            "input_audio_buffer.append" => self.append(member("audio")?, outbox).await?,
            "input_audio_buffer.commit" => self.commit(false, outbox)?,
            "input_audio_buffer.clear" => {
                self.listener.commit(false);
                outbox.emit("input_audio_buffer.cleared", json!({}));
            }
            "conversation.item.create" => {
                self.create(member("item")?, optional_id("previous_item_id")?, outbox).await?
            }
            "conversation.item.retrieve" => {
                let item = self.conversation.get(&id("item_id")?)?.json();
                outbox.emit("conversation.item.retrieved", json!({"item": item}));
            }
            "conversation.item.delete" => self.conversation.delete(&id("item_id")?, outbox)?,
            "conversation.item.truncate" => self.truncate(&id("item_id")?, member("audio_end_ms")?, outbox)?,
            "response.create" => self.respond(member("response")?, outbox)?,
            "response.cancel" => {
                let asked = optional_id("response_id")?;
                if self.response.as_ref().is_none_or(|response| asked.is_some_and(|asked| asked != response.id)) {
                    return Err(untimely("there is no such response in progress", "response_cancel_not_active"));
                }
                self.end_response(Outcome::Cancelled("client_cancelled"), outbox);
            }
            _ => return Err(ApiError::invalid("type", format!("{:?} is no event that is served", shortened(kind)))),
        }
        Ok(())
    }

    fn update(&mut self, changes: Json, outbox: &mut Outbox) -> ApiResult<()> {
        let settings = self.settings.updated(changes, "session", &[], self.models)?;
        self.listener.set_codec(settings.audio.input.format)?;
        self.settings = settings;
        self.announce("session.updated", outbox);
        Ok(())
    }

    async fn append(&mut self, audio: Json<'_>, outbox: &mut Outbox) -> ApiResult<()> {
        self.models.stt()?;
        let turns = self.settings.audio.input.turn_detection.clone();
        for block in self.listener.blocks(&bytes_in(audio, "audio")?, turns.is_some())? {
            if let Some((item_id, start)) = self.listener.hear(&block, turns.as_ref()) {
                let fields = json!({"item_id": item_id, "audio_start_ms": start.as_millis()});
                outbox.emit("input_audio_buffer.speech_started", fields);
                if turns.as_ref().is_some_and(|turns| turns.interrupt_response) {
                    self.interrupt(outbox);
                }
                self.is_prefill_due = self.settings.r#type == Purpose::Realtime;
            }
            self.end_turn_if_over(outbox);
            // One event can hold minutes, and other connections share this thread.
            yield_now().await;
        }
        Ok(())
    }

    fn interrupt(&mut self, outbox: &mut Outbox) {
        let was_responding = self.response.as_ref().is_some_and(Response::is_kept);
        if was_responding {
            self.end_response(Outcome::Cancelled("turn_detected"), outbox);
        }
        self.played = self.now();
        let was_cut_off = self.conversation.interrupt(self.played, outbox) || was_responding;
        // What interrupted may be a cough, and the answer must then go on.
        self.is_answer_due |= was_cut_off && self.answers_unasked();
    }

    fn end_turn_if_over(&mut self, outbox: &mut Outbox) {
        if self.settings.audio.input.turn_detection.as_ref().is_some_and(|turns| self.listener.is_turn_over(turns)) {
            let _ = self.commit(true, outbox);
        }
    }

    fn commit(&mut self, is_detected: bool, outbox: &mut Outbox) -> ApiResult<()> {
        let empty = || untimely("the audio buffer is empty", "input_audio_buffer_commit_empty");
        let was_speaking = self.listener.is_in_turn();
        let turn = self.listener.commit(is_detected).ok_or_else(empty)?;
        let id = turn.item_id.clone();
        if was_speaking {
            let fields = json!({"item_id": id, "audio_end_ms": self.listener.position().as_millis()});
            outbox.emit("input_audio_buffer.speech_stopped", fields);
        }
        let fields = json!({"item_id": id, "previous_item_id": self.conversation.last_id()});
        outbox.emit("input_audio_buffer.committed", fields);
        self.conversation.push(Item { id, status: Status::Completed, content: Content::Heard(None) }, outbox);
        self.recognition.push(turn);
        Ok(())
    }

    async fn create(&mut self, item: Json<'_>, after: Option<String>, outbox: &mut Outbox) -> ApiResult<()> {
        let limits = self.models.llm.as_ref().map_or(Limits { context: 0, choices: 1 }, |llm| llm.limits());
        let (item, audio) = Item::read(item, "item", limits)?;
        let Some(audio) = audio else { return self.conversation.create(item, after.as_deref(), outbox) };
        self.models.stt()?;
        let (item_id, codec) = (item.id.clone(), self.settings.audio.input.format);
        let utterance = blocking(move || utterance_of(codec, &audio)).await?;
        self.conversation.create(item, after.as_deref(), outbox)?;
        self.recognition.push(Turn { item_id, utterance, is_detected: false, transcript: None });
        Ok(())
    }

    /// A client that has stopped playing a message wants no more of it.
    fn truncate(&mut self, id: &str, heard: Json, outbox: &mut Outbox) -> ApiResult<()> {
        let heard = heard.short::<f64>().and_then(|heard| Duration::try_from_secs_f64(heard / 1000.0).ok());
        let heard = heard.ok_or_else(|| ApiError::invalid("audio_end_ms", "must be a number that is not negative"))?;
        let is_spoken = matches!(self.conversation.get(id)?.content, Content::Spoken(_));
        if is_spoken && self.response.as_ref().is_some_and(|response| response.message_id.as_deref() == Some(id)) {
            self.end_response(Outcome::Cancelled("client_cancelled"), outbox);
        }
        self.conversation.truncate(id, heard, outbox)?;
        self.played = self.now();
        Ok(())
    }

    fn respond(&mut self, asked: Json, outbox: &mut Outbox) -> ApiResult<()> {
        if self.response.is_some() {
            let problem = "a response is in progress: wait for `response.done`, or cancel it";
            return Err(untimely(problem, "conversation_already_has_active_response"));
        }
        self.response = Some(Response::create(asked, &self.settings, self.models, &mut self.conversation, outbox)?);
        Ok(())
    }

    fn end_response(&mut self, outcome: Outcome, outbox: &mut Outbox) {
        if let Some(response) = self.response.take() {
            response.end(outcome, &mut self.conversation, outbox);
        }
    }

    /// Starts whatever has become possible.
    async fn settle(&mut self, outbox: &mut Outbox) {
        self.end_turn_if_over(outbox);
        while let Some((turn, transcript)) = self.recognition.pop() {
            self.transcribed(&turn, transcript, outbox);
        }
        self.recognition.start(&self.listener, &self.settings, self.models);
        if !self.recognition.is_idle() {
            return;
        }
        if self.is_answer_due && self.response.is_none() && !self.listener.is_in_turn() {
            self.is_answer_due = false;
            if let Err(error) = self.respond(Json::NULL, outbox) {
                outbox.push(error_event(&error, None));
            }
        }
        if let Some(response) = self.response.as_mut().filter(|response| response.is_waiting()) {
            // It answers all that has been said so far.
            self.is_answer_due &= !response.is_kept();
            if let Err(error) = response.begin(self.models, &mut self.conversation, outbox).await {
                self.end_response(Outcome::Failed(error), outbox);
            }
        } else if self.response.is_none() && std::mem::take(&mut self.is_prefill_due) && self.listener.is_in_turn() {
            // If this fails, so will the response, which says why.
            self.prefill = self.prefill(outbox).await.ok();
        }
    }

    fn transcribed(&mut self, turn: &Turn, transcript: ApiResult<String>, outbox: &mut Outbox) {
        let mut emit = |stage: &str, fields: Value| {
            let place = json!({"item_id": turn.item_id, "content_index": 0});
            outbox.emit(&format!("conversation.item.input_audio_transcription.{stage}"), merged(place, fields));
        };
        let transcript = match transcript {
            Ok(transcript) => transcript,
            Err(error) => return emit("failed", error.body()),
        };
        if self.settings.audio.input.transcription.is_some() {
            let usage = json!({"type": "duration", "seconds": turn.utterance.length().as_secs_f64()});
            emit("delta", json!({"delta": transcript}));
            emit("completed", json!({"transcript": transcript, "usage": usage}));
        }
        let needs_answer = turn.is_detected && !transcript.is_empty() && self.answers_unasked();
        if let Ok(item) = self.conversation.get(&turn.item_id) {
            self.is_answer_due |= needs_answer;
            item.content = Content::Heard(Some(transcript));
        }
    }

    /// While the user speaks, has the language model read all that comes before their words.
    async fn prefill(&mut self, outbox: &mut Outbox) -> ApiResult<Mailbox<Event>> {
        let (llm, upcoming) = (self.models.llm()?, Item::new(Status::Completed, Content::Text(Role::User, "…".into())));
        let prompt = self.conversation.prompt(Some(&upcoming), &self.settings, llm, outbox).await?;
        llm.reply(prompt, ReplyOptions::default().max_tokens(Some(1)))
    }

    fn answers_unasked(&self) -> bool {
        let Settings { r#type, audio, .. } = &self.settings;
        let is_asked = audio.input.turn_detection.as_ref().is_some_and(|turns| turns.create_response);
        is_asked && *r#type == Purpose::Realtime
    }

    fn now(&self) -> Moment {
        Moment { clock: self.opened.elapsed(), input: self.listener.position() }
    }

    fn announce(&self, kind: &str, outbox: &mut Outbox) {
        let model = self.models.names().next().map(|name| &name.id);
        let session = json!({"id": self.id, "object": "realtime.session", "model": model});
        outbox.emit(kind, json!({"session": merged(session, json!(self.settings))}));
    }
}

/// For an event that would be right at another time.
fn untimely(problem: &str, code: &'static str) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, problem).with_code(code)
}
