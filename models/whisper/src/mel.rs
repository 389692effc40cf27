//! The log-mel spectrogram that the encoder takes.

use ggml_rs::share_out;
use ggml_signal::PowerSpectrum;

use crate::SAMPLE_RATE;

/// Frames of 25 ms, one every 10 ms.
const FRAME: usize = 400;
pub(crate) const HOP: usize = 160;
/// The encoder's stem halves the frames.
pub(crate) const SAMPLES_PER_POSITION: usize = 2 * HOP;

/// About a millisecond of work, which is worth starting a thread for.
const FRAMES_A_PART: usize = 300;

const LEAST_POWER: f32 = 1e-10;
/// Values more than this many powers of ten under the highest are raised.
const RANGE: f32 = 8.0;

/// Triangles of equal area on Slaney's mel scale, up to the Nyquist frequency.
#[derive(Debug)]
pub(crate) struct MelFilters {
    /// Each one's first bin, and its weights from there.
    filters: Vec<(usize, Vec<f32>)>,
    spectrum: PowerSpectrum,
}

impl MelFilters {
    pub(crate) fn new(count: usize) -> Self {
        // The scale is linear up to 1,000 Hz, which is 15 mels, and logarithmic above.
        let (step, rate) = (6.4_f64.ln() / 27.0, f64::from(SAMPLE_RATE));
        let hertz = |mel: f64| if mel < 15.0 { mel * 200.0 / 3.0 } else { 1000.0 * (step * (mel - 15.0)).exp() };
        let top = 15.0 + (rate / 2000.0).ln() / step;
        let filter = |index: usize| {
            let [low, centre, high] = [0, 1, 2].map(|edge| hertz(top * (index + edge) as f64 / (count + 1) as f64));
            let weights = (0..=FRAME / 2).map(|bin| {
                let at = bin as f64 * rate / FRAME as f64;
                (((at - low) / (centre - low)).min((high - at) / (high - centre)) * 2.0 / (high - low)) as f32
            });
            let first = weights.clone().position(|weight| weight > 0.0).unwrap_or(0);
            (first, weights.filter(|&weight| weight > 0.0).collect())
        };
        Self { filters: (0..count).map(filter).collect(), spectrum: PowerSpectrum::new(FRAME, FRAME) }
    }

    /// `[window / HOP, mels]`, for `samples` with silence after them up to `window`.
    pub(crate) fn spectrogram(&self, samples: &[f32], window: usize, threads: usize) -> Vec<f32> {
        // Frames are centred, and both ends are mirrored.
        let margin = FRAME / 2;
        let mut padded = vec![0.0; window + FRAME];
        padded[margin..][..samples.len()].copy_from_slice(samples);
        for distance in 1..=margin {
            padded[margin - distance] = padded[margin + distance];
            padded[margin + window - 1 + distance] = padded[margin + window - 1 - distance];
        }

        let (mels, frames) = (self.filters.len(), window / HOP);
        let mut values = vec![LEAST_POWER.log10(); frames * mels];
        let sounding = (samples.len() + margin).div_ceil(HOP).min(frames);
        share_out(values[..sounding * mels].chunks_mut(FRAMES_A_PART * mels).enumerate(), threads, |parts| {
            parts.for_each(|(part, rows)| self.log_powers(&padded[part * FRAMES_A_PART * HOP..], rows));
        });
        let least = values.iter().copied().fold(f32::MIN, f32::max) - RANGE;
        values.iter_mut().for_each(|value| *value = (value.max(least) + 4.0) / 4.0);
        values
    }

    /// Fills `rows` from the frames that `samples` start with.
    fn log_powers(&self, samples: &[f32], rows: &mut [f32]) {
        let mut spectrum = self.spectrum.clone();
        for (frame, row) in rows.chunks_exact_mut(self.filters.len()).enumerate() {
            let powers = spectrum.of(&samples[frame * HOP..]);
            for (value, (first, weights)) in row.iter_mut().zip(&self.filters) {
                let power: f32 = weights.iter().zip(&powers[*first..]).map(|(weight, power)| weight * power).sum();
                *value = power.max(LEAST_POWER).log10();
            }
        }
    }
}
