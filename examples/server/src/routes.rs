//! The table of routes, and the small ones.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::access::{self, Access};
use crate::body::Budget;
use crate::chat::{self, Writer};
use crate::connections::Drain;
use crate::error::{ApiError, ApiResult, shortened};
use crate::metrics::{self, Metrics};
use crate::name::Name;
use crate::page;
use crate::speech::{self, Speaker};
use crate::talk::{self, Talker};

/// What every handler shares. Any model may be absent.
pub struct App {
    pub writer: Option<Writer>,
    pub speaker: Option<Speaker>,
    pub talker: Option<Talker>,
    pub metrics: Metrics,
    pub drain: Drain,
    pub bodies: Budget,
    started: u64,
}

impl App {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            writer: None,
            speaker: None,
            talker: None,
            metrics,
            drain: Drain::default(),
            bodies: Budget::default(),
            started: unix_time(),
        }
    }

    fn models(&self) -> impl Iterator<Item = (&Name, Value)> {
        let entry = |name: &Name, task: &str| {
            let created = self.started;
            json!({"id": name.id, "object": "model", "created": created, "owned_by": "ggml-rs", "task": task})
        };
        let writer = self.writer.as_ref().map(|writer| {
            let mut model = entry(&writer.name, "chat");
            model["model_defaults"] = writer.model_defaults().into();
            (&writer.name, model)
        });
        let speaker = self.speaker.as_ref().map(|speaker| (&speaker.name, entry(&speaker.name, "speech")));
        let talker = self.talker.as_ref().map(|talker| (&talker.name, entry(&talker.name, "talk")));
        [writer, speaker, talker].into_iter().flatten()
    }
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

pub fn router(app: App, access: Access) -> Router {
    let app = Arc::new(app);
    let guarded = Router::new()
        .route("/v1/chat/completions", post(chat::chat))
        .route("/v1/completions", post(chat::complete))
        .route("/v1/audio/speech", post(speech::speak))
        .route("/v1/audio/voices", get(speech::list_voices))
        .route("/v1/audio/conditional-prompt", post(speech::conditional_prompt))
        .route("/api/chat", get(talk::call))
        .route("/api/info", get(talk::describe))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*id}", get(one_model))
        .route("/metrics", get(metrics::show))
        .method_not_allowed_fallback(wrong_method)
        .fallback(any(no_route));
    let open = page::routes().route("/health", get(health)).method_not_allowed_fallback(wrong_method);
    open.merge(access::guard(guarded, access)).layer(from_fn_with_state(app.clone(), metrics::count)).with_state(app)
}

async fn health(State(app): State<Arc<App>>) -> ApiResult<Json<Value>> {
    app.writer.iter().try_for_each(|writer| writer.worker.check())?;
    app.speaker.iter().try_for_each(|speaker| speaker.worker.check())?;
    app.talker.iter().try_for_each(Talker::check)?;
    Ok(Json(json!({"status": "ok"})))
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
