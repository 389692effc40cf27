//! `/v1/chat/completions` and `/v1/completions`.

mod messages;
mod model;
mod request;
mod response;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use ggml_models::llm::{Llm, Prompt, RunOptions, Tokenizer};

use self::model::{Job, Language, Written};
use self::request::{Ask, Input, Kind};
use self::response::Answer;
use crate::error::{ApiError, ApiResult, blocking};
use crate::fields::Fields;
use crate::metrics::Metrics;
use crate::name::Name;
use crate::routes::App;
use crate::sse;
use crate::worker::{Mailbox, Worker};

/// A text is refused without being tokenised if it has more bytes than this, and than so many for each token of context.
const MOST_PROMPT_BYTES: usize = 256 << 10;
const MOST_BYTES_A_TOKEN: usize = 16;
const TOO_LONG: &str = "context_length_exceeded";

/// The language model that is served.
pub struct Writer {
    pub name: Name,
    pub worker: Worker<Language>,
    tokenizer: Tokenizer,
    context: usize,
    vocabulary: usize,
}

impl Writer {
    pub fn start(name: Name, llm: Llm, options: &RunOptions, queue: usize, metrics: &Metrics) -> anyhow::Result<Self> {
        let (tokenizer, vocabulary, metrics) = (llm.tokenizer().clone(), llm.vocab_size(), metrics.of("chat"));
        let context = options.context.unwrap_or_else(|| llm.default_context());
        let worker =
            Worker::start(Language::new(llm, options.clone(), metrics)?, options.max_sequences, queue, metrics)?;
        Ok(Self { name, worker, tokenizer, context, vocabulary })
    }

    /// Checks and queues a request. Tokenising takes time, so this blocks.
    fn begin(&self, ask: &Ask) -> ApiResult<(Answer, Mailbox<Written>)> {
        let (field, count, capacity) = (ask.kind.input_field(), ask.inputs.len() * ask.choices, self.worker.capacity);
        if count > capacity {
            let problem = format!("asks for {count} choices, and the slots and the queue hold {capacity}");
            return Err(ApiError::invalid(if ask.choices > 1 { "n" } else { field }, problem));
        }
        let most_bytes = MOST_PROMPT_BYTES.max(self.context.saturating_mul(MOST_BYTES_A_TOKEN));
        if let Some(bytes) = ask.inputs.iter().map(Input::bytes).find(|&bytes| bytes > most_bytes) {
            let problem =
                format!("has {bytes} bytes, and the limit is {most_bytes} for a context of {} tokens", self.context);
            return Err(ApiError::invalid(field, problem).with_code(TOO_LONG));
        }
        let places = self.worker.reserve(count)?;
        let prompts: Vec<_> = ask.inputs.iter().map(|input| self.prompt(input, field)).collect::<ApiResult<_>>()?;
        let job = |index: usize| {
            let mut options = ask.options.clone();
            options.sampling.seed = options.sampling.seed.map(|seed| seed.wrapping_add((index % ask.choices) as u64));
            Job { prompt: prompts[index / ask.choices].clone(), options, wants_chunks: ask.stream }
        };
        let mailbox = self.worker.submit(places, (0..count).map(job).collect())?;
        Ok((Answer::new(ask, &self.name.id, &self.tokenizer, &prompts), mailbox))
    }

    fn prompt(&self, input: &Input, field: &str) -> ApiResult<Prompt> {
        let prompt = match input {
            Input::Messages(..) if !self.tokenizer.has_template() => {
                return Err(ApiError::invalid("model", "has no chat template; use /v1/completions"));
            }
            Input::Messages(messages, template) => self.tokenizer.chat_prompt(messages, template),
            Input::Text(text) => self.tokenizer.raw_prompt(text),
            Input::Ids(ids) => Ok(ids.clone().into()),
        };
        let prompt = prompt.map_err(|error| ApiError::refused(error).about(field))?;
        let (length, Self { context, vocabulary, .. }) = (prompt.ids.len(), self);
        match prompt.ids.iter().find(|&&id| id as usize >= *vocabulary) {
            _ if length == 0 => Err(ApiError::invalid(field, "has no tokens")),
            _ if length >= *context => {
                let problem = format!("has {length} tokens, and the context holds {context}, with the reply");
                Err(ApiError::invalid(field, problem).with_code(TOO_LONG))
            }
            Some(id) => Err(ApiError::invalid(field, format!("has token {id}, and the model has {vocabulary} tokens"))),
            None => Ok(prompt),
        }
    }
}

pub async fn chat(State(app): State<Arc<App>>, fields: Fields) -> ApiResult<Response> {
    answer(app, Kind::Chat, fields).await
}

pub async fn complete(State(app): State<Arc<App>>, fields: Fields) -> ApiResult<Response> {
    answer(app, Kind::Text, fields).await
}

async fn answer(app: Arc<App>, kind: Kind, mut fields: Fields) -> ApiResult<Response> {
    let (is_streamed, (answer, mailbox)) = blocking(move || {
        let writer = choose(&app, fields.text("model")?.as_deref())?;
        let ask = Ask::read(kind, fields)?;
        Ok((ask.stream, writer.begin(&ask)?))
    })
    .await?;
    if is_streamed { streamed(answer, mailbox).await } else { whole(answer, mailbox).await }
}

fn choose<'a>(app: &'a App, asked: Option<&str>) -> ApiResult<&'a Writer> {
    let unknown = |hint: &str| Err(ApiError::unknown_model(asked.unwrap_or_default(), hint));
    match &app.writer {
        Some(writer) if asked.is_none_or(|asked| writer.name.answers_to(asked)) => Ok(writer),
        Some(writer) => unknown(&format!("this server's language model is {}", writer.name.id)),
        None => unknown("this server was started without --llm"),
    }
}

async fn whole(answer: Answer, mut mailbox: Mailbox<Written>) -> ApiResult<Response> {
    let mut replies = Vec::new();
    while !mailbox.is_finished() {
        if let (index, Written::Reply(reply)) = mailbox.next().await? {
            replies.push((index, reply));
        }
    }
    replies.sort_by_key(|&(index, _)| index);
    blocking(move || Ok(Json(answer.whole(&replies)).into_response())).await
}

/// The headers wait for the first token, so that a failure until then has its status.
async fn streamed(mut answer: Answer, mut mailbox: Mailbox<Written>) -> ApiResult<Response> {
    let first = next_events(&mut answer, &mut mailbox).await?;
    let rest = stream::try_unfold((answer, mailbox), |(mut answer, mut mailbox)| async move {
        if mailbox.is_finished() {
            return Ok(None);
        }
        mailbox.gather().await;
        Ok(Some((next_events(&mut answer, &mut mailbox).await?, (answer, mailbox))))
    });
    Ok(sse::events(stream::iter([Ok(first)]).chain(rest)))
}

async fn next_events(answer: &mut Answer, mailbox: &mut Mailbox<Written>) -> ApiResult<String> {
    let (index, written) = mailbox.next().await?;
    let events = answer.events(index, &written);
    Ok(if mailbox.is_finished() { events + &answer.last_events() } else { events })
}
