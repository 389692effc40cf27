//! The time stretch, against tones whose pitch, level and timing are known.

use std::f32::consts::TAU;

use ggml_signal::Stretch;

const RATE: u32 = 16_000;
const SPEEDS: [f32; 6] = [0.25, 0.7, 1.0, 1.3, 2.0, 4.0];

fn tone(hertz: f32, samples: usize) -> Vec<f32> {
    (0..samples).map(|at| 0.5 * (TAU * hertz * at as f32 / RATE as f32).sin()).collect()
}

fn stretched(input: &[f32], speed: f32, chunk: usize) -> Vec<f32> {
    let mut stretch = Stretch::new(RATE, speed).unwrap();
    let mut output: Vec<f32> = input.chunks(chunk).flat_map(|chunk| stretch.push(chunk)).collect();
    output.extend(stretch.finish());
    output
}

fn pitch(samples: &[f32]) -> f32 {
    let rises: Vec<_> = (1..samples.len()).filter(|&at| samples[at - 1] < 0.0 && samples[at] >= 0.0).collect();
    (rises.len() - 1) as f32 * RATE as f32 / (rises[rises.len() - 1] - rises[0]) as f32
}

#[test]
fn two_tones_keep_their_pitch_and_level_and_change_at_the_scaled_time() {
    let input = [tone(110.0, 16_000), tone(233.0, 16_000)].concat();
    for speed in SPEEDS {
        let output = stretched(&input, speed, 1000);
        assert_eq!(output.len(), (32_000.0 / speed).round() as usize);
        for (half, hertz) in output.chunks(output.len().div_ceil(2)).zip([110.0, 233.0]) {
            let middle = &half[half.len() / 8..half.len() * 7 / 8];
            assert!((pitch(middle) / hertz - 1.0).abs() < 0.01, "{} Hz at speed {speed}", pitch(middle));
            let power = middle.iter().map(|sample| sample * sample).sum::<f32>() / middle.len() as f32;
            assert!((power / 0.125 - 1.0).abs() < 0.03, "a power of {power} at speed {speed}");
            let steepest = middle.windows(2).map(|pair| (pair[1] - pair[0]).abs()).fold(0.0, f32::max);
            assert!(steepest < 1.05 * 0.5 * TAU * hertz / RATE as f32, "a click at speed {speed}");
        }
    }
}

#[test]
fn chunking_changes_nothing_at_any_length() {
    for length in [0, 1, 319, 320, 321, 5000] {
        let input = tone(170.0, length);
        for speed in SPEEDS {
            let whole = stretched(&input, speed, usize::MAX);
            assert_eq!(whole.len(), (length as f64 / f64::from(speed)).round() as usize);
            assert_eq!(stretched(&input, speed, 7), whole);
        }
        assert_eq!(stretched(&input, 1.0, 100), input);
    }
}

#[test]
fn speeds_out_of_range_are_refused() {
    assert!([0.0, 0.24, 4.1, -1.0, f32::NAN].iter().all(|&speed| Stretch::new(RATE, speed).is_none()));
}
