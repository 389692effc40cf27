//! `/v1/chat/completions` and `/v1/completions`.

mod input;
mod model;
mod request;
mod response;

use std::mem::take;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use ggml_models::llm::{Llm, ModelSampling, Prompt, RunOptions, Tokenizer};

use self::input::{Input, Limits};
use self::model::{Job, Language, Written};
use self::request::{Ask, Kind, MOST_CHOICES};
use self::response::Answer;
use crate::body::Body;
use crate::error::{ApiError, ApiResult, blocking};
use crate::fields::Fields;
use crate::metrics::Metrics;
use crate::name::Name;
use crate::routes::App;
use crate::sse;
use crate::worker::{Mailbox, Worker};

/// The pieces in which a long text is counted, and the most tokens that a cut adds.
const PIECE_BYTES: usize = 2048;
const TOKENS_A_CUT: usize = 32;

/// The language model that is served.
pub struct Writer {
    pub name: Name,
    pub worker: Worker<Language>,
    tokenizer: Tokenizer,
    sampling: ModelSampling,
    limits: Limits,
    vocabulary: usize,
}

impl Writer {
    pub fn start(name: Name, llm: Llm, options: &RunOptions, queue: usize, metrics: &Metrics) -> anyhow::Result<Self> {
        let (tokenizer, vocabulary, metrics) = (llm.tokenizer().clone(), llm.vocab_size(), metrics.of("chat"));
        let sampling = *llm.sampling();
        let context = options.context.unwrap_or_else(|| llm.default_context());
        let worker =
            Worker::start(Language::new(llm, options.clone(), metrics)?, options.max_sequences, queue, metrics)?;
        let limits = Limits { context, choices: (options.max_sequences + queue).max(MOST_CHOICES as usize) };
        Ok(Self { name, worker, tokenizer, sampling, limits, vocabulary })
    }

    /// The fields of a request that have a default in the model's files.
    pub fn model_defaults(&self) -> Vec<&'static str> {
        let ModelSampling { temperature, top_k, top_p, min_p, repetition_penalty, .. } = self.sampling;
        let fields = [
            temperature.map(|_| "temperature"),
            top_k.map(|_| "top_k"),
            top_p.map(|_| "top_p"),
            min_p.map(|_| "min_p"),
            repetition_penalty.map(|_| "repetition_penalty"),
        ];
        fields.into_iter().flatten().collect()
    }

    /// Checks and queues a request. Tokenising takes time, so this blocks.
    fn begin(&self, mut ask: Ask) -> ApiResult<(Answer, Mailbox<Written>)> {
        let place = self.worker.reserve()?;
        let prompt = |input| self.prompt(input, ask.kind.input_field()).map(Arc::new);
        let prompts: Vec<_> = take(&mut ask.inputs).into_iter().map(prompt).collect::<ApiResult<_>>()?;
        let options = Arc::new(ask.options.clone());
        let job = |index: usize| {
            let (prompt, options) = (prompts[index / ask.choices].clone(), options.clone());
            Job { prompt, options, choice: index % ask.choices, wants_chunks: ask.stream }
        };
        let size = |job: &Job| {
            let tokens = job.prompt.ids.len().saturating_add(options.max_tokens.unwrap_or(usize::MAX));
            tokens.min(self.limits.context)
        };
        let mailbox = self.worker.submit(place, (0..prompts.len() * ask.choices).map(job).collect(), size)?;
        Ok((Answer::new(&ask, &self.name.id, &self.tokenizer, &prompts), mailbox))
    }

    fn prompt(&self, input: Input, field: &str) -> ApiResult<Prompt> {
        let refused = |error| ApiError::refused(error).about(field);
        let prompt = match input {
            Input::Messages(..) if !self.tokenizer.has_template() => {
                return Err(ApiError::invalid("model", "has no chat template; use /v1/completions"));
            }
            Input::Messages(messages, template) => {
                self.check_roughly(&self.tokenizer.chat_text(&messages, &template).map_err(refused)?, field)?;
                self.tokenizer.chat_prompt(&messages, &template).map_err(refused)?
            }
            Input::Text(text) => {
                self.check_roughly(&text, field)?;
                self.tokenizer.raw_prompt(&text).map_err(refused)?
            }
            Input::Ids(ids) => ids.into(),
        };
        self.limits.check_tokens(field, prompt.ids.len())?;
        let vocabulary = self.vocabulary;
        match prompt.ids.iter().find(|&&id| id as usize >= vocabulary) {
            Some(id) => Err(ApiError::invalid(field, format!("has token {id}, and the model has {vocabulary} tokens"))),
            None => Ok(prompt),
        }
    }

    /// Tokenising takes over a hundred times a text's size in memory. So a long text is first counted piece by piece, and
    /// refused if it passes the context by more than the cuts can explain.
    fn check_roughly(&self, text: &str, field: &str) -> ApiResult<()> {
        if text.len() < self.limits.context {
            return Ok(());
        }
        let (mut rest, mut tokens, mut slack) = (text, 0, self.limits.context);
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            tokens += self.tokenizer.encode(piece).map_err(|error| ApiError::refused(error).about(field))?.len();
            (rest, slack) = (after, slack + TOKENS_A_CUT);
        }
        if tokens > self.limits.context + slack {
            return Err(self.limits.too_many_tokens(field, format_args!("about {tokens}")));
        }
        Ok(())
    }
}

pub async fn chat(State(app): State<Arc<App>>, body: Body) -> ApiResult<Response> {
    answer(app, Kind::Chat, body).await
}

pub async fn complete(State(app): State<Arc<App>>, body: Body) -> ApiResult<Response> {
    answer(app, Kind::Text, body).await
}

async fn answer(app: Arc<App>, kind: Kind, body: Body) -> ApiResult<Response> {
    let (is_streamed, (answer, mailbox)) = blocking(move || {
        let mut fields = Fields::of(&body)?;
        let writer = choose(&app, fields.name("model")?.as_deref())?;
        let ask = Ask::read(kind, fields, writer.limits)?;
        Ok((ask.stream, writer.begin(ask)?))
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
