//! Brings speech to a loudness, as ITU-R BS.1770 measures it.

use std::ops::RangeInclusive;

use ebur128::{EbuR128, Mode};

/// The loudnesses that speech can be brought to, in LUFS.
pub const LOUDNESSES: RangeInclusive<f32> = -40.0..=-12.0;

/// -1.5 dB, which leaves room for peaks between samples.
const CEILING: f32 = 0.84;
/// The seconds in which the limiter's gain could go all the way down, and up again.
const ATTACK: f32 = 0.005;
const RELEASE: f32 = 0.03;
/// The limiter takes loudness away, so the gain is corrected until it is this close, in dB.
const TOLERANCE: f32 = 0.05;
const MAX_TRIES: usize = 8;

/// Scales a whole sentence or more to `lufs`, and limits its peaks. Silence is left as it is.
pub fn level(samples: &mut [f32], sample_rate: u32, lufs: f32) {
    let (original, mut gain) = (samples.to_vec(), 1.0);
    for tries in 0..MAX_TRIES {
        let Some(shortfall) = loudness(samples, sample_rate).map(|loudness| lufs - loudness) else { return };
        if tries > 0 && shortfall.abs() < TOLERANCE {
            return;
        }
        gain *= 10_f32.powf(shortfall / 20.0);
        samples.iter_mut().zip(&original).for_each(|(sample, original)| *sample = original * gain);
        limit(samples, sample_rate);
    }
}

fn loudness(samples: &[f32], sample_rate: u32) -> Option<f32> {
    let mut meter = EbuR128::new(1, sample_rate, Mode::I).ok()?;
    // The meter takes blocks of 400 ms, and a word may be shorter.
    let pause = vec![0.0; sample_rate as usize / 5];
    [&pause, samples, &pause].into_iter().try_for_each(|part| meter.add_frames_f32(part)).ok()?;
    meter.loudness_global().ok().filter(|loudness| loudness.is_finite()).map(|loudness| loudness as f32)
}

fn limit(samples: &mut [f32], sample_rate: u32) {
    let ramp = |seconds: f32| {
        let step = 1.0 / (seconds * sample_rate as f32);
        move |last: f32, gain: &mut f32| {
            *gain = gain.min(last + step);
            *gain
        }
    };
    let mut gains: Vec<f32> = samples.iter().map(|sample| (CEILING / sample.abs()).min(1.0)).collect();
    gains.iter_mut().fold(1.0, ramp(RELEASE));
    gains.iter_mut().rev().fold(1.0, ramp(ATTACK));
    samples.iter_mut().zip(gains).for_each(|(sample, gain)| *sample *= gain);
}
