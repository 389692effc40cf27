//! The speech detector, on synthetic vowels and noises.

use std::f32::consts::TAU;
use std::time::Duration;

use ggml_signal::{SpeechDetector, SpeechEdge};

const RATE: f32 = 16_000.0;

fn times(seconds: f32) -> impl Iterator<Item = f32> {
    (0..(seconds * RATE) as usize).map(|at| at as f32 / RATE)
}

fn hiss(seconds: f32, level: f32) -> Vec<f32> {
    let mut state = 1u64;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        level * ((state >> 40) as f32 / (1 << 23) as f32 - 1.0)
    };
    times(seconds).map(next).collect()
}

fn harmonics(phase: f32) -> f32 {
    (1..20).map(|number| (number as f32 * phase).sin() / number as f32).sum::<f32>() / 5.0
}

/// Four syllables a second, with a pitch that rises and falls by a tenth.
fn voice(seconds: f32, pitch: f32) -> Vec<f32> {
    let phase = |time: f32| pitch * (TAU * time + 0.04 * (2.5 * TAU * time).sin());
    times(seconds).map(|time| harmonics(phase(time)) * (0.6 - 0.4 * (4.0 * TAU * time).cos())).collect()
}

/// In seconds. They must be the same in any chunking, and each start must be reported in time.
fn edges(audio: &[f32]) -> Vec<f32> {
    let mut detector = SpeechDetector::new(Duration::from_millis(400));
    let mut whole = detector.push(audio);
    whole.extend(detector.finish());
    let mut divided = Vec::new();
    for (index, piece) in audio.chunks(77).enumerate() {
        for edge in detector.push(piece) {
            assert!(!matches!(edge, SpeechEdge::Start(at) if at as usize + SpeechDetector::LOOKBACK < index * 77));
            divided.push(edge);
        }
    }
    divided.extend(detector.finish());
    assert_eq!(divided, whole);
    whole.iter().map(|&(SpeechEdge::Start(at) | SpeechEdge::End(at))| at as f32 / RATE).collect()
}

#[test]
fn voices_are_found_at_any_pitch_and_level_and_over_noise() {
    for (pitch, level, noise) in [(90.0, 1.0, 0.0), (220.0, 0.01, 0.0), (130.0, 1.0, 0.1), (330.0, 1.0, 0.03)] {
        let mut audio = hiss(9.0, noise);
        // The first pause is too short to end the speech.
        for (start, seconds) in [(3.0, 1.0), (4.2, 0.8), (6.5, 2.5)] {
            let place = audio[(start * RATE) as usize..].iter_mut();
            place.zip(voice(seconds, pitch)).for_each(|(sample, voiced)| *sample += level * voiced);
        }
        let (found, expected) = (edges(&audio), [3.0, 5.0, 6.5, 9.0]);
        let is_near = found.len() == 4 && found.iter().zip(expected).all(|(found, true_)| (found - true_).abs() < 0.1);
        assert!(is_near, "{pitch} Hz: {found:?}");
    }
    assert_eq!(edges(&voice(0.5, 120.0))[0], 0.0);
}

#[test]
fn silence_hiss_rumble_clicks_hum_and_tones_are_not_speech() {
    let mut rumble = hiss(20.0, 0.02);
    (1..rumble.len()).for_each(|at| rumble[at] += 0.99 * rumble[at - 1]);
    let noises: [Vec<f32>; 8] = [
        vec![0.0; 50_000],
        vec![f32::NAN; 50_000],
        hiss(20.0, 0.5),
        hiss(20.0, 0.5).iter().zip(times(20.0)).map(|(value, time)| value * (7.0 * time).sin().max(0.0)).collect(),
        rumble,
        (0..100_000).map(|at| f32::from(at % 3001 == 0)).collect(),
        times(5.0).map(|time| harmonics(TAU * 120.0 * time)).collect(),
        times(5.0).map(|time| (TAU * 440.0 * time).sin() / 2.0).collect(),
    ];
    for (index, noise) in noises.iter().enumerate() {
        assert_eq!(edges(noise), [0.0; 0], "noise {index}");
    }
}

#[test]
fn a_pause_is_known_before_it_ends_the_speech() {
    let mut detector = SpeechDetector::new(Duration::from_millis(500));
    assert_eq!(detector.pause(), None);
    detector.push(&voice(0.9, 150.0));
    assert_eq!(detector.pause(), Some(Duration::ZERO));
    assert_eq!(detector.push(&[0.0; 4800]), []);
    assert!((240..=300).contains(&detector.pause().unwrap().as_millis()));
    assert!(matches!(detector.push(&[0.0; 4800])[..], [SpeechEdge::End(14_400..=15_200)]));
    assert_eq!(detector.pause(), None);
}
