//! What a loaded model says about itself.

use ggml_common::Error;

/// Facts about a speech model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TtsInfo {
    /// The architecture's name.
    pub name: String,
    /// Samples a second. Audio is mono.
    pub sample_rate: u32,
    /// Whether the model draws tokens one at a time, and so takes the token options of a [`Request`](crate::Request).
    pub draws_tokens: bool,
    /// Whether the model takes [`Request::speed`](crate::Request::speed).
    pub takes_speed: bool,
    /// Whether the model follows [`Request::script`](crate::Request::script), and so takes the script options.
    pub follows_script: bool,
    /// How many of the requests that take turns in a [batch](crate::Tts::speech_batch) it computes at once, each on a thread.
    pub speeches_at_once: usize,
}

impl TtsInfo {
    /// A model that takes no token options, no speed and no script options.
    pub fn new(name: impl Into<String>, sample_rate: u32) -> Self {
        Self {
            name: name.into(),
            sample_rate,
            draws_tokens: false,
            takes_speed: false,
            follows_script: false,
            speeches_at_once: 1,
        }
    }

    /// The error for a `name` that is none of the model's `known` voices.
    pub fn unknown_voice(&self, name: &str, known: &[String]) -> Error {
        let known =
            if known.is_empty() { "it has no named voices".into() } else { format!("try {}", known.join(", ")) };
        Error::Request(format!("{} has no voice called {name:?}: {known}", self.name))
    }
}
