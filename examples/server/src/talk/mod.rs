//! Calls with Moshi or PersonaPlex, over Kyutai's websocket protocol.

mod backlog;
mod lag;
mod metrics;
mod pace;
mod probe;
mod protocol;
mod query;
mod registry;
mod schedule;
mod socket;
mod voices;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use ggml_models::moshi::{BatchOptions, Moshi};
use serde_json::{Value, json};

use self::backlog::FRAME;
use self::metrics::CallMetrics;
use self::pace::Pace;
use self::registry::Registry;
use self::schedule::Schedule;
use self::socket::{Call, Endpoint};
use self::voices::VoicePrompts;
use crate::connections::Drain;
use crate::error::{ApiError, ApiResult};
use crate::metrics::Metrics;
use crate::name::Name;
use crate::options::TalkOptions;
use crate::websocket::{self, Ending};
use crate::worker::Worker;

const LONGEST_LAG: Duration = Duration::from_secs(3600);
const MAX_CALLS_BY_DEFAULT: u64 = 4;

/// The model that takes calls.
pub struct CallService {
    pub name: Name,
    pub pace: Pace,
    pub worker: Worker,
    endpoint: Endpoint,
    takes_prompts: bool,
}

impl CallService {
    /// Returns once all memory is reserved and the frame time is measured.
    pub fn start(name: Name, moshi: Moshi, options: &TalkOptions, metrics: &Metrics) -> anyhow::Result<Self> {
        let TalkOptions { max_lag, idle_timeout, .. } = *options;
        ensure!((FRAME..=LONGEST_LAG).contains(&max_lag), "the most lag must be from 0.08 to 3600 s, not {max_lag:?}");
        let voices = VoicePrompts::gather(&moshi, &options.voice_prompts)?;
        let takes_prompts = moshi.takes_prompts();
        let calls = options.max_calls.map_or_else(|| calls_that_fit(&moshi), Ok)?;
        let metrics = CallMetrics::new(metrics.of("talk"))?;
        let endpoint = Endpoint { registry: Registry::new(calls, max_lag), voices, idle_timeout, metrics };

        let Endpoint { registry, voices, metrics, .. } = endpoint.clone();
        let (worker, pace) = Worker::start("talk", move |supervisor| {
            let open = || moshi.batch(&BatchOptions::new(calls));
            let mut batch = open().with_context(|| format!("cannot serve with --max-calls {calls}"))?;
            voices.check(&mut batch)?;
            let pace = Pace::measure(&moshi, &mut batch, calls, max_lag)?;
            let outcome = supervisor.run(pace.clone(), Schedule::new(registry.clone(), metrics, pace), batch, open);
            outcome
                .inspect_err(|why| registry.close(Ending::failed(format_args!("the model cannot start again: {why}"))))
        })?;
        Ok(Self { name, pace, worker, endpoint, takes_prompts })
    }

    pub fn update_metrics(&self) {
        self.endpoint.metrics.open.set(self.endpoint.registry.open_calls() as i64);
    }
}

/// Wakes the worker, so that it can stop.
impl Drop for CallService {
    fn drop(&mut self) {
        self.endpoint.registry.close(Ending::Stopping);
    }
}

/// Calls may take half of the memory that is left.
fn calls_that_fit(moshi: &Moshi) -> ggml_models::Result<usize> {
    let available = moshi.device().memory()?.available;
    Ok((available / 2 / moshi.batch(&BatchOptions::new(1))?.bytes_per_call()).clamp(1, MAX_CALLS_BY_DEFAULT) as usize)
}

pub fn routes(service: Option<Arc<CallService>>) -> Router {
    Router::new().route("/api/chat", get(call)).route("/api/info", get(describe)).with_state(service)
}

fn no_service() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "this server takes no calls: start it with --moshi")
}

async fn call(
    State(service): State<Option<Arc<CallService>>>,
    Extension(drain): Extension<Drain>,
    request: Request,
) -> ApiResult<Response> {
    let (service, query) = (service.ok_or_else(no_service)?, request.uri().query().unwrap_or_default().into());
    websocket::accept(request, drain, Call { service, query })
}

async fn describe(State(service): State<Option<Arc<CallService>>>) -> ApiResult<Json<Value>> {
    let service = service.ok_or_else(no_service)?;
    Ok(Json(json!({
        "model": service.name.id,
        "takes_prompts": service.takes_prompts,
        "voice_prompts": service.endpoint.voices.names().collect::<Vec<_>>(),
        "max_calls": service.endpoint.registry.max_calls,
        "real_time_calls": service.pace.real_time_calls(),
        "frame_time": service.pace.frame_time(1).as_secs_f64(),
        "max_lag": service.endpoint.registry.max_lag.as_secs_f64(),
    })))
}
