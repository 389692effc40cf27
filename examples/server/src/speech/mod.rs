//! The routes under `/v1/audio`.

mod aiff;
mod encoding;
mod input;
mod marks;
mod request;
mod voices;
mod warnings;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use ggml_models::{Mark, Request, SpeechEvent, Subtitles, Tts, TtsInfo};
use serde_json::{Value, json};

use self::encoding::Encoding;
use self::request::{Delivery, SpeechRequest};
use self::voices::Voices;
use crate::body::Body;
use crate::error::{ApiError, ApiResult, blocking};
use crate::fields::{Fields, ignored_header};
use crate::metrics::Metrics;
use crate::name::{Name, choose};
use crate::options::SpeechOptions;
use crate::queue::{Job, Mailbox, Queue};
use crate::sse;

/// The audio of a text with no words. Clients send a reply piece by piece, and a refusal would end their playback.
const SILENCE: Duration = Duration::from_millis(250);
/// Most speech models have no tokens, so `usage` counts the text's characters, and the audio in frames of 20 ms.
const FRAMES_A_SECOND: f64 = 50.0;

/// The speech model that is served.
pub struct SpeechService {
    pub name: Name,
    pub queue: Queue<SpeechEvent>,
    tts: Arc<dyn Tts>,
    voices: Voices,
    options: SpeechOptions,
}

impl SpeechService {
    pub fn start(
        name: Name,
        tts: Arc<dyn Tts>,
        options: &SpeechOptions,
        queue: usize,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let mut trial = Request::new("Hello.");
        (trial.lexicon, trial.loudness) = (options.lexicon.clone(), options.loudness);
        trial.check_for(tts.info())?;
        let voices = Voices::gather(&*tts, options)?;
        let metrics = metrics.of("speech");
        let audio_seconds = metrics.seconds("audio_seconds_total", "Audio generated")?;
        let rate = f64::from(tts.info().sample_rate);
        let length = |event: &SpeechEvent| if let SpeechEvent::Audio(_, samples) = event { samples.len() } else { 0 };
        let queue = Queue::<SpeechEvent>::start(
            (tts.clone(), options.slots),
            |(tts, slots)| Ok(tts.speech_batch(*slots)?),
            move |_, events| audio_seconds.inc_by(events.iter().map(length).sum::<usize>() as f64 / rate),
            (options.slots, queue),
            metrics,
        )?;
        Ok(Self { name, queue, tts, voices, options: options.clone() })
    }

    pub fn info(&self) -> &TtsInfo {
        self.tts.info()
    }

    /// Gives a request the voices of `names`, and the server's lexicon and loudness.
    pub fn prepare(&self, mut request: Request, names: &str) -> ApiResult<Request> {
        (request.voice, request.other_voices) = self.voices.cast(&*self.tts, names)?;
        (request.lexicon, request.loudness) = (self.options.lexicon.clone(), self.options.loudness);
        Ok(request)
    }

    /// Queues a text that no client wrote, within the limits of one that did.
    pub fn say(&self, request: Request) -> ApiResult<Mailbox<SpeechEvent>> {
        input::check_length("output", input::check_script(&request, "output")?, self.options.max_characters)?;
        self.queue.submit(self.queue.reserve()?, vec![job(request)], true)
    }
}

fn job(request: Request) -> Job<SpeechEvent> {
    Job { size: request.text.len(), request: Box::new(move || request.clone()) }
}

pub fn routes(service: Option<Arc<SpeechService>>) -> Router {
    Router::new()
        .route("/v1/audio/speech", post(speak))
        .route("/v1/audio/voices", get(list_voices))
        .route("/v1/audio/models", get(list_models))
        // Open WebUI wants `voices` to hold objects, where the other clients of `/v1` want names.
        .route("/open-webui/audio/speech", post(speak))
        .route("/open-webui/audio/voices", get(list_voice_objects))
        .route("/open-webui/audio/models", get(list_models))
        .route("/v1/audio/conditional-prompt", post(conditional_prompt))
        .with_state(service)
}

