//! Files that are missing, damaged or not Kokoro.

use std::fs;

use ggml_kokoro::Family;
use ggml_rs::{HostTensor, Value};
use ggml_speech::{Request, SpeechFamily, Tts};
use ggml_test_support::kokoro::Tiny;
use ggml_test_support::piper::{self, field};

use crate::{assert_fails, changed, load, say};

#[test]
fn files_and_their_folders_are_recognised() {
    let ([hub, single, other], tiny) = ([(); 3].map(|()| tempfile::tempdir().unwrap()), Tiny::default());
    let (export, gguf) = (tiny.write_export(hub.path()), tiny.write_gguf(single.path()));
    for path in [&export, hub.path(), &hub.path().join("onnx"), &gguf, single.path()] {
        assert!(Family.recognizes(path), "{}", path.display());
        assert_eq!(load(path).unwrap().voice_names().len(), 3, "{}", path.display());
    }

    let voice = piper::write_voice(other.path());
    let (absent, bin) = (hub.path().join("absent.onnx"), hub.path().join("voices/af_heart.bin"));
    assert!(![&voice, other.path(), &absent, &bin].iter().any(|path| Family.recognizes(path)));
    assert_fails(load(&voice), &["tiny.onnx", "not Kokoro"]);
    assert_fails(load(&absent), &["absent.onnx", "os error 2"]);
    assert_fails(changed(|tiny| tiny.metadata.clear()), &["tiny.gguf", "neither"]);
}

#[test]
fn cut_and_quantised_exports_say_so() {
    let dir = tempfile::tempdir().unwrap();
    let export = Tiny::default().write_export(dir.path());
    let whole = fs::read(&export).unwrap();
    let quantised = [&whole[..], &field(7, field(1, field(4, "MatMulInteger")))].concat();
    for (bytes, cause) in [(&whole[..whole.len() / 2], "truncated"), (&quantised, "use onnx/model.onnx")] {
        fs::write(&export, bytes).unwrap();
        assert_fails(load(&export), &["model.onnx", cause]);
    }
}

#[test]
fn wrong_and_absurd_sizes_are_refused() {
    for (name, shape, cause) in [
        ("duration_predictor.encode_bias", &[514][..], "up to 512"),
        ("duration_predictor.encode_bias", &[31], "multiple of 2"),
        ("albert.embd_bias", &[50], "multiple of 12"),
        ("albert.position_embd", &[100, 8], "position_embeddings"),
        ("text_encoder.lstm.0.weights.2", &[16, 31], "cannot follow"),
        ("decoder.generator.ups.0.weight", &[32, 16, 2000], "ups.0.weight"),
        ("voice_tensors.am_adam", &[510, 15], "am_adam"),
    ] {
        let zeros = HostTensor::from_f32(name, shape, &vec![0.0; shape.iter().product()]).unwrap();
        assert_fails(changed(|tiny| _ = tiny.tensors.insert(format!("kokoro.{name}"), zeros)), &["tiny.gguf", cause]);
    }
    for (name, cause) in [("duration_predictor.encode_bias", "missing"), ("text_encoder.lstm.0.biases.7", "bias_hh_l0")]
    {
        assert_fails(changed(|tiny| _ = tiny.tensors.remove(&format!("kokoro.{name}"))), &["tiny.gguf", cause]);
    }
    let other_hop = changed(|tiny| _ = tiny.metadata.insert("kokoro.decoder.generator.hop".into(), Value::U32(4)));
    assert_fails(other_hop, &["tiny.gguf", "hop` is 4, but Kokoro has 5"]);
}

#[test]
fn a_damaged_header_gives_speech_or_an_error_that_names_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let export = Tiny::default().write_export(dir.path());
    let whole = fs::read(&export).unwrap();
    // Sizes and lengths lie just before names.
    let names = (12..whole.len()).filter(|&at| whole[at..].starts_with(b"onnx::"));
    let mut refused = 0;
    for (turn, at) in names.enumerate() {
        let mut bytes = whole.clone();
        bytes[at - 1 - turn % 11] ^= 1 << (turn % 7);
        fs::write(&export, bytes).unwrap();
        match load(&export) {
            Ok(kokoro) => _ = say(&kokoro, &Request::new("A")),
            Err(error) => {
                assert!(error.to_string().contains("model.onnx"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 30, "only {refused} files were refused");
}
