//! The interface of text-to-speech models: requests, voices and streamed audio.

#![forbid(unsafe_code)]

mod batch;
mod family;
mod info;
mod request;
mod speech;
mod tts;
mod voice;

pub use batch::{SpeechBatch, SpeechEvent, SpeechSummary};
pub use family::SpeechFamily;
pub use info::TtsInfo;
pub use request::Request;
pub use speech::{Speech, SpeechSource, SpeechStats, check_finite};
pub use tts::Tts;
pub use voice::Voice;
