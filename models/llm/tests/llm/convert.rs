//! What `convert` writes, against the layout from Python's `gguf` package.

use ggml_llm::{DType, Llm, convert};
use ggml_rs::Checkpoint;
use ggml_test_support::llm::{Gguf, MODELS};
use ggml_test_support::max_error;

use crate::architectures::{assert_logits, logits};
use crate::{assert_error, folder, load_f32, options};

#[test]
fn names_rows_and_keys_are_the_references() {
    for model in MODELS {
        let (folder, expected) = (folder(model), Gguf::new(model));
        let target = folder.path().join("out.gguf");
        convert(&folder, &target, &options(DType::F32)).unwrap();
        let written = Checkpoint::open(&target).unwrap();
        assert!(written.tensors().map(|info| &info.name).eq(expected.tensors.keys()), "{model}");
        for (name, tensor) in &expected.tensors {
            let ours = written.read(name).unwrap();
            assert_eq!(ours.shape(), tensor.shape(), "{model}: {name}");
            assert!(max_error(&ours.to_f32().unwrap(), &tensor.to_f32().unwrap()) < 1e-5, "{model}: {name}");
        }
        // A sliding window of zero means none, and is left out.
        let needed = |key: &str| !key.starts_with("tokenizer.") || key.ends_with(".tokens") || key.ends_with(".merges");
        for (key, value) in expected.metadata.iter().filter(|(key, value)| needed(key) && value.as_i64() != Some(0)) {
            assert_eq!(written.metadata().get(key), Some(value), "{model}: {key}");
        }
        assert_logits(&load_f32(&target), model, 512);
    }
}

#[test]
fn a_quantised_file_computes_what_quantising_on_load_does() {
    let folder = folder("qwen2");
    let [source, target] = ["float.gguf", "out.gguf"].map(|name| folder.path().join(name));
    Gguf::new("qwen2").write(&source);
    let on_load = logits(&Llm::load(&folder, &options(DType::Q4_K)).unwrap(), "qwen2", 512);
    for source in [folder.path(), &source] {
        convert(source, &target, &options(DType::Q4_K)).unwrap();
        assert_eq!(logits(&Llm::load(&target, &options(None)).unwrap(), "qwen2", 512), on_load);

        // Rows of 64 are too short for Q4_K and Q6_K.
        let written = Checkpoint::open(&target).unwrap();
        let names = ["blk.0.attn_q.weight", "blk.0.attn_q.bias", "token_embd.weight", "output.weight"];
        let types = names.map(|name| written.tensor(name).unwrap().dtype.unwrap());
        assert_eq!(types, [DType::Q4_1, DType::F32, DType::Q8_0, DType::Q8_0]);
    }
}

#[test]
fn a_refused_conversion_leaves_the_target_alone() {
    let folder = folder("llama");
    let [source, target] = ["q8.gguf", "out.gguf"].map(|name| folder.path().join(name));
    convert(&folder, &source, &options(DType::Q8_0)).unwrap();
    std::fs::write(&target, "kept").unwrap();
    assert_error(convert(&source, &target, &options(DType::Q4_0)), &["already Q8_0"]);
    assert_eq!(std::fs::read(&target).unwrap(), b"kept");
}
