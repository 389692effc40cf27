//! The samples that a decoder has read.

use ggml_signal::SAMPLE_RATES;

use super::problem::ClipProblem;

/// A gibibyte. At the highest rates, a small compressed file could otherwise fill the memory.
const MAX_SAMPLES: u32 = 1 << 28;

/// A recording, mixed down to one channel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Clip {
    /// At least one, all finite, with full scale at -1 and 1.
    pub samples: Vec<f32>,
    /// In Hz, within [`ggml_signal::SAMPLE_RATES`].
    pub sample_rate: u32,
}

impl Clip {
    pub(super) fn empty(sample_rate: u32) -> Result<Self, ClipProblem> {
        if !SAMPLE_RATES.contains(&sample_rate) {
            let (lowest, highest) = SAMPLE_RATES.into_inner();
            let rate = format!("a sample rate of {sample_rate} Hz (the range is {lowest} to {highest})");
            return Err(ClipProblem::Unsupported(rate));
        }
        Ok(Self { samples: Vec::new(), sample_rate })
    }

    /// Appends the mean of each frame.
    pub(super) fn append(
        &mut self,
        interleaved: &[f32],
        channels: usize,
        most_seconds: f64,
    ) -> Result<(), ClipProblem> {
        if !interleaved.iter().all(|sample| sample.is_finite()) {
            return Err(ClipProblem::NotFinite);
        }
        let mean = |frame: &[f32]| (frame.iter().copied().map(f64::from).sum::<f64>() / channels as f64) as f32;
        self.samples.extend(interleaved.chunks_exact(channels).map(mean));
        let seconds = self.samples.len() as f64 / f64::from(self.sample_rate);
        let most_seconds = most_seconds.min(f64::from(MAX_SAMPLES / self.sample_rate));
        if seconds <= most_seconds { Ok(()) } else { Err(ClipProblem::TooLong(most_seconds)) }
    }
}
