//! `/v1/realtime`: spoken conversations in OpenAI's Realtime protocol. docs/realtime.md is its manual.
//!
//! A conversation holds no model of its own. Its turns, replies and clauses are jobs in the other routes' queues.

mod clauses;
mod codec;
mod conversation;
mod item;
mod listener;
mod outbox;
mod recognition;
mod response;
mod session;
mod settings;
mod socket;
mod speaker;
mod spoken;
mod turn_detection;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use prometheus::{IntCounterVec, IntGauge};

use self::socket::Call;
use crate::chat::ChatService;
use crate::connections::Drain;
use crate::error::{ApiError, ApiResult};
use crate::name::Name;
use crate::options::ServerOptions;
use crate::routes::App;
use crate::speech::SpeechService;
use crate::transcription::TranscriptionService;
use crate::websocket;

/// Any may be absent.
#[derive(Clone)]
struct Models {
    stt: Option<Arc<TranscriptionService>>,
    llm: Option<Arc<ChatService>>,
    tts: Option<Arc<SpeechService>>,
}

impl Models {
    fn stt(&self) -> ApiResult<&Arc<TranscriptionService>> {
        self.stt.as_ref().ok_or_else(|| lacking("hear audio", "--stt"))
    }

    fn llm(&self) -> ApiResult<&Arc<ChatService>> {
        self.llm.as_ref().ok_or_else(|| lacking("respond", "--llm"))
    }

    fn tts(&self) -> ApiResult<&Arc<SpeechService>> {
        self.tts.as_ref().ok_or_else(|| lacking("speak", "--tts"))
    }

    /// The first is what a session calls its model.
    fn names(&self) -> impl Iterator<Item = &Name> {
        self.llm.iter().map(|llm| &llm.name).chain(self.stt.iter().map(|stt| &stt.name))
    }
}

fn lacking(ability: &str, flag: &str) -> ApiError {
    let message = format!("this server cannot {ability}: start it with {flag}");
    ApiError::new(StatusCode::NOT_FOUND, message).with_code("model_not_found")
}

/// What all the conversations share.
pub struct Conversations {
    models: Models,
    most: usize,
    idle_timeout: Duration,
    open: IntGauge,
    ended: IntCounterVec,
}

impl Conversations {
    pub fn new(app: &App, options: &ServerOptions) -> anyhow::Result<Self> {
        let metrics = app.metrics.of("realtime");
        Ok(Self {
            models: Models { stt: app.transcription.clone(), llm: app.chat.clone(), tts: app.speech.clone() },
            most: options.max_conversations,
            idle_timeout: options.idle_timeout,
            open: metrics.gauge("conversations_open", "Conversations that hold a place")?,
            ended: metrics.counters("conversations_ended_total", "Those that are over, or never began", "reason")?,
        })
    }
}

pub fn routes(conversations: Conversations) -> Router {
    Router::new().route("/v1/realtime", get(call)).with_state(Arc::new(conversations))
}

async fn call(
    State(all): State<Arc<Conversations>>,
    Extension(drain): Extension<Drain>,
    request: Request,
) -> ApiResult<Response> {
    all.models.names().next().ok_or_else(|| lacking("hold a conversation", "--stt, --llm or both"))?;
    let call = Call::new(all, &request);
    websocket::accept(request, drain, call)
}
