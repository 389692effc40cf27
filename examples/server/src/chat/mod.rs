//! `/v1/chat/completions`, `/v1/completions` and `/v1/responses`.

mod completion;
mod demands;
mod input;
mod messages;
mod output;
mod prompt;
mod request;
mod responses;

use std::mem::take;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::stream::{self, StreamExt};
use ggml_models::llm::{
    Event, Llm, Message, Prompt, ReplyOptions, RunOptions, SamplingOptions, TemplateOptions, Unset,
};
use prometheus::IntCounter;

use self::completion::Completion;
pub use self::demands::offer_tools;
pub use self::input::Limits;
pub use self::messages::{MessageReader, extend_message};
use self::output::Output;
pub use self::output::fresh_id;
use self::prompt::PromptEncoder;
use self::request::{ChatRequest, Kind, MAX_CHOICES};
use self::responses::ResponseOutput;
use crate::body::Body;
use crate::error::{ApiResult, blocking};
use crate::fields::{Fields, ignored_header};
use crate::metrics::Metrics;
use crate::name::{Name, choose};
use crate::queue::{Job, Mailbox, Queue};
use crate::sse;

/// The language model that is served.
pub struct ChatService {
    pub name: Name,
    pub queue: Queue<Event>,
    /// The fields of a request that have a default in the model's files.
    pub model_defaults: Vec<&'static str>,
    sampling: SamplingOptions,
    encoder: PromptEncoder,
    prompt_tokens: IntCounter,
}

impl ChatService {
    pub fn start(name: Name, llm: Llm, options: &RunOptions, queue: usize, metrics: &Metrics) -> anyhow::Result<Self> {
        let slots = options.max_sequences;
        let context = options.context.unwrap_or_else(|| llm.default_context());
        let limits = Limits { context, choices: slots.saturating_add(queue).max(MAX_CHOICES as usize) };
        let encoder = PromptEncoder { tokenizer: llm.tokenizer().clone(), limits, vocabulary: llm.vocab_size() };
        let sampling = llm.sampling().clone();
        let model_defaults = model_defaults(sampling.clone());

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
        Ok(Self { name, queue, model_defaults, sampling, encoder, prompt_tokens })
    }

    pub fn limits(&self) -> Limits {
        self.encoder.limits
    }

    /// Tokenising takes time, so this blocks.
    pub fn prompt(&self, messages: &[Message], template: &TemplateOptions) -> ApiResult<Prompt> {
        self.encoder.chat(messages, template, Kind::Response)
    }

    /// Queues one reply, which streams.
    pub fn reply(&self, prompt: Prompt, options: ReplyOptions) -> ApiResult<Mailbox<Event>> {
        self.queue.submit(self.queue.reserve()?, vec![self.job(prompt.into(), options.into(), 0)], true)
    }

    fn job(&self, prompt: Arc<Prompt>, options: Arc<ReplyOptions>, choice: u64) -> Job<Event> {
        let size = prompt.ids.len().saturating_add(options.max_tokens.unwrap_or(usize::MAX));
        let prompt_tokens = self.prompt_tokens.clone();
        let request = move || {
            let mut options = (*options).clone();
            options.sampling.seed = options.sampling.seed.map(|seed| seed.wrapping_add(choice));
            prompt_tokens.inc_by(prompt.ids.len() as u64);
            (Prompt::clone(&prompt), options)
        };
        Job { request: Box::new(request), size: size.min(self.encoder.limits.context) }
    }

    /// Checks and queues a request. Tokenising takes time, so this blocks.
    fn begin(&self, mut request: ChatRequest) -> ApiResult<(Box<dyn Output>, Mailbox<Event>)> {
        let permit = self.queue.reserve()?;
        self.encoder.check_ids(request.options.logit_bias.keys(), "logit_bias")?;
        let inputs = take(&mut request.inputs).into_iter();
        let prompts = inputs.map(|input| self.encoder.encode(input, &request).map(Arc::new));
        let prompts: Vec<_> = prompts.collect::<ApiResult<_>>()?;
        let options = Arc::new(request.options.clone());
        let job = |index: usize| {
            self.job(prompts[index / request.choices].clone(), options.clone(), (index % request.choices) as u64)
        };
        let mailbox =
            self.queue.submit(permit, (0..prompts.len() * request.choices).map(job).collect(), request.stream)?;
        if request.kind != Kind::Response {
            return Ok((
                Box::new(Completion::new(&request, &self.name.id, &self.encoder.tokenizer, &prompts)),
                mailbox,
            ));
        }
        let sampling = request.options.sampling.or(&self.sampling).or(&SamplingOptions::OFF);
        request.settings["temperature"] = sampling.temperature.into();
        request.settings["top_p"] = sampling.top_p.into();
        Ok((Box::new(ResponseOutput::new(&self.name.id, request.settings, request.stream)), mailbox))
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
        .route("/v1/responses", post(|State(service), body| complete(service, Kind::Response, body)))
        .with_state(service)
}

async fn complete(service: Option<Arc<ChatService>>, kind: Kind, body: Body) -> ApiResult<Response> {
    let (is_streamed, ignored, (output, mailbox)) = blocking(move || {
        let mut fields = Fields::of(&body)?;
        let service = choose(service, |own| &own.name, fields.name("model")?.as_deref(), "--llm")?;
        let request = ChatRequest::read(kind, fields, service.encoder.limits)?;
        Ok((request.stream, ignored_header(&request.ignored), service.begin(request)?))
    })
    .await?;
    let response = if is_streamed { streamed(output, mailbox).await } else { whole(output, mailbox).await };
    Ok((ignored, response?).into_response())
}

async fn whole(mut output: Box<dyn Output>, mut mailbox: Mailbox<Event>) -> ApiResult<Response> {
    let mut replies = Vec::new();
    while !mailbox.is_finished() {
        if let (index, Event::Finished(_, reply)) = mailbox.next().await? {
            replies.push((index, reply));
        }
    }
    replies.sort_by_key(|&(index, _)| index);
    blocking(move || Ok(Json(output.whole(&replies)).into_response())).await
}

/// The headers wait for the first token, so that a failure until then has its status.
async fn streamed(mut output: Box<dyn Output>, mut mailbox: Mailbox<Event>) -> ApiResult<Response> {
    let first = next_events(&mut *output, &mut mailbox).await?;
    let rest = stream::unfold(Some((output, mailbox)), |state| async move {
        let (mut output, mut mailbox) = state.filter(|(_, mailbox)| !mailbox.is_finished())?;
        mailbox.gather().await;
        Some(match next_events(&mut *output, &mut mailbox).await {
            Ok(events) => (events, Some((output, mailbox))),
            Err(error) => (output.failure(&error), None),
        })
    });
    Ok(sse::events(stream::iter([first]).chain(rest).map(Ok)))
}

async fn next_events(output: &mut dyn Output, mailbox: &mut Mailbox<Event>) -> ApiResult<String> {
    let (index, event) = mailbox.next().await?;
    let events = output.events(index, &event);
    Ok(if mailbox.is_finished() { events + &output.last_events() } else { events })
}
