//! The harmonic source (Wang and Yamagishi, 2019) and its STFT. They run on the host, as ggml has no arctangent.

use std::f32::consts::TAU;

use ggml_common::Result;
use ggml_rs::{Loader, share_out};

use super::sizes::{FRAME_SAMPLES, SAMPLE_RATE};

pub(super) const WINDOW: usize = 20;
pub(crate) const HOP: usize = 5;
pub(crate) const BINS: usize = WINDOW / 2 + 1;

const HARMONICS: usize = 9;
const AMPLITUDE: f32 = 0.1;
/// A pitch of up to this many hertz stands for none.
const UNVOICED: f32 = 10.0;
/// The deviation of each harmonic's noise in training, with and without a pitch.
const VOICED_NOISE: f32 = 0.003;
const UNVOICED_NOISE: f32 = AMPLITUDE / 3.0;
/// The samples for each value of the pitch.
const STEP: usize = FRAME_SAMPLES / 2;
/// The samples that a thread takes at a time.
const PART: usize = 8 * STEP;
/// More take longer to start than they save.
const MAX_THREADS: usize = 8;

/// How much of each harmonic is taken.
#[derive(Debug)]
pub(crate) struct Source {
    weights: Vec<f32>,
    bias: f32,
    threads: usize,
}

impl Source {
    pub(super) fn load(loader: &Loader) -> Result<Self> {
        let read = |name, count| loader.read(name, [count])?.to_f32();
        Ok(Self {
            weights: read("weight", HARMONICS)?,
            bias: read("bias", 1)?[0],
            threads: loader.device().threads().min(MAX_THREADS),
        })
    }

    /// `[samples / HOP + 1, 2 * BINS]`: magnitudes, then phases. A standard normal `noise` is as strong as in training.
    pub(crate) fn spectrum(&self, pitch: &[f32], noise: impl FnMut() -> f32) -> Vec<f32> {
        transform(&self.wave(pitch, noise), self.threads)
    }

    fn wave(&self, pitch: &[f32], noise: impl FnMut() -> f32) -> Vec<f32> {
        // The phases at the middle of each step. They grow large, so they are rounded just as the export rounds them.
        let mut turns = [0.0; HARMONICS];
        let advance = |&hertz: &f32| {
            for (harmonic, turns) in turns.iter_mut().enumerate() {
                let each_sample = hertz * (harmonic + 1) as f32 / SAMPLE_RATE as f32;
                *turns += each_sample - each_sample.floor();
            }
            turns.map(|turns| turns * TAU * STEP as f32)
        };
        let phases: Vec<_> = pitch.iter().map(advance).collect();
        // The weighted sum of the harmonics' noises is one noise.
        let (last, spread) = (pitch.len() - 1, self.weights.iter().map(|weight| weight * weight).sum::<f32>().sqrt());

        let sample = |at: usize, noise: f32| {
            if pitch[at / STEP] <= UNVOICED {
                return (self.bias + noise * spread * UNVOICED_NOISE).tanh();
            }
            let place = ((at as f32 + 0.5) / STEP as f32 - 0.5).clamp(0.0, last as f32);
            let (before, after, share) = (phases[place as usize], phases[last.min(place as usize + 1)], place.fract());
            let sine = |harmonic: usize| (before[harmonic] * (1.0 - share) + after[harmonic] * share).sin();
            let sum: f32 = self.weights.iter().enumerate().map(|(harmonic, weight)| sine(harmonic) * weight).sum();
            (AMPLITUDE * sum + self.bias + noise * spread * VOICED_NOISE).tanh()
        };
        let mut wave: Vec<_> = std::iter::repeat_with(noise).take(pitch.len() * STEP).collect();
        share_out(wave.chunks_mut(PART).enumerate(), self.threads, |parts| {
            for (part, values) in parts {
                (part * PART..).zip(values).for_each(|(at, value)| *value = sample(at, *value));
            }
        });
        wave
    }
}

/// The real and imaginary parts of one value of the STFT's basis, under a periodic Hann window.
pub(super) fn stft_basis(bin: usize, sample: usize) -> [f64; 2] {
    let angle = |turns: usize| std::f64::consts::TAU * (turns % WINDOW) as f64 / WINDOW as f64;
    let (window, (sine, cosine)) = (0.5 - 0.5 * angle(sample).cos(), angle(bin * sample).sin_cos());
    [window * cosine, -window * sine]
}

/// Windows are centred on each hop, with the wave reflected at its ends.
fn transform(wave: &[f32], threads: usize) -> Vec<f32> {
    /// Less than this is rounding, which must not decide a phase.
    const ZERO: f64 = 1e-12;

    let (half, end) = (WINDOW / 2, wave.len() - 1);
    let padded = wave[1..=half].iter().rev().chain(wave).chain(wave[end - half..end].iter().rev());
    let padded: Vec<_> = padded.map(|&sample| f64::from(sample)).collect();
    let basis: [[_; BINS]; WINDOW] = std::array::from_fn(|sample| std::array::from_fn(|bin| stft_basis(bin, sample)));
    let of_window = |window: &[f64]| {
        let mut sums = [[0.0; 2]; BINS];
        for (sample, waves) in window.iter().zip(&basis) {
            sums.as_flattened_mut().iter_mut().zip(waves.as_flattened()).for_each(|(sum, wave)| *sum += sample * wave);
        }
        let sums = sums.map(|parts| parts.map(|part| if part.abs() < ZERO { 0.0 } else { part as f32 }));
        [sums.map(|[real, imaginary]| real.hypot(imaginary)), sums.map(|[real, imaginary]| imaginary.atan2(real))]
    };
    let mut spectrum = vec![[[0.0; BINS]; 2]; wave.len() / HOP + 1];
    share_out(spectrum.chunks_mut(PART / HOP).enumerate(), threads, |parts| {
        for (part, rows) in parts {
            let windows = padded[part * PART..].windows(WINDOW).step_by(HOP);
            rows.iter_mut().zip(windows).for_each(|(row, window)| *row = of_window(window));
        }
    });
    spectrum.into_flattened().into_flattened()
}
