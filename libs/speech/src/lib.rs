//! The interface of text-to-speech models: requests, voices and streamed audio.

#![forbid(unsafe_code)]

mod batch;
mod family;
mod info;
mod mark;
mod request;
mod speech;
mod subtitles;
mod timeline;
mod tts;
mod voice;
mod voice_info;

pub use batch::{SpeechBatch, SpeechEvent, SpeechSummary};
pub use family::SpeechFamily;
pub use info::TtsInfo;
pub use mark::{Mark, Sentence, Word};
pub use request::Request;
pub use speech::{Speech, SpeechSource, SpeechStats, check_finite, warn_once};
pub use subtitles::{SubtitleFormat, Subtitles};
pub use timeline::Timeline;
pub use tts::Tts;
pub use voice::Voice;
pub use voice_info::VoiceInfo;
