//! Joins a model's sentences and the pauses between them, and keeps the time.

use std::mem::take;
use std::time::Duration;

use crate::{Mark, Request};

/// For models: the audio and the marks that are ready to leave.
#[derive(Debug)]
pub struct Timeline {
    sample_rate: u32,
    loudness: Option<f32>,
    /// The samples so far, with those that have left.
    length: u64,
    audio: Vec<f32>,
    /// The model adds to them, and takes them.
    pub marks: Vec<Mark>,
}

impl Timeline {
    /// For a request that has been checked.
    pub fn new(request: &Request, sample_rate: u32) -> Self {
        Self { sample_rate, loudness: request.loudness, length: 0, audio: Vec::new(), marks: Vec::new() }
    }

    /// The time of the next sample.
    pub fn now(&self) -> Duration {
        Duration::from_secs_f64(self.length as f64 / f64::from(self.sample_rate))
    }

    /// Whether [`Self::speech`] sets the loudness, and so needs a sentence or more at a time.
    pub fn levels(&self) -> bool {
        self.loudness.is_some()
    }

    /// Adds what the model said.
    pub fn speech(&mut self, mut samples: Vec<f32>) {
        if let Some(lufs) = self.loudness {
            ggml_signal::level(&mut samples, self.sample_rate, lufs);
        }
        self.length += samples.len() as u64;
        self.audio.append(&mut samples);
    }

    /// Adds a pause.
    pub fn silence(&mut self, length: Duration) {
        let samples = (length * self.sample_rate).as_secs();
        self.length += samples;
        self.audio.resize(self.audio.len() + samples as usize, 0.0);
    }

    /// The audio since the last call.
    pub fn take_audio(&mut self) -> Vec<f32> {
        take(&mut self.audio)
    }
}
