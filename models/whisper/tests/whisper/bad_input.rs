//! Damaged models, and requests that cannot be served.

use std::fmt::Debug;
use std::fs;

use ggml_common::Result;
use ggml_rs::DType;
use ggml_test_support::whisper::{clip, whisper_cpp_file, write_folder};
use ggml_whisper::Language;
use serde_json::{Value, json};

use crate::{changed, greedy, load, small};

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn settings_that_do_not_fit_are_named() {
    let folder = tempfile::tempdir().unwrap();
    write_folder(folder.path());
    let path = folder.path().join("config.json");
    let sound: Value = ggml_test_support::read_json(&path);
    for (key, value, cause) in [
        ("model_type", json!("llama"), "this is a `llama` model, not Whisper"),
        ("activation_function", json!("relu"), "`relu` is not supported"),
        ("tie_word_embeddings", json!(false), "untied"),
        ("d_model", json!("wide"), "damaged JSON"),
        ("d_model", json!(128), "has shape [64], but [128] is expected"),
        ("decoder_attention_heads", json!(0), "0 decoder heads"),
        ("encoder_attention_heads", json!(3), "do not divide among 3 heads"),
        ("encoder_layers", json!(3), "layers.2"),
        ("encoder_ffn_dim", json!(u64::MAX), "fc1.weight"),
        ("max_source_positions", json!(u64::MAX), "audio positions"),
        ("max_target_positions", json!(41), "embed_positions"),
        ("vocab_size", json!(300), "too few"),
        ("vocab_size", json!(sound["vocab_size"].as_u64().unwrap() + 1), "the tokeniser does not fit"),
    ] {
        let mut config = sound.clone();
        config[key] = value;
        fs::write(&path, config.to_string()).unwrap();
        assert_refused(load(folder.path()), cause);
    }
    fs::write(&path, sound.to_string()).unwrap();
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    assert_refused(load(folder.path()), "tokenizer.json");
}

#[test]
fn a_damaged_file_of_whisper_cpp_is_an_error() {
    let (file, sound) = (tempfile::NamedTempFile::new().unwrap(), whisper_cpp_file(DType::Q8_0));
    let load = |bytes: &[u8]| fs::write(&file, bytes).map(|()| load(file.path())).unwrap();
    let with = |at: usize, word: u32| load(&[&sound[..at], &word.to_le_bytes(), &sound[at + 4..]].concat());
    for length in (4..64).step_by(5).chain((64..sound.len()).step_by(9973)).chain([sound.len() - 1]) {
        assert_refused(load(&sound[..length]), "truncated");
    }
    let vocabulary = 56 + 80 * 201 * 4;
    let tensor = sound.windows(14).position(|name| name == b"decoder.positi").unwrap() - 20;
    assert_refused(with(44, 7), "obsolete layout of Q8_0");
    assert_refused(with(48, u32::MAX), "the mel filters");
    assert_refused(with(vocabulary, u32::MAX), "the limit is");
    assert_refused(with(vocabulary + 4, 5000), "the limit is");
    assert_refused(with(tensor, 9), "9 axes");
    assert_refused(with(tensor + 8, 77), "unknown type 77");
    assert_refused(with(4, 51_865), "lists 400 tokens");
    for at in (4..44).step_by(4) {
        assert!(with(at, 0).is_err() && with(at, u32::MAX).is_err(), "{at}");
    }
}

#[test]
fn weights_that_are_not_finite_give_an_error_and_no_text() {
    let whisper = changed(|name, value| if name == "model.encoder.layer_norm.bias" { f32::NAN } else { value });
    assert_refused(whisper.transcribe(&clip(), 16_000, &greedy()), "not finite");
}

#[test]
fn bad_requests_are_refused_and_leave_the_transcriber_sound() {
    let whisper = small();
    assert_refused("klingon".parse::<Language>(), "no language \"klingon\"; its codes are en zh de");
    assert_refused(whisper.transcriber(0, &greedy()), "a sample rate must be");
    for temperature in [-0.1, 1.5, f32::NAN] {
        let mut options = greedy();
        options.temperature = temperature;
        assert_refused(whisper.transcriber(16_000, &options), "the temperature must be from 0 to 1");
    }
    let mut cantonese = greedy();
    cantonese.language = Some("yue".parse().unwrap());
    assert_refused(whisper.transcriber(16_000, &cantonese), "does not know cantonese");
    assert_refused(whisper.recognizer().recognize(&[], &greedy()), "from 1 to 32000 samples, not 0");
    assert_refused(whisper.recognizer().recognize(&[0.0; 32_001], &greedy()), "not 32001");

    let mut transcriber = whisper.transcriber(16_000, &greedy()).unwrap();
    transcriber.push(&[0.5; 100]).unwrap();
    assert_refused(transcriber.push(&[0.0, f32::NAN]), "sample 101 is NaN");
    assert_refused(transcriber.push(&[1e30]), "sample 0 is 1e30");
    transcriber.push(&clip()).unwrap();
    assert_eq!(transcriber.finish().unwrap(), whisper.transcribe(&clip(), 16_000, &greedy()).unwrap());
}
