//! Where a decoder's samples go.

use std::io::ErrorKind;

use ggml_signal::SAMPLE_RATES;

use super::problem::ClipProblem;

/// Checks samples, mixes them down to one channel, and passes them on with their rate.
pub(super) struct Sink<'a> {
    /// Says whether to go on.
    take: &'a mut dyn FnMut(&[f32], u32) -> bool,
    /// How many it has passed on.
    pub count: u64,
    rate: Option<u32>,
}

impl<'a> Sink<'a> {
    pub fn new(take: &'a mut dyn FnMut(&[f32], u32) -> bool) -> Self {
        Self { take, count: 0, rate: None }
    }

    pub fn push(&mut self, interleaved: &[f32], channels: usize, rate: u32) -> Result<(), ClipProblem> {
        if !SAMPLE_RATES.contains(&rate) {
            let (lowest, highest) = SAMPLE_RATES.into_inner();
            let rate = format!("a sample rate of {rate} Hz (the range is {lowest} to {highest})");
            return Err(ClipProblem::Unsupported(rate));
        }
        if *self.rate.get_or_insert(rate) != rate || channels == 0 {
            return Err(ClipProblem::damaged("its frames disagree with its header"));
        }
        if !interleaved.iter().all(|sample| sample.is_finite()) {
            return Err(ClipProblem::NotFinite);
        }
        let mean = |frame: &[f32]| (frame.iter().copied().map(f64::from).sum::<f64>() / channels as f64) as f32;
        let samples: Vec<f32> = interleaved.chunks_exact(channels).map(mean).collect();
        self.count += samples.len() as u64;
        if (self.take)(&samples, rate) { Ok(()) } else { Err(ClipProblem::Io(ErrorKind::BrokenPipe.into())) }
    }
}
