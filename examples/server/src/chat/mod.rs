//! `/v1/chat/completions` and `/v1/completions`.

mod input;
mod prompt;
mod request;
mod response;

use std::mem::take;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::stream::{self, StreamExt};
use ggml_models::llm::{Event, Llm, Prompt, RunOptions, SamplingOptions, Unset};
use prometheus::IntCounter;

use self::input::Limits;
use self::prompt::PromptEncoder;
use self::request::{ChatRequest, Kind, MAX_CHOICES};
use self::response::Completion;
use crate::body::Body;
use crate::error::{ApiError, ApiResult, blocking};
use crate::fields::Fields;
use crate::metrics::Metrics;
use crate::name::Name;
use crate::queue::{Job, Mailbox, Queue};
use crate::sse;

/// The language model that is served.
pub struct ChatService {
    pub name: Name,
    pub queue: Queue<Event>,
    /// The fields of a request that have a default in the model's files.
    pub model_defaults: Vec<&'static str>,
    encoder: PromptEncoder,
    prompt_tokens: IntCounter,
}

impl ChatService {
    pub fn start(name: Name, llm: Llm, options: &RunOptions, queue: usize, metrics: &Metrics) -> anyhow::Result<Self> {
        let slots = options.max_sequences;
        let context = options.context.unwrap_or_else(|| llm.default_context());
        let limits = Limits { context, choices: slots.saturating_add(queue).max(MAX_CHOICES as usize) };
        let encoder = PromptEncoder { tokenizer: llm.tokenizer().clone(), limits, vocabulary: llm.vocab_size() };
        let model_defaults = model_defaults(llm.sampling().clone());

        let metrics = metrics.of("chat");
        let prompt_tokens = metrics.counter("prompt_tokens_total", "Tokens in the prompts of jobs")?;
        let generated = metrics.counter("generated_tokens_total", "Tokens generated")?;
        let cache_in_use = metrics.gauge("cache_tokens_in_use", "The part of the KV cache that running jobs hold")?;
        let is_token = |event: &&Event| matches!(event, Event::Chunk(_, chunk) if chunk.id.is_some());
        let queue = Queue::<Event>::start(
            (llm, options.clone()),
            |(llm, options)| Ok(Box::new(llm.engine(options)?)),
            move |engine, events| {
                generated.inc_by(events.iter().filter(is_token).count() as u64);
                cache_in_use.set(engine.cache_tokens_in_use() as i64);
            },
            (slots, queue),
            metrics,
        )?;
        Ok(Self { name, queue, model_defaults, encoder, prompt_tokens })
    }

    /// Checks and queues a request. Tokenising takes time, so this blocks.
    fn begin(&self, mut request: ChatRequest) -> ApiResult<(Completion, Mailbox<Event>)> {
        let permit = self.queue.reserve()?;
        let prompt = |input| self.encoder.encode(input, request.kind.input_field()).map(Arc::new);
        let prompts: Vec<_> = take(&mut request.inputs).into_iter().map(prompt).collect::<ApiResult<_>>()?;
        let options = Arc::new(request.options.clone());
        let job = |index: usize| {
            let prompt = prompts[index / request.choices].clone();
            let choice = (index % request.choices) as u64;
            let size = prompt.ids.len().saturating_add(options.max_tokens.unwrap_or(usize::MAX));
            let (options, prompt_tokens) = (options.clone(), self.prompt_tokens.clone());
            let request = move || {
                let mut options = (*options).clone();
                options.sampling.seed = options.sampling.seed.map(|seed| seed.wrapping_add(choice));
                prompt_tokens.inc_by(prompt.ids.len() as u64);
                (Prompt::clone(&prompt), options)
            };
            Job::<Event> { request: Box::new(request), size: size.min(self.encoder.limits.context) }
        };
        let mailbox =
            self.queue.submit(permit, (0..prompts.len() * request.choices).map(job).collect(), request.stream)?;
        Ok((Completion::new(&request, &self.name.id, &self.encoder.tokenizer, &prompts), mailbox))
    }
}

fn model_defaults(mut model: SamplingOptions) -> Vec<&'static str> {
    let top_k = model.top_k.if_set().map(|_| "top_k");
    let [temperature, top_p, min_p, penalty, ..] = model.numbers().map(|(name, value)| value.if_set().map(|_| name));
    [temperature, top_k, top_p, min_p, penalty].into_iter().flatten().collect()
}

pub fn routes(service: Option<Arc<ChatService>>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(|State(service), body| complete(service, Kind::Chat, body)))
        .route("/v1/completions", post(|State(service), body| complete(service, Kind::Text, body)))
        .with_state(service)
}

async fn complete(service: Option<Arc<ChatService>>, kind: Kind, body: Body) -> ApiResult<Response> {
    let (is_streamed, (completion, mailbox)) = blocking(move || {
        let mut fields = Fields::of(&body)?;
        let service = choose(service.as_deref(), fields.name("model")?.as_deref())?;
        let request = ChatRequest::read(kind, fields, service.encoder.limits)?;
        Ok((request.stream, service.begin(request)?))
    })
    .await?;
    if is_streamed { streamed(completion, mailbox).await } else { whole(completion, mailbox).await }
}

fn choose<'a>(service: Option<&'a ChatService>, asked: Option<&str>) -> ApiResult<&'a ChatService> {
    let unknown = |hint: &str| Err(ApiError::unknown_model(asked.unwrap_or_default(), hint));
    match service {
        Some(service) if asked.is_none_or(|asked| service.name.answers_to(asked)) => Ok(service),
        Some(service) => unknown(&format!("this server's language model is {}", service.name.id)),
        None => unknown("this server was started without --llm"),
    }
}

async fn whole(completion: Completion, mut mailbox: Mailbox<Event>) -> ApiResult<Response> {
    let mut replies = Vec::new();
    while !mailbox.is_finished() {
        if let (index, Event::Finished(_, reply)) = mailbox.next().await? {
            replies.push((index, reply));
        }
    }
    replies.sort_by_key(|&(index, _)| index);
    blocking(move || Ok(Json(completion.whole(&replies)).into_response())).await
}

/// The headers wait for the first token, so that a failure until then has its status.
async fn streamed(mut completion: Completion, mut mailbox: Mailbox<Event>) -> ApiResult<Response> {
    let first = next_events(&mut completion, &mut mailbox).await?;
    let rest = stream::try_unfold((completion, mailbox), |(mut completion, mut mailbox)| async move {
        if mailbox.is_finished() {
            return Ok(None);
        }
        mailbox.gather().await;
        Ok(Some((next_events(&mut completion, &mut mailbox).await?, (completion, mailbox))))
    });
    Ok(sse::events(stream::iter([Ok(first)]).chain(rest)))
}

async fn next_events(completion: &mut Completion, mailbox: &mut Mailbox<Event>) -> ApiResult<String> {
    let (index, event) = mailbox.next().await?;
    let events = completion.events(index, &event);
    Ok(if mailbox.is_finished() { events + &completion.last_events() } else { events })
}
