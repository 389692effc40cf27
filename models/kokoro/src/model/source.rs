//! The harmonic source (Wang and Yamagishi, 2019) and its STFT. They run on the host, as ggml has no arctangent.

use std::f32::consts::TAU;

use ggml_common::Result;
use ggml_rs::{Loader, share_out};

use super::angles::{phase, sine};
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
/// The samples that a thread transforms at a time.
const PART: usize = 8 * STEP;
/// More take longer to start than they save.
const MAX_THREADS: usize = 5;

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

        // Half of a step lies between the same two phases.
        let fill = |half: usize, noises: &mut [f32]| {
            let (step, mut sums) = (half / 2, [0.0; STEP / 2]);
            let is_voiced = pitch[step] > UNVOICED;
            if is_voiced {
                let place =
                    |at: usize| (((half * STEP / 2 + at) as f32 + 0.5) / STEP as f32 - 0.5).clamp(0.0, last as f32);
                let before = half.saturating_sub(1) / 2;
                let shares: [f32; STEP / 2] = std::array::from_fn(|at| place(at) - before as f32);
                for ((weight, from), to) in self.weights.iter().zip(phases[before]).zip(phases[last.min(before + 1)]) {
                    for (sum, share) in sums.iter_mut().zip(&shares) {
                        *sum += sine(from * (1.0 - share) + to * share) * weight;
                    }
                }
            }
            let deviation = if is_voiced { VOICED_NOISE } else { UNVOICED_NOISE };
            for (value, sum) in noises.iter_mut().zip(sums) {
                *value = (AMPLITUDE * sum + self.bias + *value * spread * deviation).tanh();
            }
        };
        let mut wave: Vec<_> = std::iter::repeat_with(noise).take(pitch.len() * STEP).collect();
        share_out(wave.chunks_mut(STEP / 2).enumerate(), self.threads, |halves| {
            halves.for_each(|(half, noises)| fill(half, noises));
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
    let padded: Vec<_> = padded.copied().collect();
    let basis: [[_; BINS]; WINDOW] = std::array::from_fn(|sample| std::array::from_fn(|bin| stft_basis(bin, sample)));
    let of_window = |window: &[f32]| {
        // The basis is even in its real part and odd in the other, about the middle. The window starts at zero.
        let mut sums = basis[half].map(|[real, _]| [f64::from(window[half]) * real, 0.0]);
        for (sample, waves) in basis.iter().enumerate().take(half).skip(1) {
            let (early, late) = (f64::from(window[sample]), f64::from(window[WINDOW - sample]));
            for (sum, wave) in sums.iter_mut().zip(waves) {
                *sum = [sum[0] + (early + late) * wave[0], sum[1] + (early - late) * wave[1]];
            }
        }
        [0, 1].map(|part| sums.map(|sum| if sum[part].abs() < ZERO { 0.0 } else { sum[part] as f32 }))
    };
    let mut spectrum = vec![[[0.0; BINS]; 2]; wave.len() / HOP + 1];
    share_out(spectrum.chunks_mut(PART / HOP).enumerate(), threads, |parts| {
        for (part, rows) in parts {
            let windows = padded[part * PART..].windows(WINDOW).step_by(HOP);
            let (mut real, mut imaginary): (Vec<_>, Vec<_>) =
                windows.take(rows.len()).map(|window| of_window(window).into()).unzip();
            for (x, y) in real.as_flattened_mut().iter_mut().zip(imaginary.as_flattened_mut()) {
                (*x, *y) = ((*x * *x + *y * *y).sqrt(), phase(*x, *y));
            }
            rows.iter_mut().zip(real.into_iter().zip(imaginary)).for_each(|(row, polar)| *row = polar.into());
        }
    });
    spectrum.into_flattened().into_flattened()
}
