//! What the models share: the speech interface, errors, sampling, and downloads behind the `hub` feature.

#![forbid(unsafe_code)]

mod error;
mod load;
mod progress;
pub mod sampling;
mod speech;

pub use error::{Error, Result};
pub use load::{LoadOptions, read_json};
pub use progress::{Progress, Reporter, Stage};
pub use speech::{Request, Speech, SpeechSource, SpeechStats, Tts, TtsInfo};
