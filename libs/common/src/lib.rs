//! What the models share: the speech interface, errors, sampling, and downloads behind the `hub` feature.

#![forbid(unsafe_code)]

mod batch;
mod convert;
mod error;
#[cfg(feature = "hub")]
mod hub;
mod load;
mod locate;
mod progress;
mod request;
pub mod sampling;
mod speech;
pub mod text;
mod tts;
mod voice;

pub use batch::{SpeechBatch, SpeechEvent, SpeechId, SpeechSummary};
pub use convert::{Format, check_target, write_tensors};
pub use error::{Error, Result};
pub use ggml_hub::Name as HubName;
pub use load::{LoadOptions, config_path, parse_json, read_json};
pub use locate::locate;
pub use progress::{Progress, Reporter, Stage};
pub use request::Request;
pub use speech::{Speech, SpeechSource, SpeechStats, check_finite};
pub use tts::{Tts, TtsInfo};
pub use voice::Voice;
