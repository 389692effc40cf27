//! Loads one of whisper.cpp's `ggml-*.bin`, and transcribes with it.

use std::collections::BTreeMap;
use std::fs;

use ggml_common::LoadOptions;
use ggml_rs::{DType, Device, HostTensor};
use ggml_test_support::{fixture, read_json, seeded};
use ggml_whisper::{SAMPLE_RATE, TranscribeOptions, Whisper};

const WORDS: [&str; 6] = [" a", "he", " the", " -", "é", "♪"];
const WIDTH: usize = 4;
const MELS: usize = 2;
/// The fewest that a model may have.
const AUDIO_POSITIONS: usize = 50;
const TEXT_POSITIONS: usize = 16;
/// After the text come two ends, the languages, six tokens for the task, and the times.
const TOKENS: usize = 256 + WORDS.len() + 2 + 99 + 6 + AUDIO_POSITIONS + 1;

/// The tests' small model, cut down to one layer of four channels, so that most of the file is not weights.
pub fn seeds() -> Vec<Vec<u8>> {
    let words = |words: &[usize]| words.iter().flat_map(|&word| (word as u32).to_le_bytes()).collect::<Vec<_>>();
    let tokens = (0..=255).map(|byte| vec![byte]).chain(WORDS.map(Vec::from));
    let mut file = b"lmgg".to_vec();
    file.extend(words(&[TOKENS, AUDIO_POSITIONS, WIDTH, 1, 1, TEXT_POSITIONS, WIDTH, 2, 1, MELS]));
    // The file's type, one mel filter, and the count of tokens.
    file.extend(words(&[1, 1, 1, 0, 256 + WORDS.len()]));
    file.extend(tokens.flat_map(|token| [words(&[token.len()]), token].concat()));

    let smaller = [(64, WIDTH), (256, 4 * WIDTH), (80, MELS), (100, AUDIO_POSITIONS), (40, TEXT_POSITIONS)];
    let smaller: BTreeMap<_, _> = smaller.into_iter().chain([(608, TOKENS), (3, 3)]).collect();
    let names: BTreeMap<String, String> = read_json(&fixture("whisper/whisper-cpp-names.json"));
    for (name, tensor) in seeded::weights(&fixture("whisper/recipe.json")) {
        let name = &names[&name];
        if name.contains("blocks") && !name.contains("blocks.0") {
            continue;
        }
        let mut shape: Vec<_> = tensor.shape().iter().map(|size| smaller[size]).collect();
        let values = seeded::uniform(1, name, shape.iter().product());
        let tensor = HostTensor::from_f32(name, &shape[..], &values).unwrap().convert(DType::F16, 1).unwrap();
        shape.reverse();
        file.extend([&words(&[shape.len(), name.len(), 1]), &words(&shape), name.as_bytes(), tensor.bytes()].concat());
    }
    vec![file]
}

/// Whether `bytes` are a model that transcribes.
pub fn check(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ggml-fuzzed.bin");
    fs::write(&path, bytes).unwrap();
    let Ok(whisper) = Whisper::load(path, &LoadOptions::default().on(Device::cpu().unwrap().with_threads(1))) else {
        return false;
    };
    let mut options = TranscribeOptions::default();
    (options.prompt, options.word_times) = ("é the ♪".into(), true);
    (options.fallback, options.speech_only) = (false, false);
    let Ok(transcript) = whisper.transcribe(&seeded::uniform(1, "noise", 4000), SAMPLE_RATE, &options) else {
        return false;
    };
    for segment in &transcript.segments {
        assert!(segment.start <= segment.end, "{segment:?}");
        for word in &segment.words {
            assert!(word.start <= word.end && segment.text.get(word.span.clone()).is_some(), "{segment:?}");
        }
    }
    true
}
