//! One call's websocket: it decodes what comes in, and encodes what goes out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use ggml_audio::{Encoder, Format, OpusReader};
use ggml_models::moshi::{FRAME_SAMPLES, SAMPLE_RATE};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::sync::CancellationToken;

use super::lag::LagMeter;
use super::metrics::CallMetrics;
use super::protocol::{AUDIO, Ending, HANDSHAKE, METADATA, TEXT, VERSIONS, message};
use super::query::Query;
use super::registry::{CallHandle, Event, Registry};
use super::voices::VoicePrompts;
use crate::connections::linger;

/// Two minutes of speech.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// How long a client gets to take the last messages.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

type Socket = WebSocketStream<TokioIo<Upgraded>>;
type Sink = SplitSink<Socket, Message>;

/// What all the websockets share.
#[derive(Clone)]
pub struct Endpoint {
    pub registry: Arc<Registry>,
    pub voices: VoicePrompts,
    pub idle_timeout: Duration,
    pub metrics: CallMetrics,
}

pub async fn serve(endpoint: &Endpoint, connection: Upgraded, query: &str, stopping: &CancellationToken) {
    let most = Some(MAX_MESSAGE_BYTES);
    let limits = WebSocketConfig::default().max_message_size(most).max_frame_size(most).read_buffer_size(16 << 10);
    // Every ping is answered, also to a client that reads nothing.
    let limits = limits.write_buffer_size(0).max_write_buffer_size(MAX_MESSAGE_BYTES);
    let (mut sink, mut stream) =
        Socket::from_raw_socket(TokioIo::new(connection), Role::Server, Some(limits)).await.split();
    let outcome = stopping.run_until_cancelled(converse(endpoint, query, &mut sink, &mut stream)).await;
    // The place is already free, so a client that sees the close can call again.
    let ending = outcome.unwrap_or(Err(Ending::Stopping)).err().unwrap_or(Ending::Done);
    endpoint.metrics.ended.with_label_values(&[ending.label()]).inc();
    // Kyutai's clients do not show the protocol's error.
    if let Some(problem) = ending.problem().filter(|_| !matches!(ending, Ending::Stopping)) {
        tracing::warn!("a call was ended: {}", problem.replace(char::is_control, " "));
    }
    let close = async {
        for message in ending.messages() {
            let _ = sink.send(message).await;
        }
        let mut socket = sink.reunite(stream).ok()?;
        let _ = socket.flush().await;
        linger(socket.get_mut()).await.ok()
    };
    let _ = timeout(CLOSE_TIMEOUT, close).await;
}

async fn converse(
    endpoint: &Endpoint,
    query: &str,
    sink: &mut Sink,
    stream: &mut SplitStream<Socket>,
) -> Result<(), Ending> {
    let query = Query::parse(query, &endpoint.voices).map_err(Ending::Refused)?;
    let (call, events) = endpoint.registry.connect(query.options.clone())?;
    tokio::select! {
        outcome = listen(&call, stream) => outcome,
        outcome = speak(endpoint, &query, &call, events, sink) => outcome,
    }
}

/// Audio that comes before the handshake is kept, as it holds the stream's headers. Other kinds of message are discarded.
async fn listen(call: &CallHandle, stream: &mut SplitStream<Socket>) -> Result<(), Ending> {
    let (mut reader, mut pending) = (OpusReader::new(SAMPLE_RATE).map_err(Ending::failed)?, Vec::new());
    loop {
        match stream.next().await {
            Some(Ok(Message::Binary(bytes))) if bytes.first() == Some(&AUDIO) => reader.push(&bytes[1..]),
            Some(Err(Error::Capacity(_))) => return Err(Ending::TooLarge(MAX_MESSAGE_BYTES)),
            Some(Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake))) => return Ok(()),
            Some(Err(error @ (Error::Protocol(_) | Error::Utf8(_)))) => return Err(Ending::refused(error)),
            Some(Ok(Message::Close(_)) | Err(_)) | None => return Ok(()),
            Some(Ok(_)) => continue,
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
