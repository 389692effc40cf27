//! One call's websocket: it decodes what comes in, and encodes what goes out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::SinkExt;
use ggml_audio::{Encoder, Format, OpusReader};
use ggml_models::moshi::{FRAME_SAMPLES, SAMPLE_RATE};
use prometheus::IntCounterVec;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use super::CallService;
use super::lag::LagMeter;
use super::metrics::CallMetrics;
use super::protocol::{AUDIO, ERROR, HANDSHAKE, METADATA, TEXT, VERSIONS, message};
use super::query::Query;
use super::registry::{CallHandle, Event, Registry};
use super::voices::VoicePrompts;
use crate::websocket::{Ending, Protocol, Sink, Stream, receive};

/// What all the websockets share.
#[derive(Clone)]
pub struct Endpoint {
    pub registry: Arc<Registry>,
    pub voices: VoicePrompts,
    pub idle_timeout: Duration,
    pub metrics: CallMetrics,
}

pub struct Call {
    pub service: Arc<CallService>,
    pub query: String,
}

impl Protocol for Call {
    const SUBPROTOCOL: &str = "moshi";
    /// Two minutes of speech.
    const MAX_MESSAGE_BYTES: usize = 1 << 20;

    async fn converse(&self, sink: &mut Sink, stream: &mut Stream) -> Result<(), Ending> {
        let endpoint = &self.service.endpoint;
        let query = Query::parse(&self.query, &endpoint.voices).map_err(Ending::Refused)?;
        let (call, events) = endpoint.registry.connect(query.options.clone())?;
        tokio::select! {
            outcome = listen(&call, stream) => outcome,
            outcome = speak(endpoint, &query, &call, events, sink) => outcome,
        }
    }

    fn error(_: &Ending, problem: String) -> Message {
        message(ERROR, problem)
    }

    fn endings(&self) -> &IntCounterVec {
        &self.service.endpoint.metrics.ended
    }
}

/// Audio that comes before the handshake is kept, as it holds the stream's headers. Other kinds of message are discarded.
async fn listen(call: &CallHandle, stream: &mut Stream) -> Result<(), Ending> {
    let (mut reader, mut pending) = (OpusReader::new(SAMPLE_RATE).map_err(Ending::failed)?, Vec::new());
    loop {
        match receive::<Call>(stream).await? {
            Message::Binary(bytes) if bytes.first() == Some(&AUDIO) => reader.push(&bytes[1..]),
            _ => continue,
        }
        let arrived = Instant::now();
        while let Some(samples) = reader.next_packet().map_err(Ending::refused)? {
            pending.extend_from_slice(samples);
            while pending.len() >= FRAME_SAMPLES {
                call.hear(pending.drain(..FRAME_SAMPLES).collect(), arrived);
            }
            // One message can hold an hour of packets, and other connections share this thread.
            yield_now().await;
        }
    }
}

async fn speak(
    endpoint: &Endpoint,
    query: &Query,
    call: &CallHandle,
    mut events: UnboundedReceiver<Event>,
    sink: &mut Sink,
) -> Result<(), Ending> {
    let mut encoder = Encoder::new(Format::Opus, SAMPLE_RATE).map_err(Ending::failed)?;
    let mut meter = LagMeter::new(call.id, endpoint.registry.max_lag, query.reports_lag);
    // A prompt takes as long as it takes, and clients are silent until it is done.
    let mut limit = Duration::MAX;
    while query.max_steps.is_none_or(|most| meter.answered < most.get()) {
        let idle = |_| Ending::refused(format_args!("no audio has come for {limit:?}"));
        match timeout(limit, events.recv()).await.map_err(idle)?.ok_or(Ending::Stopping)? {
            Event::Ready => {
                limit = endpoint.idle_timeout;
                send(sink, [message(HANDSHAKE, VERSIONS)]).await?;
            }
            Event::Answer(answer) => {
                let audio = encoder.push(&answer.reply.samples).map_err(Ending::failed)?;
                let dropped_before = meter.dropped;
                let report = meter.count(&answer).map(|report| report.to_string()).unwrap_or_default();
                endpoint.metrics.dropped.inc_by(meter.dropped - dropped_before);
                let parts = [(METADATA, report.into_bytes()), (AUDIO, audio), (TEXT, answer.reply.text.into_bytes())];
                send(
                    sink,
                    parts.into_iter().filter(|part| !part.1.is_empty()).map(|(kind, bytes)| message(kind, bytes)),
                )
                .await?;
                call.sent();
            }
            Event::Ended(ending) => return Err(ending),
        }
    }
    Ok(())
}

/// It fails only if the client has gone.
async fn send(sink: &mut Sink, messages: impl IntoIterator<Item = Message>) -> Result<(), Ending> {
    sink.send_all(&mut futures_util::stream::iter(messages.into_iter().map(Ok))).await.map_err(|_| Ending::Done)
}
