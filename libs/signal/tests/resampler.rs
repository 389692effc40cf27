//! The resampler against sines whose value is known at every instant.

use std::f64::consts::TAU;

use ggml_signal::Resampler;

const PAIRS: [(u32, u32); 10] = [
    (44_100, 48_000),
    (48_000, 44_100),
    (44_100, 16_000),
    (22_050, 44_100),
    (24_000, 8_000),
    (44_101, 47_999),
    (47_999, 8_009),
    (1_000, 768_000),
    (768_000, 1_000),
    (767_999, 1_001),
];

fn sine(hertz: f64, rate: u32, length: usize) -> Vec<f32> {
    (0..length).map(|index| (TAU * hertz * index as f64 / f64::from(rate) + 0.3).sin() as f32).collect()
}

fn resample(resampler: &mut Resampler, samples: &[f32], chunk: usize) -> Vec<f32> {
    let mut output: Vec<f32> = samples.chunks(chunk).flat_map(|chunk| resampler.push(chunk)).collect();
    output.extend(resampler.finish());
    output
}

/// The largest error, away from the ends, for a tone at `share` of the lower Nyquist frequency that should get `gain`.
fn error(from: u32, to: u32, share: f64, gain: f32) -> f32 {
    let lower = from.min(to);
    let hertz = share * f64::from(lower) / 2.0;
    let input = sine(hertz, from, (300 * from / lower) as usize);
    let output = resample(&mut Resampler::new(from, to).unwrap(), &input, usize::MAX);
    let expected = sine(hertz, to, output.len());
    let middle = output.len() / 4..output.len() * 3 / 4;
    assert!(middle.len() > 100);
    middle.map(|index| (output[index] - gain * expected[index]).abs()).max_by(f32::total_cmp).unwrap()
}

#[test]
fn tones_in_the_pass_band_keep_their_level_and_time() {
    for (from, to) in PAIRS {
        for share in [0.0, 0.02, 0.5, 0.9] {
            let error = error(from, to, share, 1.0);
            assert!(error < 2e-5, "{from} to {to} at {share}: {error}");
        }
    }
}

#[test]
fn tones_above_the_new_nyquist_frequency_fall_by_100_db() {
    for (from, to) in PAIRS.into_iter().filter(|(from, to)| from > to) {
        for share in [1.001, 1.005, 1.02, 1.08] {
            let error = error(from, to, share, 0.0);
            assert!(error < 1e-5, "{from} to {to} at {share}: {error}");
        }
    }
}

#[test]
fn the_length_is_exact() {
    for (from, to) in PAIRS.into_iter().chain([(767_999, 768_000)]) {
        let mut resampler = Resampler::new(from, to).unwrap();
        for length in [0, 1, 2, 67, 68, 69, 441, 768, 769] {
            let expected = (length as u64 * u64::from(to)).div_ceil(from.into());
            assert_eq!(resample(&mut resampler, &vec![0.5; length], 100).len() as u64, expected, "{from} to {to}");
        }
    }
}

#[test]
fn chunking_and_reuse_change_no_sample() {
    for (from, to) in PAIRS {
        let input = sine(300.0, from, (200 * from / from.min(to)) as usize);
        let mut resampler = Resampler::new(from, to).unwrap();
        let whole = resample(&mut resampler, &input, usize::MAX);
        for chunk in [1, 7, 137] {
            assert!(resample(&mut resampler, &input, chunk) == whole, "{from} to {to} by {chunk}");
        }
    }
}

#[test]
fn output_leaves_early() {
    assert!(Resampler::new(48_000, 16_000).unwrap().push(&[0.0; 4800]).len() >= 1600 - 100);
}

#[test]
fn equal_rates_pass_samples_through() {
    let mut resampler = Resampler::new(22_050, 22_050).unwrap();
    assert_eq!(resampler.push(&[0.25, -1.5, 1e-30]), [0.25, -1.5, 1e-30]);
    assert!(resampler.finish().is_empty());
}

#[test]
fn rates_out_of_range_are_refused() {
    for rate in [0, 999, 768_001, u32::MAX] {
        for (from, to) in [(rate, 16_000), (16_000, rate), (rate, rate)] {
            let message = Resampler::new(from, to).unwrap_err().to_string();
            assert_eq!(message, format!("a sample rate must be from 1000 to 768000 Hz, not {rate}"));
        }
    }
}
