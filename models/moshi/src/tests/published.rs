//! For whoever has the published weights: see docs/moshi.md.

use std::path::PathBuf;

use super::*;

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set")).into()
}

fn load_published(name: &str) -> Moshi {
    let device = device().with_threads(std::thread::available_parallelism().map_or(1, usize::from));
    Moshi::load(variable(name), &LoadOptions::default().on(device).into()).unwrap()
}

/// Both models greet a silent user.
fn assert_greets(model: &Moshi, options: CallOptions) {
    let options = CallOptions { text_seed: Some(1), audio_seed: Some(1), ..options };
    let Reply { samples, text } = model.call(&options).unwrap().push(&vec![0.0; 100 * FRAME_SAMPLES]).unwrap();
    println!("{text}");
    let words = text.to_lowercase();
    let mut words = words.split(|c: char| !c.is_alphabetic());
    assert!(words.any(|word| ["hello", "hi", "hey", "good", "how", "what"].contains(&word)));
    assert!(samples.iter().any(|sample| sample.abs() > 0.02) && samples.iter().all(|sample| sample.abs() < 2.0));
}

#[test]
#[ignore = "needs Moshi's published weights in GGML_MOSHI"]
fn real_moshi_greets() {
    assert_greets(&load_published("GGML_MOSHI"), CallOptions::default());
}

#[test]
#[ignore = "needs Moshi's published weights in GGML_MOSHI, and make_moshi_case.py's folder in GGML_MOSHI_CASE"]
fn real_moshi_has_the_reference_s_logits() {
    let case: Expected = read_json(&variable("GGML_MOSHI_CASE").join("published.json"));
    let differing = follow(&load_published("GGML_MOSHI"), &case, &CallOptions::greedy(), 0.5);
    assert!(differing <= case.drawn.len() * 9 / 10, "{differing} tokens differ");
}

#[test]
#[ignore = "needs PersonaPlex's published weights in GGML_PERSONAPLEX, and a .pt voice in GGML_PERSONAPLEX_VOICE"]
fn real_personaplex_greets() {
    let voice_prompt = Some(Voice::load(variable("GGML_PERSONAPLEX_VOICE")).unwrap());
    let options = CallOptions { text_prompt: "You enjoy a chat.".into(), voice_prompt, ..CallOptions::default() };
    assert_greets(&load_published("GGML_PERSONAPLEX"), options);
}