/// Encoded audio, and what came with it.
struct Piece {
    bytes: Vec<u8>,
    seconds: f64,
    marks: Vec<Mark>,
    warnings: Vec<String>,
    is_last: bool,
}

async fn speak(State(service): State<Option<Arc<SpeechService>>>, body: Body) -> ApiResult<Response> {
    let started = blocking(move || {
        let mut fields = Fields::of(&body)?;
        let service = choose(service.as_deref(), |own| &own.name, fields.name("model")?.as_deref(), "--tts")?;
        let SpeechService { tts, queue, .. } = service;
        // The queue bounds how many files are unpacked at once.
        let permit = queue.reserve()?;
        let mut asked = SpeechRequest::read(fields, service)?;
        if asked.request.is_dry_run {
            return marks::dry_run(&**tts, &asked.request).map(ControlFlow::Break);
        }
        let sample_rate = tts.info().sample_rate;
        let encoding = Encoding::new(asked.container, asked.delivery == Delivery::Whole, sample_rate, asked.stretch)?;
        let request = std::mem::take(&mut asked.request);
        let characters = request.text.chars().count();
        let mailbox = queue.submit(permit, vec![job(request)], true)?;
        Ok(ControlFlow::Continue((asked, characters, pieces(encoding, sample_rate, mailbox))))
    });
    let (asked, characters, rest) = match started.await? {
        ControlFlow::Continue(started) => started,
        ControlFlow::Break(dry_run) => return Ok(Json(dry_run).into_response()),
    };

    // The headers wait for the first audio, so that a refusal or a failure until then has its status.
    let mut rest = Box::pin(rest);
    let mut first = rest.try_next().await?.ok_or_else(ApiError::worker_stopped)?;
    while asked.delivery == Delivery::Whole
        && let Some(piece) = rest.try_next().await?
    {
        first.bytes.extend(piece.bytes);
        first.warnings.extend(piece.warnings);
    }
    let warnings = warnings::header(&first.warnings).map(|warnings| [("x-warnings", warnings)]);
    let ignored = ignored_header(&asked.ignored);
    let all = |first| stream::iter([Ok(first)]).chain(rest);
    let response = match asked.delivery {
        Delivery::Bytes => sse::bytes(asked.container.media_type, all(first).map_ok(|piece: Piece| piece.bytes)),
        Delivery::Events => {
            let mut ending = Ending {
                characters,
                seconds: 0.0,
                warnings: Vec::new(),
                subtitles: asked.subtitles.map(|file| (file, String::new())),
            };
            sse::events(all(first).map_ok(move |piece| events(piece, &mut ending)))
        }
        Delivery::Whole => ([(CONTENT_TYPE, asked.container.media_type)], first.bytes).into_response(),
    };
    Ok((warnings, ignored, response).into_response())
}

/// TTS.cpp's clients look for the list under the model's name, and most others under `voices`.
async fn list_voices(State(service): State<Option<Arc<SpeechService>>>) -> Json<Value> {
    let mut body = json!({"voices": []});
    if let Some(SpeechService { name, voices, tts, options, .. }) = service.as_deref() {
        for key in ["voices", &name.id] {
            body[key] = voices.names().into();
        }
        // A Piper model with one speaker is itself the voice.
        let default = voices.default_name().unwrap_or(&name.id);
        let described = |id| {
            let info = tts.voice_info(if id == voices::DEFAULT { default } else { id });
            json!({"id": id, "accent": info.accent, "sex": info.sex, "reads_its_language": !info.is_foreign})
        };
        body["details"] = voices.names().into_iter().map(described).collect();
        body["default_voice"] = default.into();
        body["max_characters"] = options.max_characters.into();
    }
    Json(body)
}

