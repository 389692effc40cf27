//! What the models share: the speech interface, errors, sampling, and downloads behind the `hub` feature.

#![forbid(unsafe_code)]

mod error;
#[cfg(feature = "hub")]
mod hub;
mod load;
mod locate;
mod progress;
pub mod sampling;
mod speech;
mod voice;

pub use error::{Error, Result};
pub use load::{LoadOptions, config_path, read_json};
pub use locate::locate;
pub use progress::{Progress, Reporter, Stage};
pub use speech::{Request, Speech, SpeechSource, SpeechStats, Tts, TtsInfo};
pub use voice::Voice;
