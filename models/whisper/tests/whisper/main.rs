//! Whisper against transformers', with a small seeded model and with published weights.

mod bad_input;
mod long_audio;
mod parity;
mod published;

use std::path::Path;

use ggml_common::{LoadOptions, Result};
use ggml_test_support::whisper::{self, Case};
use ggml_test_support::{device, max_error, rounds_operands};
use ggml_whisper::{Recognition, TranscribeOptions, Whisper};

fn load(path: &Path) -> Result<Whisper> {
    Whisper::load(path, &LoadOptions::default().on(device()))
}

/// The small model, with what `change` makes of its weights.
fn changed(change: impl Fn(&str, f32) -> f32) -> Whisper {
    let folder = tempfile::tempdir().unwrap();
    whisper::write_changed_folder(folder.path(), change);
    load(folder.path()).unwrap()
}

fn small() -> Whisper {
    changed(|_, value| value)
}

/// One greedy attempt at all of the audio, as the reference makes.
fn greedy() -> TranscribeOptions {
    let mut options = TranscribeOptions::default();
    (options.fallback, options.speech_only, options.word_times) = (false, false, true);
    options
}

fn recognize(whisper: &Whisper, samples: &[f32], case: &Case) -> Recognition {
    let mut options = greedy();
    options.language = case.language.as_ref().map(|code| code.parse().unwrap());
    (options.translate, options.prompt) = (case.translate, case.prompt.clone());
    whisper.recognizer().recognize(samples, &options).unwrap()
}

#[track_caller]
fn assert_matches(ours: &Recognition, case: &Case) {
    assert_eq!((ours.language.code(), &ours.tokens), (&*case.detected, &case.tokens), "{}", case.text);
    let most = if rounds_operands() { 5e-2 } else { 1e-3 };
    let error = max_error(&ours.logprobs, &case.logprobs);
    assert!(error < most, "log-probabilities differ by {error}");
    assert!((ours.no_speech / case.no_speech - 1.0).abs() < most, "{} and {}", ours.no_speech, case.no_speech);
}

/// Both are whole frames of 20 ms.
#[track_caller]
fn assert_times_match(ours: &Recognition, case: &Case) {
    let ends: Vec<_> = ours.token_ends.iter().map(|end| end.as_millis() as f64 / 1000.0).collect();
    let differing = ends.iter().zip(&case.token_ends).filter(|(ours, theirs)| ours != theirs).count();
    let most = if rounds_operands() { ends.len() / 5 } else { 0 };
    assert!(ends.len() == case.token_ends.len() && differing <= most, "{ends:?}\n{:?}", case.token_ends);
}
