//! Tied configs whose checkpoints store a head, loaded and converted.

use ggml_llm::{DType, Llm, convert};
use ggml_rs::{Checkpoint, HostTensor};
use ggml_test_support::llm as tiny;
use ggml_test_support::write_safetensors;
use serde_json::json;
use tempfile::TempDir;

use crate::architectures::assert_logits;
use crate::{assert_error, folder, load_f32, options, patch_json};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

/// The tied `llama`, with what `store` makes of its embedding and a copy that is named as the head.
fn llama_with(store: impl FnOnce(HostTensor, HostTensor) -> Vec<HostTensor>) -> TempDir {
    let (folder, mut weights) = (folder("llama"), tiny::weights("llama"));
    let embedding = weights.remove(EMBEDDING).unwrap();
    let head = HostTensor::from_f32(HEAD, embedding.shape(), &embedding.to_f32().unwrap()).unwrap();
    write_safetensors(&folder.path().join("model.safetensors"), weights.values().chain(&store(embedding, head)));
    folder
}

/// Converts to `out.gguf`, and says whether that has a head of its own.
fn converts_untied(folder: &TempDir) -> bool {
    let target = folder.path().join("out.gguf");
    convert(folder, &target, &options(DType::F32)).unwrap();
    Checkpoint::open(target).unwrap().tensor("output.weight").is_some()
}

#[track_caller]
fn assert_runs(folder: &TempDir, model: &str, untied: bool) {
    assert_logits(&load_f32(folder), model, 512);
    assert_eq!(converts_untied(folder), untied);
    assert_logits(&load_f32(folder.path().join("out.gguf")), model, 512);
}

#[test]
fn a_stored_head_that_differs_is_used() {
    let folder = folder("qwen2");
    patch_json(&folder.path().join("config.json"), json!({"tie_word_embeddings": true}));
    assert_runs(&folder, "qwen2", true);

    assert!(converts_untied(&llama_with(|embedding, head| {
        let mut values = head.to_f32().unwrap();
        *values.last_mut().unwrap() += 1.0;
        vec![embedding, HostTensor::from_f32(HEAD, head.shape(), &values).unwrap()]
    })));
}

#[test]
fn a_copy_of_the_embedding_stays_tied_in_any_type() {
    assert_runs(&llama_with(|embedding, head| vec![embedding, head]), "llama", false);
    let half = |tensor: HostTensor| tensor.convert(DType::F16, 1).unwrap();
    let mixed = llama_with(|embedding, head| vec![half(embedding).convert(DType::F32, 1).unwrap(), half(head)]);
    assert!(!converts_untied(&mixed));
}

#[test]
fn a_head_alone_serves_as_both_only_if_tied() {
    let folder = llama_with(|_, head| vec![head]);
    assert_runs(&folder, "llama", false);
    patch_json(&folder.path().join("config.json"), json!({"tie_word_embeddings": false}));
    assert_error(Llm::load(folder.path().join("model.safetensors"), &options(None)), &[EMBEDDING, "missing"]);
}

#[test]
fn a_misshapen_head_is_named() {
    let folder = llama_with(|embedding, head| vec![embedding, head.reshape([64, 272]).unwrap()]);
    assert_error(Llm::load(&folder, &options(None)), &[HEAD, "[64, 272]"]);
}
