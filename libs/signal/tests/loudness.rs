//! Levelling, against the calibration in ITU-R BS.1770.

use std::f32::consts::TAU;

use ggml_signal::level;

fn tone(amplitude: f32, rate: u32) -> Vec<f32> {
    (0..10 * rate)
        .map(|at| amplitude * (TAU * (u64::from(at) * 997 % u64::from(rate)) as f32 / rate as f32).sin())
        .collect()
}

fn peak(samples: &[f32]) -> f32 {
    samples.iter().fold(0.0, |peak, sample| sample.abs().max(peak))
}

/// The standard has a full-scale sine of 997 Hz in one channel read -3.01.
#[test]
fn a_tone_gets_the_standard_s_level() {
    for (amplitude, rate) in [(0.001, 16_000), (0.9, 22_050), (0.1, 44_100)] {
        let mut samples = tone(amplitude, rate);
        level(&mut samples, rate, -23.01);
        assert!((20.0 * peak(&samples).log10() + 20.0).abs() < 0.2, "{rate}: {}", peak(&samples));
    }
}

#[test]
fn a_peak_is_limited_where_it_is_and_silence_stays() {
    let mut samples = tone(0.01, 16_000);
    samples[80_000] = 0.2;
    level(&mut samples, 16_000, -13.01);
    assert!((0.8..0.85).contains(&peak(&samples)) && (20.0 * peak(&samples[..79_000]).log10() + 10.0).abs() < 0.2);
    let mut silence = [0.0; 100];
    level(&mut silence, 16_000, -16.0);
    assert_eq!(silence, [0.0; 100]);
}

/// A quarter of the rate, sampled 45 degrees from its crests, peaks 3 dB above its samples.
#[test]
fn a_peak_between_samples_is_limited_too() {
    let mut samples = tone(0.01, 16_000);
    samples[80_000..80_040].copy_from_slice(&[0.1, 0.1, -0.1, -0.1].repeat(10));
    level(&mut samples, 16_000, -13.01);
    assert!((0.55..0.62).contains(&peak(&samples[80_010..80_030])));
}
