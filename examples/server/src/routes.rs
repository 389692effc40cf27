//! The table of routes, and the small ones.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{any, get};
use axum::{Extension, Json, Router};
use ggml_models::Device;
use ggml_models::bert::{Embedder, Reranker};
use serde_json::{Value, json};

use crate::access::{self, Access};
use crate::body::Budget;
use crate::chat::{self, ChatService};
use crate::clock::unix_time;
use crate::connections::Drain;
use crate::error::{ApiError, ApiResult, shortened};
use crate::markdown;
use crate::metrics::{self, Metrics};
use crate::name::Name;
use crate::page;
use crate::realtime::{self, Conversations};
use crate::retrieval::{self, BertService};
use crate::speech::{self, SpeechService};
use crate::talk::{self, CallService};
use crate::transcription::{self, TranscriptionService};

/// All that is served. Any model may be absent.
pub struct App {
    pub chat: Option<Arc<ChatService>>,
    pub speech: Option<Arc<SpeechService>>,
    pub transcription: Option<Arc<TranscriptionService>>,
    pub calls: Option<Arc<CallService>>,
    pub embedder: Option<Arc<BertService<Embedder>>>,
    pub reranker: Option<Arc<BertService<Reranker>>>,
    pub metrics: Arc<Metrics>,
    /// Those whose loss makes the server unhealthy.
    pub devices: Vec<Device>,
    bodies: Budget,
    started: u64,
}

impl App {
    pub fn new(metrics: Metrics) -> Self {
        let metrics = Arc::new(metrics);
        Self {
            chat: None,
            speech: None,
            transcription: None,
            calls: None,
            embedder: None,
            reranker: None,
            metrics,
            devices: Vec::new(),
            bodies: Budget::default(),
            started: unix_time(),
        }
    }

    fn models(&self) -> impl Iterator<Item = (&Name, Value)> {
        let entry = |name: &Name, task: &str| {
            let created = self.started;
            json!({"id": name.id, "object": "model", "created": created, "owned_by": "ggml-rs", "task": task})
        };
        let chat = self.chat.as_ref().map(|chat| {
            let mut model = entry(&chat.name, "chat");
            model["model_defaults"] = chat.model_defaults.clone().into();
            (&chat.name, model)
        });
        let speech = self.speech.as_ref().map(|speech| (&speech.name, entry(&speech.name, "speech")));
        let calls = self.calls.as_ref().map(|calls| (&calls.name, entry(&calls.name, "talk")));
        let embedder = self.embedder.as_ref().map(|embedder| {
            let mut model = entry(&embedder.name, "embed");
            model["dimensions"] = embedder.model.dimensions().into();
            model["max_tokens"] = embedder.model.max_tokens().into();
            (&embedder.name, model)
        });
        let reranker = self.reranker.as_ref().map(|reranker| {
            let mut model = entry(&reranker.name, "rerank");
            model["max_tokens"] = reranker.model.max_tokens().into();
            (&reranker.name, model)
        });
        let transcription = self.transcription.as_ref().map(|service| {
            let mut model = entry(&service.name, "transcribe");
            model["max_seconds"] = service.max_seconds().into();
            (&service.name, model)
        });
        [chat, speech, transcription, calls, embedder, reranker].into_iter().flatten()
    }
}

pub fn router(app: App, conversations: Conversations, access: Access, drain: Drain) -> Router {
    let app = Arc::new(app);
    let guarded = Router::new()
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*id}", get(one_model))
        .route("/metrics", get(show_metrics))
        .with_state(app.clone())
        .merge(chat::routes(app.chat.clone()))
        .merge(speech::routes(app.speech.clone()))
        .merge(transcription::routes(app.transcription.clone()))
        .merge(realtime::routes(conversations))
        .merge(talk::routes(app.calls.clone()))
        .merge(retrieval::routes(app.embedder.clone(), app.reranker.clone()))
        .merge(markdown::routes())
        .method_not_allowed_fallback(wrong_method)
        .fallback(any(no_route))
        .layer((Extension(app.bodies.clone()), Extension(drain)));
    let count = from_fn_with_state(app.metrics.clone(), metrics::count);
    let open = page::routes().route("/health", get(health)).method_not_allowed_fallback(wrong_method).with_state(app);
    open.merge(access::guard(guarded, access)).layer(count)
}

async fn health(State(app): State<Arc<App>>) -> ApiResult<Json<Value>> {
    app.chat.iter().try_for_each(|chat| chat.queue.worker.check())?;
    app.speech.iter().try_for_each(|speech| speech.queue.worker.check())?;
    app.transcription.iter().try_for_each(|service| service.queue.worker.check())?;
    app.calls.iter().try_for_each(|calls| calls.worker.check())?;
    app.embedder.iter().try_for_each(|embedder| embedder.queue.worker.check())?;
    app.reranker.iter().try_for_each(|reranker| reranker.queue.worker.check())?;
    let lost = |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "a device on another machine was lost");
    app.devices.iter().try_for_each(Device::check_connection).map_err(lost)?;
    Ok(Json(json!({"status": "ok"})))
}

async fn show_metrics(State(app): State<Arc<App>>) -> ApiResult<Response> {
    app.calls.iter().for_each(|calls| calls.update_metrics());
    app.metrics.body_bytes.set(app.bodies.bytes_in_use() as i64);
    app.metrics.show()
}

async fn list_models(State(app): State<Arc<App>>) -> Json<Value> {
    Json(json!({"object": "list", "data": app.models().map(|(_, model)| model).collect::<Vec<_>>()}))
}

async fn one_model(State(app): State<Arc<App>>, id: Result<Path<String>, PathRejection>) -> ApiResult<Json<Value>> {
    let Path(id) = id.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
    let found = app.models().find(|(name, _)| name.answers_to(&id));
    found.map(|(_, model)| Json(model)).ok_or_else(|| ApiError::unknown_model(&id, "/v1/models lists them"))
}

async fn no_route(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {method} {}", shortened(uri.path())))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", shortened(uri.path())))
}
