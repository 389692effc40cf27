//! Moshi's websocket messages. Each is binary, and its first byte is its kind.

use tokio_tungstenite::tungstenite::Message;

pub const HANDSHAKE: u8 = 0;
pub const AUDIO: u8 = 1;
pub const TEXT: u8 = 2;
pub const METADATA: u8 = 4;
pub const ERROR: u8 = 5;

/// The handshake's versions of the protocol and of the model.
pub const VERSIONS: [u8; 8] = [0; 8];

pub fn message(kind: u8, payload: impl AsRef<[u8]>) -> Message {
    Message::binary([&[kind], payload.as_ref()].concat())
}
