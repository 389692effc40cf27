//! The power spectrum of one frame.

use std::f64::consts::TAU;
use std::fmt;
use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};

/// Takes frames of one length through a periodic Hann window and an FFT.
#[derive(Clone)]
pub struct PowerSpectrum {
    fft: Arc<dyn RealToComplex<f32>>,
    window: Vec<f32>,
    input: Vec<f32>,
    output: Vec<Complex32>,
    scratch: Vec<Complex32>,
    powers: Vec<f32>,
}

impl PowerSpectrum {
    /// For frames of `frame` samples, which are padded with zeros to `size`.
    pub fn new(frame: usize, size: usize) -> Self {
        let fft = RealFftPlanner::new().plan_fft_forward(size.max(frame).max(1));
        Self {
            window: (0..frame).map(|at| (0.5 - 0.5 * (TAU * at as f64 / frame as f64).cos()) as f32).collect(),
            input: fft.make_input_vec(),
            output: fft.make_output_vec(),
            scratch: fft.make_scratch_vec(),
            powers: Vec::new(),
            fft,
        }
    }

    /// The squared magnitudes of the `size / 2 + 1` bins, for the frame that `samples` start with.
    pub fn of(&mut self, samples: &[f32]) -> &[f32] {
        self.input.fill(0.0);
        for ((input, sample), weight) in self.input.iter_mut().zip(samples).zip(&self.window) {
            *input = sample * weight;
        }
        self.fft
            .process_with_scratch(&mut self.input, &mut self.output, &mut self.scratch)
            .expect("the plan made the buffers");
        self.powers.clear();
        self.powers.extend(self.output.iter().map(Complex32::norm_sqr));
        &self.powers
    }
}

impl fmt::Debug for PowerSpectrum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PowerSpectrum").field("frame", &self.window.len()).finish_non_exhaustive()
    }
}
