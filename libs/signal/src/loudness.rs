//! Brings speech to a loudness, as ITU-R BS.1770 measures it.

use std::ops::RangeInclusive;

use ebur128::{EbuR128, Mode};

use crate::Resampler;

/// The loudnesses that speech can be brought to, in LUFS.
pub const LOUDNESSES: RangeInclusive<f32> = -40.0..=-12.0;

/// -1.5 dB, which leaves room for a lossy codec.
const CEILING: f32 = 0.84;
/// Finds the true peaks, which lie between samples.
const OVERSAMPLING: u32 = 4;
/// The seconds in which the limiter's gain could go all the way down, and up again.
const ATTACK: f32 = 0.005;
const RELEASE: f32 = 0.03;
/// The limiter takes loudness away, so the gain is corrected until it is this close, in dB.
const TOLERANCE: f32 = 0.05;
const MAX_TRIES: usize = 8;

/// Scales a whole sentence or more to `lufs`, and limits its peaks. Silence is left as it is.
pub fn level(samples: &mut [f32], sample_rate: u32, lufs: f32) {
    let (original, peaks, mut gain) = (samples.to_vec(), true_peaks(samples, sample_rate), 1.0);
    for tries in 0..MAX_TRIES {
        let Some(shortfall) = loudness(samples, sample_rate).map(|loudness| lufs - loudness) else { return };
        if tries > 0 && shortfall.abs() < TOLERANCE {
            return;
        }
        gain *= 10_f32.powf(shortfall / 20.0);
        for ((sample, original), limit) in samples.iter_mut().zip(&original).zip(limiter(&peaks, gain, sample_rate)) {
            *sample = original * gain * limit;
        }
    }
}

fn loudness(samples: &[f32], sample_rate: u32) -> Option<f32> {
    let mut meter = EbuR128::new(1, sample_rate, Mode::I).ok()?;
    // The meter takes blocks of 400 ms, and a word may be shorter.
    let pause = vec![0.0; sample_rate as usize / 5];
    [&pause, samples, &pause].into_iter().try_for_each(|part| meter.add_frames_f32(part)).ok()?;
    meter.loudness_global().ok().filter(|loudness| loudness.is_finite()).map(|loudness| loudness as f32)
}

/// The largest magnitude between each sample and the next.
fn true_peaks(samples: &[f32], sample_rate: u32) -> Vec<f32> {
    let resampler = Resampler::new(sample_rate, sample_rate.saturating_mul(OVERSAMPLING));
    let fine = resampler.map(|mut it| [it.push(samples), it.finish()].concat()).unwrap_or_default();
    let between = fine.chunks(OVERSAMPLING as usize).chain(std::iter::repeat(&[][..]));
    samples
        .iter()
        .zip(between)
        .map(|(sample, between)| between.iter().fold(sample.abs(), |peak, it| peak.max(it.abs())))
        .collect()
}

/// The factor for each sample that keeps `peaks` under the ceiling after `gain`.
fn limiter(peaks: &[f32], gain: f32, sample_rate: u32) -> Vec<f32> {
    let ramp = |seconds: f32| {
        let step = 1.0 / (seconds * sample_rate as f32);
        move |last: f32, gain: &mut f32| {
            *gain = gain.min(last + step);
            *gain
        }
    };
    let mut gains: Vec<f32> = peaks.iter().map(|peak| (CEILING / (peak * gain)).min(1.0)).collect();
    gains.iter_mut().fold(1.0, ramp(RELEASE));
    gains.iter_mut().rev().fold(1.0, ramp(ATTACK));
    gains
}
