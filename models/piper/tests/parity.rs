//! Durations and waveforms against transformers (a tiny voice) and onnxruntime (the published voices).

use std::fs;
use std::path::{Path, PathBuf};

use ggml_common::LoadOptions;
use ggml_piper::{Noise, Piper};
use ggml_rs::DType;
use ggml_speech::{Request, Tts};
use ggml_test_support::piper::Voice;
use ggml_test_support::{device, fixture, least_audio_db, read_json, rounds_operands, seeded, snr_db};
use serde::Deserialize;

/// What `tests/oracles/piper_case.py` saves.
#[derive(Deserialize)]
struct Case {
    ids: Vec<u32>,
    noise_scale: f32,
    noise_w: f32,
    length_scale: f32,
    speaker: usize,
    durations: Vec<f32>,
}

fn compare(voice: &Piper, stem: &Path, least_db: f64) {
    let case: Case = read_json(&stem.with_extension("json"));
    let bytes = fs::read(stem.with_extension("f32")).unwrap();
    let expected: Vec<_> = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    let mut controls = voice.controls();
    (controls.noise_scale, controls.noise_w) = (case.noise_scale, case.noise_w);
    (controls.length_scale, controls.speaker) = (case.length_scale, case.speaker);
    controls.noise = Noise::Given(seeded::uniform(1, "noise", 4099).iter().map(|value| value * 2.0).collect());

    let durations = voice.durations(&case.ids, &controls).unwrap();
    assert_eq!(durations.len(), case.durations.len());
    let errors = durations.iter().zip(&case.durations).map(|(actual, expected)| (actual / expected - 1.0).abs());
    let error = errors.max_by(f32::total_cmp).unwrap();
    assert!(
        error < if rounds_operands() { 2e-2 } else { 1e-3 },
        "{}: a duration is off by a share of {error}",
        stem.display()
    );

    let samples = voice.speak_ids(&case.ids, &controls).unwrap().samples().unwrap();
    // A GPU's rounding can move a duration across a whole frame, which shifts all that follows.
    let db = match durations.iter().zip(&case.durations).position(|(ours, theirs)| ours.ceil() != theirs.ceil()) {
        Some(moved) if rounds_operands() => {
            let frames: f32 = durations[..moved].iter().map(|frames| frames.ceil()).sum();
            let length = frames as usize * voice.frame_samples() / 2;
            println!("{}: id {moved} has another length, so only {length} samples are compared", stem.display());
            snr_db(&samples[..length], &expected[..length])
        }
        _ => snr_db(&samples, &expected),
    };
    println!("{}: {db:.1} dB, durations within {error:.1e}", stem.display());
    assert!(db >= least_db, "{}: {db:.1} dB", stem.display());
}

/// The bar is high enough to show one wrong step at the seam of two windows.
fn compare_tiny(voice: Voice, options: LoadOptions, case: &str) {
    let dir = tempfile::tempdir().unwrap();
    let voice = Piper::load(&voice.write(dir.path()), &options.on(device())).unwrap();
    compare(&voice, &fixture("piper").join(case), if rounds_operands() { least_audio_db() } else { 100.0 });
}

#[test]
fn matches_transformers_without_noise() {
    compare_tiny(Voice::medium(), LoadOptions::default(), "quiet");
}

#[test]
fn matches_transformers_on_a_single_id() {
    compare_tiny(Voice::medium(), LoadOptions::default(), "single");
}

#[test]
fn matches_transformers_with_noise_over_many_windows() {
    compare_tiny(Voice::medium(), LoadOptions::default(), "noisy");
}

#[test]
fn matches_transformers_with_paired_residual_blocks() {
    compare_tiny(Voice::high(), LoadOptions::default(), "paired");
}

#[test]
fn matches_transformers_as_one_of_several_speakers() {
    compare_tiny(Voice::with_speakers(), LoadOptions::default(), "speaker");
}

#[test]
fn quantising_leaves_the_weights_alone() {
    compare_tiny(Voice::medium(), LoadOptions::default().quantized(DType::Q4_0), "quiet");
}

fn published() -> impl Iterator<Item = (PathBuf, Piper)> {
    let cases = std::env::var_os("GGML_PIPER_CASES").expect("GGML_PIPER_CASES must name make_piper_cases.py's folder");
    let entries = fs::read_dir(&cases).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|folder| folder.join("voice.onnx").exists()).collect();
    assert!(!folders.is_empty(), "there are no voices in {cases:?}");
    folders.sort();
    folders.into_iter().map(|folder| {
        let voice = Piper::load(&folder.join("voice.onnx"), &LoadOptions::default().on(device())).unwrap();
        (folder, voice)
    })
}

#[test]
#[ignore = "needs GGML_PIPER_CASES, which tests/oracles/make_piper_cases.py fills"]
fn published_voices_match_onnxruntime() {
    for (folder, voice) in published() {
        for case in ["short", "long", "noisy"] {
            compare(&voice, &folder.join(case), 50.0);
        }
    }
}

#[test]
#[ignore = "needs GGML_PIPER_CASES, which tests/oracles/make_piper_cases.py fills"]
fn published_voices_read_the_longest_sentence_in_bounded_memory() {
    let text = "the quick brown fox jumps over the lazy dog and then ".repeat(8);
    for (folder, voice) in published() {
        let mut speech = voice.speak(&Request::new(&text)).unwrap();
        speech.next().unwrap().unwrap();
        let stats = speech.stats();
        println!("{}: {stats:?}", folder.display());
        assert!(speech.warnings().is_empty(), "{:?}", speech.warnings());
        assert!(stats.audio.as_secs() >= 10 && stats.compute_bytes < 256 << 20, "{stats:?}");
    }
}