async fn list_voice_objects(State(service): State<Option<Arc<SpeechService>>>) -> Json<Value> {
    let names = service.iter().flat_map(|service| service.voices.names());
    Json(json!({"voices": names.map(id_and_name).collect::<Value>()}))
}

async fn list_models(State(service): State<Option<Arc<SpeechService>>>) -> Json<Value> {
    Json(json!({"models": service.iter().map(|service| id_and_name(&service.name.id)).collect::<Value>()}))
}

fn id_and_name(name: &str) -> Value {
    json!({"id": name, "name": name})
}

async fn conditional_prompt() -> ApiError {
    let message = "a conditional prompt is for Parler, which this server does not run; choose a `voice` instead";
    ApiError::new(StatusCode::BAD_REQUEST, message).with_code("unsupported_parameter")
}

/// Audio is encoded as the client takes it, and never on the worker's thread.
fn pieces(encoding: Encoding, sample_rate: u32, mailbox: Mailbox<SpeechEvent>) -> impl Stream<Item = ApiResult<Piece>> {
    stream::try_unfold(Some((encoding, mailbox)), move |state| async move {
        let Some((mut encoding, mut mailbox)) = state else { return Ok(None) };
        let seen = mailbox.warnings.len();
        let mut marks = Vec::new();
        let event = loop {
            match mailbox.next().await {
                Ok((_, SpeechEvent::Mark(_, mark))) => marks.push(encoding.place(mark)),
                event => break event,
            }
        };
        let (samples, warnings, is_last) = match event {
            Ok((_, SpeechEvent::Audio(_, samples))) => (samples, mailbox.warnings[seen..].to_vec(), false),
            Ok((_, SpeechEvent::Finished(_, summary))) => (Vec::new(), summary.warnings[seen..].to_vec(), true),
            Ok(_) => Default::default(),
            Err(ApiError { message, no_words: Some(mut warnings), .. }) => {
                warnings.insert(0, format!("{message}, so the audio is a short silence"));
                (vec![0.0; (SILENCE * sample_rate).as_secs() as usize], warnings, true)
            }
            Err(error) => return Err(error),
        };
        warnings::log(&warnings);
        blocking(move || {
            let seconds = samples.len() as f64 / f64::from(sample_rate);
            let mut piece = Piece { bytes: encoding.push(samples)?, seconds, marks, warnings, is_last };
            if is_last {
                piece.bytes.extend(encoding.finish()?);
                return Ok(Some((piece, None)));
            }
            Ok(Some((piece, Some((encoding, mailbox)))))
        })
        .await
    })
}

/// What gathers for the last event.
struct Ending {
    characters: usize,
    seconds: f64,
    warnings: Vec<String>,
    subtitles: Option<(Subtitles, String)>,
}

/// Marks go inside a delta, as clients take every event but the last for audio.
fn events(piece: Piece, Ending { characters, seconds, warnings, subtitles }: &mut Ending) -> String {
    *seconds += piece.seconds;
    warnings.extend(piece.warnings);
    subtitles.iter_mut().for_each(|(file, text)| *text += &file.write(&piece.marks));
    let marks: Vec<_> = piece.marks.iter().filter_map(marks::json).collect();
    let delta = (!piece.bytes.is_empty() || !marks.is_empty())
        .then(|| json!({"type": "speech.audio.delta", "audio": BASE64_STANDARD.encode(piece.bytes), "marks": marks}));
    let done = piece.is_last.then(|| {
        let frames = (*seconds * FRAMES_A_SECOND).round() as usize;
        let usage = json!({"input_tokens": characters, "output_tokens": frames, "total_tokens": *characters + frames});
        let mut done = json!({"type": "speech.audio.done", "usage": usage, "warnings": warnings});
        subtitles.iter().for_each(|(_, text)| done["subtitles"] = json!(text));
        done
    });
    delta.into_iter().chain(done).map(sse::event).collect()
}
