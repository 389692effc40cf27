//! Loads a Piper voice: the wire format, the renaming of weights, and every check on their shapes.

use std::fs;
use std::sync::LazyLock;

use ggml_common::LoadOptions;
use ggml_piper::Piper;
use ggml_test_support::device;
use ggml_test_support::piper::{Voice, field};

static CONFIG: LazyLock<String> = LazyLock::new(|| Voice::medium().config.to_string());

/// Two whole voices, then small pieces of one, where a mutation is more likely to hit structure than a weight.
pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let piece = |prefixes: &[&str]| {
        let mut voice = Voice::medium();
        voice.tensors.retain(|name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        voice
    };
    let pieces = [&["dp.flows.0"][..], &["dec.conv_post"], &["dec.ups.1"], &["enc_p.emb", "enc_p.proj"]].map(piece);
    let voices = [Voice::medium(), Voice::high()].into_iter().chain(pieces);
    // Packed sizes, F16, and `float_data`, which the voices do not use.
    let half = [field(1, [2, 1]), vec![2 << 3, 10], field(8, "h"), field(4, [0; 4])].concat();
    let others = [vec![8, 8], field(7, field(5, half))].concat();
    voices.map(|voice| fs::read(voice.write(folder.path())).unwrap()).chain([others]).collect()
}

/// Whether `bytes` load as a voice.
pub fn check(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("voice.onnx");
    fs::write(&path, bytes).unwrap();
    fs::write(folder.path().join("voice.onnx.json"), &*CONFIG).unwrap();
    let loaded = Piper::load(&path, &LoadOptions::default().on(device()));
    match &loaded {
        Ok(voice) => assert!((1..=2048).contains(&voice.frame_samples())),
        Err(error) => assert!(error.to_string().contains("voice.onnx"), "the error names no file: {error}"),
    }
    loaded.is_ok()
}
