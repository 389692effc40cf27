//! Files that are missing, damaged or not a voice.

use std::fs;
use std::path::Path;

use ggml_common::{LoadOptions, Result};
use ggml_onnx::is_onnx;
use ggml_piper::Piper;
use ggml_speech::{Request, Tts};
use ggml_test_support::device;
use ggml_test_support::piper::{Voice, field, write_voice};
use serde_json::json;

fn load(onnx: &Path) -> Result<Piper> {
    Piper::load(onnx, &LoadOptions::default().on(device()))
}

#[track_caller]
fn assert_fails(onnx: &Path, file: &str, cause: &str) {
    let message = load(onnx).map(|_| ()).expect_err(cause).to_string();
    assert!(message.contains(file) && message.contains(cause), "expected {file} and {cause:?} in: {message}");
}

#[track_caller]
fn assert_change_fails(cause: &str, change: impl FnOnce(&mut Voice)) {
    let (dir, mut voice) = (tempfile::tempdir().unwrap(), Voice::medium());
    change(&mut voice);
    let file = if voice.config == Voice::medium().config { "tiny.onnx" } else { "tiny.onnx.json" };
    assert_fails(&voice.write(dir.path()), file, cause);
}

fn zeros(name: &str, shape: &[usize]) -> impl FnOnce(&mut Voice) {
    move |voice| _ = voice.tensors.insert(name.into(), (shape.to_vec(), vec![0; 4 * shape.iter().product::<usize>()]))
}

#[test]
fn onnx_is_recognised_by_its_start() {
    assert!(is_onnx(b"\x08\x08\x12\x07pytorch\x1a\x052.1"));
    for other in [&b""[..], b"\x08", b"GGUF\x03\0\0\0", b"{\"audio\": {}}", b"\x08\x08\0\0\0\0\0\0{\"a\""] {
        assert!(!is_onnx(other), "{other:?}");
    }
}

#[test]
fn missing_and_foreign_files_are_named() {
    let dir = tempfile::tempdir().unwrap();
    assert_fails(&dir.path().join("absent.onnx"), "absent.onnx", "os error 2");
    assert_fails(dir.path(), &dir.path().display().to_string(), "not a file");

    let (onnx, json) = (write_voice(dir.path()), dir.path().join("tiny.onnx.json"));
    for (text, cause) in [("{\"audio\": {\"sam", "damaged JSON"), ("{}", "audio"), (&" ".repeat(2 << 20), "too large")]
    {
        fs::write(&json, text).unwrap();
        assert_fails(&onnx, "tiny.onnx.json", cause);
    }
    fs::remove_file(&json).unwrap();
    assert_fails(&onnx, "tiny.onnx.json", "os error 2");

    let model = |graph: Vec<u8>| [vec![8, 8], field(7, graph)].concat();
    for (bytes, cause) in [
        (vec![], "not an ONNX model"),
        (b"<!DOCTYPE html>".to_vec(), "not an ONNX model"),
        (model(field(1, field(4, "Relu"))), "not a Piper voice"),
        (b"\x08\x08\x3a\xff\xff\xff\xff\xff\xff\xff\xff\x7f".to_vec(), "truncated"),
        (model(field(1, "").repeat(200_000)), "nodes"),
        (model(field(5, "").repeat(20_000)), "tensors"),
        (model(field(5, field(1, [1; 100]))), "axes"),
        // The last of two types counts, and no weight is an integer.
        (model(field(5, [2 << 3, 1, 2 << 3, 7])), "not a Piper voice"),
        (model(field(5, [14 << 3, 1])), "separate files"),
    ] {
        fs::write(&onnx, bytes).unwrap();
        assert_fails(&onnx, "tiny.onnx", cause);
    }
}

#[test]
fn a_truncated_model_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let onnx = write_voice(dir.path());
    let whole = fs::read(&onnx).unwrap();
    for length in [3, 13, 100, whole.len() / 2, whole.len() - 1] {
        fs::write(&onnx, &whole[..length]).unwrap();
        assert_fails(&onnx, "tiny.onnx", "truncated");
    }
}

#[test]
fn wrong_and_absurd_sizes_are_refused() {
    assert_change_fails("dp.flows.5.proj.bias", |voice| _ = voice.tensors.remove("dp.flows.5.proj.bias"));
    assert_change_fails("dec.ups.0.weight", |voice| _ = voice.tensors.remove("dec.ups.0.weight"));
    assert_change_fails("dp.pre.bias", |voice| voice.tensors.get_mut("dp.pre.bias").unwrap().0 = vec![1 << 40; 2]);
    assert_change_fails("dp.pre.bias", zeros("dp.pre.bias", &[17]));
    assert_change_fails("3 axes", zeros("dec.conv_pre.weight", &[16]));
    assert_change_fails("not a kernel", zeros("dec.conv_pre.weight", &[16, 8, 2001]));
    assert_change_fails("attention", zeros("enc_p.encoder.attn_layers.0.emb_rel_k", &[1, 9, 1]));
    for (layer, spacing, cause) in [
        ("dec.ups.0", [0, 1, 2], "stride 0"),
        ("dec.ups.0", [usize::MAX, 1, 2], "cannot upsample"),
        ("dec.ups.0", [4, 1, usize::MAX], "cannot upsample"),
        ("dec.resblocks.0.convs.0", [1, usize::MAX, 1], "dilation"),
        ("dec.resblocks.0.convs.0", [1, 255, 255], "steps ahead"),
        ("dec.resblocks.0.convs.0", [2, 1, 1], "keep the length"),
    ] {
        assert_change_fails(cause, |voice| _ = voice.spacings.insert(format!("{layer}.weight"), spacing));
    }
}

#[test]
fn settings_that_do_not_fit_are_refused() {
    assert_change_fails("sample rate", |voice| voice.config["audio"]["sample_rate"] = json!(0));
    assert_change_fails("length_scale", |voice| voice.config["inference"]["length_scale"] = json!(-1));
    assert_change_fails("only 96 ids", |voice| voice.config["phoneme_id_map"]["a"] = json!([96]));
    assert_change_fails("lacks \"^\"", |voice| voice.config["phoneme_id_map"] = json!({}));
}

#[test]
fn speakers_that_the_model_lacks_are_refused() {
    assert_change_fails("num_speakers is 4", |voice| voice.config["num_speakers"] = json!(4));
    assert_change_fails("has id 1", |voice| voice.config["speaker_id_map"] = json!({ "bob": 1 }));
    assert_change_fails("emb_g.weight", zeros("dec.cond.weight", &[16, 4, 1]));
    assert_change_fails("dp.cond", zeros("emb_g.weight", &[3, 4]));
}

#[test]
fn a_damaged_header_gives_speech_or_an_error_that_names_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let onnx = write_voice(dir.path());
    let whole = fs::read(&onnx).unwrap();
    // Sizes, lengths and attributes lie just before and after names.
    let names =
        (12..whole.len() - 40).filter(|&at| [b"dec.", b"enc_", b"flow"].iter().any(|n| whole[at..].starts_with(*n)));
    let mut refused = 0;
    for (turn, at) in names.enumerate() {
        let mut bytes = whole.clone();
        bytes[at - 12 + turn % 40] ^= 1 << (turn % 7);
        fs::write(&onnx, bytes).unwrap();
        match load(&onnx) {
            Ok(voice) => _ = voice.speak(&Request::new("Hi")).and_then(|mut speech| speech.samples()),
            Err(error) => {
                assert!(error.to_string().contains("tiny.onnx"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 100, "only {refused} files were refused");
}
