//! The routes under `/v1/audio`.

mod aiff;
mod encoding;
mod model;
mod request;
mod voices;
mod warnings;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use ggml_models::Tts;
use serde_json::{Value, json};

use self::encoding::Encoding;
use self::model::{Speaking, Spoken};
use self::request::{Ask, Delivery};
use self::voices::Voices;
use crate::body::Body;
use crate::error::{ApiError, ApiResult, blocking};
use crate::fields::Fields;
use crate::metrics::Metrics;
use crate::name::Name;
use crate::routes::App;
use crate::worker::{Mailbox, Worker};
use crate::{SpeechOptions, sse};

/// What the names of OpenAI's speech models start with. Clients often have one built in.
const OPENAI_MODELS: [&str; 2] = ["tts-1", "gpt-4o-mini-tts"];

/// The speech model that is served.
pub struct Speaker {
    pub name: Name,
    pub worker: Worker<Speaking>,
    tts: Arc<dyn Tts>,
    voices: Voices,
}

impl Speaker {
    pub fn start(
        name: Name,
        tts: Arc<dyn Tts>,
        options: &SpeechOptions,
        queue: usize,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let (voices, metrics) = (Voices::gather(&*tts, options)?, metrics.of("speech"));
        let audio_seconds = metrics.seconds("audio_seconds_total", "Audio generated")?;
        let model = Speaking { tts: tts.clone(), slots: options.slots, audio_seconds };
        Ok(Self { name, worker: Worker::start(model, options.slots, queue, metrics)?, tts, voices })
    }
}

/// Encoded audio, and the warnings that came with it.
struct Piece {
    bytes: Vec<u8>,
    warnings: Vec<String>,
    is_last: bool,
}

pub async fn speak(State(app): State<Arc<App>>, body: Body) -> ApiResult<Response> {
    let (ask, encoding, mailbox) = blocking(move || {
        let mut fields = Fields::of(&body)?;
        let Speaker { tts, voices, worker, .. } = choose(&app, fields.name("model")?.as_deref())?;
        let ask = Ask::read(fields, &**tts, voices)?;
        let place = worker.reserve()?;
        let encoding =
            Encoding::new(ask.container, ask.delivery == Delivery::Whole, tts.info().sample_rate, ask.stretch)?;
        let mailbox = worker.submit(place, vec![ask.request.clone()], |request| request.text.len())?;
        Ok((ask, encoding, mailbox))
    })
    .await?;

    // The headers wait for the first audio, so that a refusal or a failure until then has its status.
    let mut rest = Box::pin(pieces(encoding, mailbox));
    let mut first = rest.try_next().await?.ok_or_else(ApiError::worker_stopped)?;
    while ask.delivery == Delivery::Whole
        && let Some(piece) = rest.try_next().await?
    {
        first.bytes.extend(piece.bytes);
        first.warnings.extend(piece.warnings);
    }
    let warnings = warnings::header(&first.warnings).map(|warnings| [("x-warnings", warnings)]);
    let ignored = (!ask.ignored.is_empty()).then(|| [("x-ignored-fields", ask.ignored.join(", ").replace('-', "_"))]);
    let all = |first| stream::iter([Ok(first)]).chain(rest);
    let response = match ask.delivery {
        Delivery::Bytes => sse::bytes(ask.container.media_type, all(first).map_ok(|piece: Piece| piece.bytes)),
        Delivery::Events => {
            let mut warnings = Vec::new();
            sse::events(all(first).map_ok(move |piece| events(piece, &mut warnings)))
        }
        Delivery::Whole => ([(CONTENT_TYPE, ask.container.media_type)], first.bytes).into_response(),
    };
    Ok((warnings, ignored, response).into_response())
}

/// TTS.cpp's clients look for the list under the model's name, and most others under `voices`.
pub async fn list_voices(State(app): State<Arc<App>>) -> Json<Value> {
    let mut body = json!({"voices": []});
    if let Some(Speaker { name, voices, .. }) = &app.speaker {
        for key in ["voices", &name.id] {
            body[key] = voices.names().into();
        }
    }
    Json(body)
}

pub async fn conditional_prompt() -> ApiError {
    let message = "a conditional prompt is for Parler, which this server does not run; choose a `voice` instead";
    ApiError::new(StatusCode::BAD_REQUEST, message).with_code("unsupported_parameter")
}

fn choose<'a>(app: &'a App, asked: Option<&str>) -> ApiResult<&'a Speaker> {
    let unknown = |hint: &str| Err(ApiError::unknown_model(asked.unwrap_or_default(), hint));
    let is_openai = |asked: &str| OPENAI_MODELS.iter().any(|start| asked.starts_with(start));
    match &app.speaker {
        Some(speaker) if asked.is_none_or(|asked| speaker.name.answers_to(asked) || is_openai(asked)) => Ok(speaker),
        Some(speaker) => unknown(&format!("this server's speech model is {}", speaker.name.id)),
        None => unknown("this server was started with --no-tts"),
    }
}

/// Audio is encoded as the client takes it, and never on the worker's thread.
fn pieces(encoding: Encoding, mailbox: Mailbox<Spoken>) -> impl Stream<Item = ApiResult<Piece>> {
    stream::try_unfold(Some((encoding, mailbox)), |state| async move {
        let Some((mut encoding, mut mailbox)) = state else { return Ok(None) };
        let (_, Spoken { samples, warnings, is_last }) = mailbox.next().await?;
        blocking(move || {
            let mut piece = Piece { bytes: encoding.push(samples)?, warnings, is_last };
            if is_last {
                piece.bytes.extend(encoding.finish()?);
                return Ok(Some((piece, None)));
            }
            Ok(Some((piece, Some((encoding, mailbox)))))
        })
        .await
    })
}

/// `warnings` gather for the last event.
fn events(piece: Piece, warnings: &mut Vec<String>) -> String {
    warnings.extend(piece.warnings);
    let delta = (!piece.bytes.is_empty())
        .then(|| json!({"type": "speech.audio.delta", "audio": BASE64_STANDARD.encode(piece.bytes)}));
    let done = piece.is_last.then(|| json!({"type": "speech.audio.done", "warnings": warnings}));
    delta.into_iter().chain(done).map(sse::event).collect()
}
