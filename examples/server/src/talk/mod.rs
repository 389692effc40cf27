//! Calls with Moshi or PersonaPlex, over Kyutai's websocket protocol.

mod backlog;
mod figures;
mod lag;
mod pace;
mod probe;
mod protocol;
mod query;
mod socket;
mod switchboard;
mod voices;
mod worker;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use ggml_models::moshi::{BatchOptions, FRAME_SAMPLES, Moshi, SAMPLE_RATE};
use ggml_models::{Cancel, Result};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use self::figures::Figures;
use self::pace::Pace;
use self::protocol::Ending;
use self::switchboard::Switchboard;
use self::voices::VoicePrompts;
use self::worker::Worker;
use crate::TalkOptions;
use crate::access::offered_protocols;
use crate::error::{ApiError, ApiResult};
use crate::metrics::Metrics;
use crate::name::Name;
use crate::routes::App;

const FRAME: Duration = Duration::from_millis(1000 * FRAME_SAMPLES as u64 / SAMPLE_RATE as u64);
const LONGEST_LAG: Duration = Duration::from_secs(3600);
const MOST_CALLS_BY_DEFAULT: u64 = 4;
/// A page that sends its key as a subprotocol needs another for the server to pick.
const SUBPROTOCOL: &str = "moshi";

/// The model's thread, and what its calls are held to.
pub struct Talker {
    pub name: Name,
    pub pace: Pace,
    board: Arc<Switchboard>,
    voices: VoicePrompts,
    takes_prompts: bool,
    idle_timeout: Duration,
    figures: Figures,
    stop: Cancel,
    thread: Option<JoinHandle<()>>,
}

impl Talker {
    /// Returns once all memory is reserved and the frame time is measured.
    pub fn start(name: Name, moshi: Moshi, options: &TalkOptions, metrics: &Metrics) -> anyhow::Result<Self> {
        let TalkOptions { max_lag, idle_timeout, .. } = *options;
        ensure!((FRAME..=LONGEST_LAG).contains(&max_lag), "the most lag must be from 0.08 to 3600 s, not {max_lag:?}");
        let (voices, takes_prompts) = (VoicePrompts::gather(&moshi, &options.voice_prompts)?, moshi.takes_prompts());
        let calls = options.max_calls.map_or_else(|| calls_that_fit(&moshi), Ok)?;
        let (board, figures, stop) =
            (Switchboard::new(calls, max_lag), Figures::new(metrics.of("talk"))?, Cancel::default());

        let (measured, outcome) = mpsc::channel();
        let shared = (board.clone(), figures.clone(), voices.clone(), stop.clone());
        let work = move || {
            let ((board, figures, voices, stop), open) = (shared, || moshi.batch(&BatchOptions::new(calls)));
            let prepare = || {
                let mut batch = open().with_context(|| format!("cannot serve with --max-calls {calls}"))?;
                voices.check(&mut batch)?;
                anyhow::Ok((Pace::measure(&moshi, &mut batch, calls, max_lag)?, batch))
            };
            match prepare() {
                Ok((pace, batch)) => {
                    let _ = measured.send(Ok(pace.clone()));
                    stop.watch(|| Worker::new(board, figures, pace).run(batch, open));
                }
                Err(error) => drop(measured.send(Err(error))),
            }
        };
        let thread = thread::Builder::new().name("talk".into()).stack_size(8 << 20).spawn(work);
        let thread = thread.context("cannot start the thread for calls")?;
        let pace = outcome.recv().context("the worker ended as it started")??;
        Ok(Self { name, pace, board, voices, takes_prompts, idle_timeout, figures, stop, thread: Some(thread) })
    }

    /// Fails if the worker has given up, which it does only when it cannot open a batch again.
    pub fn check(&self) -> ApiResult<()> {
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) { Err(ApiError::worker_stopped()) } else { Ok(()) }
    }

    pub fn update_figures(&self) {
        self.figures.open.set(self.board.open_lines() as i64);
    }
}

/// The session must be closed before the process exits.
impl Drop for Talker {
    fn drop(&mut self) {
        self.board.close(Ending::Stopping);
        self.stop.request();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Calls may take half of the memory that is left.
fn calls_that_fit(moshi: &Moshi) -> Result<usize> {
    let available = moshi.device().memory()?.available;
    Ok((available / 2 / moshi.batch(&BatchOptions::new(1))?.bytes_per_call()).clamp(1, MOST_CALLS_BY_DEFAULT) as usize)
}

fn talker(app: &App) -> ApiResult<&Talker> {
    app.talker
        .as_ref()
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "this server takes no calls: start it with --moshi"))
}

/// A page cannot read why an upgrade was refused, so all that concerns the call is said on the websocket.
pub async fn call(State(app): State<Arc<App>>, mut request: Request) -> ApiResult<Response> {
    talker(&app)?;
    let mut response = create_response_with_body(&request, Body::empty)
        .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format_args!("this route is a websocket. {error}")))?;
    if offered_protocols(request.headers()).any(|offered| offered == SUBPROTOCOL) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
    }
    let (upgrade, query) = (hyper::upgrade::on(&mut request), request.uri().query().unwrap_or_default().to_owned());
    app.drain.tasks.clone().spawn(async move {
        if let (Ok(talker), Ok(connection)) = (talker(&app), upgrade.await) {
            socket::serve(talker, connection, &query, &app.drain.has_begun).await;
        }
    });
    Ok(response)
}

pub async fn describe(State(app): State<Arc<App>>) -> ApiResult<Json<Value>> {
    let talker = talker(&app)?;
    Ok(Json(json!({
        "model": talker.name.id,
        "takes_prompts": talker.takes_prompts,
        "voice_prompts": talker.voices.names().collect::<Vec<_>>(),
        "max_calls": talker.board.max_calls,
        "real_time_calls": talker.pace.real_time_calls(),
        "frame_time": talker.pace.frame_time(1).as_secs_f64(),
        "max_lag": talker.board.max_lag.as_secs_f64(),
    })))
}
