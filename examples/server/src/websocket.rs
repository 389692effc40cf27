//! How a call's websocket opens and closes, whichever protocol it speaks.

use std::fmt::Display;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use ggml_models::text::floor_char_boundary;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use prometheus::IntCounterVec;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::access::offered_protocols;
use crate::connections::{Drain, linger};
use crate::error::{ApiError, ApiResult};

/// How long a client gets to take the last messages.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// What a close frame has room for.
const MAX_REASON_BYTES: usize = 123;

type Socket = WebSocketStream<TokioIo<Upgraded>>;
pub type Sink = SplitSink<Socket, Message>;
pub type Stream = SplitStream<Socket>;

pub trait Protocol: Send + 'static {
    /// A page that sends its key as a subprotocol needs another for the server to pick.
    const SUBPROTOCOL: &str;
    const MAX_MESSAGE_BYTES: usize;

    /// Holds the call. Dropping the future must free its place.
    fn converse(&self, sink: &mut Sink, stream: &mut Stream) -> impl Future<Output = Result<(), Ending>> + Send;

    /// What tells the client why its call is over.
    fn error(ending: &Ending, problem: String) -> Message;

    /// Counts calls by how they ended.
    fn endings(&self) -> &IntCounterVec;
}

/// A page cannot read why an upgrade was refused, so all that concerns the call is said on the websocket.
pub fn accept<P: Protocol>(mut request: Request, drain: Drain, protocol: P) -> ApiResult<Response> {
    let mut response = create_response_with_body(&request, Body::empty)
        .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format_args!("this route is a websocket. {error}")))?;
    if offered_protocols(request.headers()).any(|offered| offered == P::SUBPROTOCOL) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(P::SUBPROTOCOL));
    }
    let upgrade = hyper::upgrade::on(&mut request);
    drain.tasks.spawn(async move {
        let Ok(connection) = upgrade.await else { return };
        let most = Some(P::MAX_MESSAGE_BYTES);
        let limits = WebSocketConfig::default().max_message_size(most).max_frame_size(most).read_buffer_size(16 << 10);
        // Every ping is answered, also to a client that reads nothing.
        let limits = limits.write_buffer_size(0).max_write_buffer_size(P::MAX_MESSAGE_BYTES);
        let (mut sink, mut stream) =
            Socket::from_raw_socket(TokioIo::new(connection), Role::Server, Some(limits)).await.split();
        let outcome = drain.has_begun.run_until_cancelled(protocol.converse(&mut sink, &mut stream)).await;
        // The place is already free, so a client that sees the close can call again.
        let ending = outcome.unwrap_or(Err(Ending::Stopping)).err().unwrap_or(Ending::Done);
        protocol.endings().with_label_values(&[ending.label()]).inc();
        // Not all clients show the protocol's error.
        if let Some(problem) = ending.problem().filter(|_| !matches!(ending, Ending::Stopping)) {
            tracing::warn!("a call was ended: {}", problem.replace(char::is_control, " "));
        }
        let error = ending.problem().map(|problem| P::error(&ending, problem));
        let farewell = error.into_iter().chain([ending.close_frame()]).collect();
        let _ = timeout(CLOSE_TIMEOUT, close(sink, stream, farewell)).await;
    });
    Ok(response)
}

async fn close(mut sink: Sink, stream: Stream, farewell: Vec<Message>) -> Option<()> {
    for message in farewell {
        let _ = sink.send(message).await;
    }
    let mut socket = sink.reunite(stream).ok()?;
    let _ = socket.flush().await;
    linger(socket.get_mut()).await.ok()
}

/// The client's next message. No message is lost if the future is dropped.
pub async fn receive<P: Protocol>(stream: &mut Stream) -> Result<Message, Ending> {
    match stream.next().await {
        Some(Err(Error::Capacity(_))) => Err(Ending::TooLarge(P::MAX_MESSAGE_BYTES)),
        Some(Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake))) => Err(Ending::Done),
        Some(Err(error @ (Error::Protocol(_) | Error::Utf8(_)))) => Err(Ending::refused(error)),
        Some(Ok(Message::Close(_)) | Err(_)) | None => Err(Ending::Done),
        Some(Ok(message)) => Ok(message),
    }
}

/// Why a call is over.
#[derive(Clone, Debug)]
pub enum Ending {
    /// The client left, or has had the steps that it asked for.
    Done,
    /// All of this many places are taken.
    Busy(usize),
    /// The client's query or stream is at fault.
    Refused(String),
    /// A message was longer than this.
    TooLarge(usize),
    Failed(String),
    Stopping,
}

impl Ending {
    pub fn refused(problem: impl Display) -> Self {
        Self::Refused(problem.to_string())
    }

    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    /// Its name in the metrics.
    fn label(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Busy(_) => "busy",
            Self::Refused(_) | Self::TooLarge(_) => "refused",
            Self::Failed(_) => "failed",
            Self::Stopping => "stopping",
        }
    }

    fn problem(&self) -> Option<String> {
        match self {
            Self::Done => None,
            Self::Busy(most) => Some(format!("the server is busy: --max-calls is {most}; try again shortly")),
            Self::Refused(problem) | Self::Failed(problem) => Some(problem.clone()),
            Self::TooLarge(most) => Some(format!("a message is too large: the limit is {most} bytes")),
            Self::Stopping => Some("the server is stopping".into()),
        }
    }

    fn close_frame(&self) -> Message {
        let code = match self {
            Self::Done => CloseCode::Normal,
            Self::Busy(_) => CloseCode::Again,
            Self::Refused(_) => CloseCode::Policy,
            Self::TooLarge(_) => CloseCode::Size,
            Self::Failed(_) => CloseCode::Error,
            Self::Stopping => CloseCode::Away,
        };
        let reason = self.problem().unwrap_or_default();
        let reason = reason[..floor_char_boundary(&reason, MAX_REASON_BYTES)].into();
        Message::Close(Some(CloseFrame { code, reason }))
    }
}
