//! `/v1/embeddings` and `/v1/rerank`, each with a BERT of its own.

mod embeddings;
mod rerank;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use ggml_models::Result;
use ggml_models::bert::{BertBatch, Embedder, Event, Request, Reranker};
use prometheus::IntCounter;

use crate::error::{ApiError, ApiResult};
use crate::json::Json;
use crate::metrics::TaskMetrics;
use crate::name::Name;
use crate::queue::{Job, Mailbox, Queue};

/// The requests whose texts share the model's runs.
const SLOTS: usize = 16;
/// In one request. It is OpenAI's limit.
const MAX_TEXTS: usize = 2048;

/// An [`Embedder`] or a [`Reranker`] that is served.
pub struct BertService<M> {
    pub name: Name,
    pub queue: Queue<Event>,
    pub model: M,
    prompt_tokens: IntCounter,
}

impl<M: Clone + Send + 'static> BertService<M> {
    pub fn start(
        name: Name,
        model: M,
        open: fn(&M) -> Result<BertBatch>,
        queue: usize,
        metrics: TaskMetrics,
    ) -> anyhow::Result<Self> {
        let prompt_tokens = metrics.counter("prompt_tokens_total", "Tokens in the prompts of jobs")?;
        let queue = Queue::<Event>::start(
            model.clone(),
            move |model| Ok(Box::new(open(model)?)),
            |_, _| {},
            (SLOTS, queue),
            metrics,
        )?;
        Ok(Self { name, queue, model, prompt_tokens })
    }

    /// Queues what `tokenize` gives, once there is room for it.
    fn submit(&self, tokenize: impl FnOnce(&M) -> ApiResult<Request>) -> ApiResult<Pending> {
        let permit = self.queue.reserve()?;
        let (request, prompt_tokens) = (tokenize(&self.model)?, self.prompt_tokens.clone());
        let tokens = request.tokens();
        let start = move || {
            prompt_tokens.inc_by(tokens as u64);
            request.clone()
        };
        let mailbox =
            self.queue.submit(permit, vec![Job::<Event> { request: Box::new(start), size: tokens }], false)?;
        Ok(Pending { model: self.name.id.clone(), tokens, mailbox })
    }
}

/// A request in the queue. Dropping it ends its work.
struct Pending {
    model: String,
    tokens: usize,
    mailbox: Mailbox<Event>,
}

impl Pending {
    async fn outputs(&mut self) -> ApiResult<Vec<Vec<f32>>> {
        loop {
            if let (_, Event::Finished(_, outputs)) = self.mailbox.next().await? {
                return Ok(outputs);
            }
        }
    }
}

pub fn routes(embedder: Option<Arc<BertService<Embedder>>>, reranker: Option<Arc<BertService<Reranker>>>) -> Router {
    Router::new()
        .route("/v1/embeddings", post(embeddings::embed).with_state(embedder))
        .route("/v1/rerank", post(rerank::rerank).with_state(reranker))
}

/// No other name will do, not even one of OpenAI's: a client would mix our vectors with those of the model that it named.
/// Each item of the list in `field`, as `read` takes it.
fn list<T>(field: &str, list: Json, read: impl Fn(Json) -> ApiResult<T>) -> ApiResult<Vec<T>> {
    match list.length().ok_or_else(|| ApiError::invalid(field, "must be a list"))? {
        0 => Err(ApiError::invalid(field, "is an empty list")),
        count @ ..=MAX_TEXTS => {
            let mut items = Vec::with_capacity(count);
            list.items(|_, item| read(item).map(|item| items.push(item))).transpose()?;
            Ok(items)
        }
        count => Err(ApiError::invalid(field, format!("has {count} items, and the limit is {MAX_TEXTS}"))),
    }
}
