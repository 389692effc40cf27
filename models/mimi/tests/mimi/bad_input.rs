//! Requests and files that are refused, each with its cause.

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use ggml_common::Result;
use ggml_mimi::Mimi;
use ggml_rs::{Checkpoint, HostTensor};
use ggml_test_support::{least_audio_db, read_json, write_safetensors};
use serde_json::{Value, json};

use crate::{load, open};

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{cause:?} is not in: {error}");
}

/// Copies a checkpoint, with a change to each tensor's shape and values. One with no values is left out.
pub fn rewrite(source: &Path, target: &Path, change: impl Fn(&str, &mut Vec<usize>, &mut Vec<f32>)) {
    let checkpoint = Checkpoint::open(source).unwrap();
    let tensors = checkpoint.tensors().filter_map(|info| {
        let (mut shape, mut values) = (info.shape.clone(), checkpoint.read(&info.name).unwrap().to_f32().unwrap());
        change(&info.name, &mut shape, &mut values);
        (!values.is_empty()).then(|| HostTensor::from_f32(&info.name, shape, &values).unwrap())
    });
    write_safetensors(target, &tensors.collect::<Vec<_>>());
}

#[test]
fn a_stream_goes_on_after_input_that_is_refused() {
    let (_folder, case, mimi) = open("odd");
    let (mut encoder, mut decoder) = (mimi.encoder(5).unwrap(), mimi.decoder(5).unwrap());
    let start = encoder.push(&case.clip[..100]).unwrap();
    assert_refused(encoder.push(&[0.0, f32::NAN]), "sample 101 is NaN");
    assert_refused(encoder.push(&[-1e30]), "sample 100 is -1e30");
    case.assert_codes(&[start, encoder.push(&case.clip[100..]).unwrap()].concat(), 5);

    let codes = case.first_codes(5);
    let start = decoder.push(&codes[..12]).unwrap();
    assert_refused(decoder.push(&[0, 0, 0, 64]), "frame 3 has the code 64, but codes lie below 64");
    assert_refused(decoder.finish(), "the last frame has 2 of its 5 codes");
    assert!(case.audio_db(&[start, decoder.push(&codes[12..]).unwrap()].concat(), 5) > least_audio_db());
}

#[test]
fn a_batch_goes_on_after_a_step_that_is_refused() {
    let (_folder, case, mimi) = open("odd");
    let (mut encoder, mut decoder) = (mimi.batch_encoder(2, 5).unwrap(), mimi.batch_decoder(2, 5).unwrap());
    let mut codes = Vec::new();
    for frame in case.clip.chunks(80).take(10) {
        assert_refused(encoder.step(&[(0, frame), (2, frame)]), "there is no slot 2 among 2");
        assert_refused(encoder.step(&[(0, frame), (0, frame)]), "slot 0 is given two frames");
        assert_refused(encoder.step(&[(0, frame), (1, &frame[1..])]), "slot 1 is given 79 samples, but a frame has 80");
        assert_refused(encoder.step(&[(0, frame), (1, &[f32::INFINITY; 80])]), "slot 1: sample 0 is inf");
        assert!(encoder.step(&[]).unwrap().is_empty());
        codes.extend(encoder.step(&[(0, frame)]).unwrap().concat());
    }
    case.assert_codes(&codes, 5);
    decoder.step(&[(1, &[0; 5])]).unwrap();
    assert_refused(decoder.step(&[(1, &[0, 0, 99, 0, 0])]), "slot 1: frame 1 has the code 99");
    assert_refused(decoder.step(&[(1, &[])]), "slot 1 is given 0 codes, but a frame has 5");
    assert_refused(decoder.reset(2), "there is no slot 2");
}

#[test]
fn counts_must_be_in_range() {
    let (_folder, _, mimi) = open("odd");
    assert_refused(mimi.encoder(0), "from 1 to 5 codebooks, not 0");
    assert_refused(mimi.decode(&[0; 6], 6), "from 1 to 5 codebooks, not 6");
    assert_refused(mimi.batch_encoder(0, 5), "from 1 to 256 slots, not 0");
    assert_refused(mimi.batch_decoder(usize::MAX, 5), "from 1 to 256 slots");
}

#[test]
fn settings_are_bounded_and_other_designs_are_refused() {
    let (_folder, case, _) = open("odd");
    let path = case.transformers.join("config.json");
    let original: Value = read_json(&path);
    for (key, value, cause) in [
        ("sliding_window", json!(1u64 << 40), "attention window is 1099511627776"),
        ("sliding_window", json!(0), "attention window is 0"),
        ("sliding_window", json!(-1), "a setting is unusable"),
        ("num_attention_heads", json!(0), "does not divide into 0 heads"),
        ("num_attention_heads", json!(u64::MAX), "does not divide into"),
        ("sampling_rate", json!(5), "sample rate is 5"),
        ("norm_eps", json!(-1), "`norm_eps` is -1"),
        ("rope_parameters", json!({"rope_theta": 1e300}), "`rope_theta` is inf"),
        ("rope_parameters", json!({"rope_type": "yarn"}), "\"yarn\", but only \"default\""),
        ("use_causal_conv", json!(false), "`use_causal_conv` is false"),
        ("pad_mode", json!("reflect"), "`pad_mode` is \"reflect\""),
    ] {
        let mut config = original.clone();
        config[key] = value;
        fs::write(&path, config.to_string()).unwrap();
        assert_refused(load(&case.transformers), cause);
    }
    fs::write(&path, "{").unwrap();
    assert_refused(load(&case.transformers), "damaged JSON");
}

#[test]
fn damaged_weights_name_their_fault() {
    let (_folder, case, _) = open("odd");
    let path = case.transformers.join("damaged.safetensors");
    let with = |target: &str, new_shape: &[usize], value: f32| {
        rewrite(&case.transformers, &path, |name, shape, values| {
            if name.ends_with(target) {
                (*shape, *values) = (new_shape.to_vec(), vec![value; new_shape.iter().product()]);
            }
        });
        load(&path)
    };
    assert_refused(with("embed_sum", &[0], 0.0), "not a Mimi codec");
    assert!(!Mimi::recognizes(&Checkpoint::open(&path).unwrap()));
    assert!([&case.kyutai, &case.transformers].iter().all(|path| Mimi::recognizes(&Checkpoint::open(path).unwrap())));
    assert_refused(with("embed_sum", &[64], 0.0), "needs 2 axes");
    assert_refused(with("upsample.conv.weight", &[0], 0.0), "`upsample.conv.weight` is missing");
    assert_refused(with("encoder.layers.3.conv.weight", &[1, 1, 100_000], 0.0), "stride is 50000");
    assert_refused(with("encoder.layers.3.conv.weight", &[8, 4, 1], 0.0), "stride is 0");
    assert_refused(with("encoder.layers.0.conv.weight", &[100_000, 1, 1], 0.0), "number of filters is 100000");
    assert_refused(with("decoder.layers.2.conv.weight", &[32, 16, 9], 0.0), "[32, 16, 10] is expected");

    let mimi = with("input_layernorm.bias", &[48], f32::NAN).unwrap();
    assert_refused(mimi.encode(&case.clip[..80], 5), "not finite");
    assert_refused(mimi.decode(&[0; 5], 5), "not finite");
}
