//! Moshi's websocket messages. Each is binary, and its first byte is its kind.

use std::fmt::Display;

use ggml_models::text::floor_char_boundary;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

pub const HANDSHAKE: u8 = 0;
pub const AUDIO: u8 = 1;
pub const TEXT: u8 = 2;
pub const METADATA: u8 = 4;
const ERROR: u8 = 5;

/// What a close frame has room for.
const MAX_REASON_BYTES: usize = 123;

/// The handshake's versions of the protocol and of the model.
pub const VERSIONS: [u8; 8] = [0; 8];

pub fn message(kind: u8, payload: impl AsRef<[u8]>) -> Message {
    Message::binary([&[kind], payload.as_ref()].concat())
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
    pub fn label(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Busy(_) => "busy",
            Self::Refused(_) | Self::TooLarge(_) => "refused",
            Self::Failed(_) => "failed",
            Self::Stopping => "stopping",
        }
    }

    pub fn problem(&self) -> Option<String> {
        match self {
            Self::Done => None,
            Self::Busy(most) => Some(format!("the server is busy: --max-calls is {most}; try again shortly")),
            Self::Refused(problem) | Self::Failed(problem) => Some(problem.clone()),
            Self::TooLarge(most) => Some(format!("a message is too large: the limit is {most} bytes")),
            Self::Stopping => Some("the server is stopping".into()),
        }
    }

    /// The protocol's error, if there is one, and then the websocket's own close.
    pub fn messages(&self) -> impl Iterator<Item = Message> + use<> {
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
        let close = Message::Close(Some(CloseFrame { code, reason }));
        self.problem().map(|problem| message(ERROR, problem)).into_iter().chain([close])
    }
}
