//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

mod form;
mod recording;

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::stream;
use ggml_models::whisper::{Event, Language, Request, SAMPLE_RATE, TranscribeOptions, Transcript, Whisper};
use prometheus::Counter;
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;

use self::form::{Form, Format};
use self::recording::{Decoder, Recording};
use crate::body::Upload;
use crate::error::{ApiError, ApiResult, while_connected};
use crate::fields::ignored_header;
use crate::metrics::TaskMetrics;
use crate::name::{Name, choose};
use crate::queue::{Job, Mailbox, Queue};
use crate::{TranscriptionOptions, sse};

/// The requests that take turns.
const SLOTS: usize = 4;

/// The Whisper that is served.
pub struct TranscriptionService {
    pub name: Name,
    pub queue: Queue<Event>,
    pub whisper: Whisper,
    decoder: Decoder,
    audio_seconds: Counter,
}

type Served = State<Option<Arc<TranscriptionService>>>;

impl TranscriptionService {
    pub fn start(
        name: Name,
        whisper: Whisper,
        options: &TranscriptionOptions,
        queue: usize,
        metrics: TaskMetrics,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(options.max_seconds > 0, "a recording must be allowed at least one second");
        let audio_seconds = metrics.seconds("heard_seconds_total", "Audio in the recordings of jobs")?;
        let queue = Queue::<Event>::start(
            whisper.clone(),
            |whisper| Ok(Box::new(whisper.batch())),
            |_, _| {},
            (SLOTS, queue),
            metrics,
        )?;
        Ok(Self { name, queue, whisper, decoder: Decoder::new(options.max_seconds), audio_seconds })
    }

    pub fn max_seconds(&self) -> usize {
        self.decoder.max_seconds
    }

    /// Decodes the recording and queues it, once there is room.
    fn submit(&self, form: &mut Form) -> ApiResult<Mailbox<Event>> {
        form.options.check_for(&self.whisper).map_err(ApiError::refused)?;
        let file = form.file.take().ok_or_else(|| ApiError::invalid("file", "is required"))?;
        let permit = self.queue.reserve()?;
        let Recording { samples, room } = self.decoder.decode(&file)?;
        self.queue.submit(permit, vec![self.job(samples, form.options.clone(), room)], form.streams)
    }

    /// Queues samples at Whisper's rate. The mailbox gets only the whole transcript.
    pub fn transcribe(&self, samples: Arc<Vec<f32>>, options: TranscribeOptions) -> ApiResult<Mailbox<Event>> {
        self.queue.submit(self.queue.reserve()?, vec![self.job(samples, options, Vec::new())], false)
    }

    fn job(&self, samples: Arc<Vec<f32>>, options: TranscribeOptions, room: Vec<OwnedSemaphorePermit>) -> Job<Event> {
        let (size, audio_seconds) = (samples.len(), self.audio_seconds.clone());
        let start = move || {
            // The room is held for as long as the samples are.
            let _room = &room;
            audio_seconds.inc_by(size as f64 / f64::from(SAMPLE_RATE));
            Request { samples: samples.clone(), sample_rate: SAMPLE_RATE, options: options.clone() }
        };
        Job { request: Box::new(start), size }
    }
}

pub fn routes(service: Option<Arc<TranscriptionService>>) -> Router {
    let route = |translate| post(move |served: Served, headers, upload| answer(served, headers, upload, translate));
    Router::new()
        .route("/v1/audio/transcriptions", route(false))
        .route("/v1/audio/translations", route(true))
        .with_state(service)
}

async fn answer(
    State(service): Served,
    headers: HeaderMap,
    mut upload: Upload,
    translate: bool,
) -> ApiResult<Response> {
    let mut form = Form::parse(&headers, std::mem::take(&mut upload.bytes)).await?;
    form.options.translate = translate;
    let service = choose(service, |own| &own.name, form.model.as_deref(), "--stt")?;
    let (form, mut mailbox) = while_connected(move || service.submit(&mut form).map(|mailbox| (form, mailbox))).await?;
    drop(upload);

    let ignored = ignored_header(&form.ignored);
    if form.streams {
        return Ok((ignored, events(mailbox)).into_response());
    }
    loop {
        if let (_, Event::Finished(_, transcript)) = mailbox.next().await? {
            return Ok((ignored, whole(&transcript, &form)).into_response());
        }
    }
}

fn whole(transcript: &Transcript, form: &Form) -> Response {
    let usage = json!({"type": "duration", "seconds": transcript.duration.as_secs_f64().ceil() as u64});
    match form.format {
        Format::Json => Json(json!({"text": transcript.text(), "usage": usage})).into_response(),
        Format::Text => format!("{}\n", transcript.text()).into_response(),
        Format::Subtitles(format) => transcript.subtitles(format).into_response(),
        Format::VerboseJson => {
            let mut answer = transcript.to_json();
            answer["usage"] = usage;
            // OpenAI gives the language of the text.
            if transcript.is_translated {
                answer["language"] = Language::ENGLISH.name().into();
            }
            Json(answer).into_response()
        }
    }
}

/// A delta for each window, and then all of the text.
fn events(mailbox: Mailbox<Event>) -> Response {
    sse::events(stream::try_unfold((mailbox, true), |(mut mailbox, is_first)| async move {
        if mailbox.is_finished() {
            return Ok(None);
        }
        let event = match mailbox.next().await?.1 {
            Event::Segments(_, segments) => {
                let text: String = segments.iter().map(|segment| &*segment.text).collect();
                json!({"type": "transcript.text.delta", "delta": if is_first { text.trim_start() } else { &text }})
            }
            Event::Finished(_, transcript) => json!({"type": "transcript.text.done", "text": transcript.text()}),
            _ => return Err(ApiError::internal("the batch gave an unknown event")),
        };
        Ok(Some((sse::event(event), (mailbox, false))))
    }))
}
