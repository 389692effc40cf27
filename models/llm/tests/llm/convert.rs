//! What `convert` writes, against the layout from Python's `gguf` package.

use std::fs;

use ggml_llm::{DType, Llm, convert};
use ggml_rs::{Checkpoint, HostTensor, Value};
use ggml_test_support::llm::{self as tiny, Gguf, MODELS};
use ggml_test_support::{fixture, max_error, write_safetensors};
use serde_json::json;

use crate::architectures::{assert_logits, logits};
use crate::{assert_error, folder, load_f32, options, patch_json};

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
        assert_eq!(types, [DType::Q5_0, DType::F32, DType::Q8_0, DType::Q8_0]);
    }
}

#[test]
fn a_refused_conversion_leaves_the_target_alone() {
    let folder = folder("llama");
    let [source, target] = ["q8.gguf", "out.gguf"].map(|name| folder.path().join(name));
    convert(&folder, &source, &options(DType::Q8_0)).unwrap();
    fs::write(&target, "kept").unwrap();
    assert_error(convert(&source, &target, &options(DType::Q4_0)), &["already Q8_0"]);
    assert_eq!(fs::read(&target).unwrap(), b"kept");
}

#[test]
fn no_file_of_the_source_is_replaced() {
    let (folder, mut first) = (folder("phi3"), Gguf::new("phi3"));
    let second = Gguf { metadata: Default::default(), tensors: first.tensors.split_off("blk.1") };
    first.metadata.insert("split.count".into(), Value::U16(2));
    let [one, two] = ["model-00001-of-00002.gguf", "model-00002-of-00002.gguf"];
    let (path, weights) = (|name| folder.path().join(name), "model.safetensors");
    first.write(&path(one));
    second.write(&path(two));
    fs::create_dir(path("inner")).unwrap();
    let detour = format!("inner/../{two}");
    for (source, target) in [(one, one), (one, two), (one, &detour), (weights, weights), (weights, "config.json")] {
        let before = fs::read(path(target)).unwrap();
        assert_error(convert(path(source), path(target), &options(DType::Q8_0)), &["being converted"]);
        assert!(fs::read(path(target)).unwrap() == before, "{target}");
    }
}

/// The `general.name` that `source` gets.
fn converted_name(source: impl AsRef<std::path::Path>) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let target = scratch.path().join("out.gguf");
    convert(source, &target, &options(None)).unwrap();
    Checkpoint::open(&target).unwrap().metadata()["general.name"].as_str().unwrap().to_owned()
}

#[test]
fn the_name_asks_llama_cpp_for_phi3s_whitespace_rule_only_with_phi3s_tokeniser() {
    let cases = [
        ("phi3-partial", "phi3", "phi3"),
        ("phi3-partial", "llama2", "phi"),
        ("phi3-partial", "llama3", "phi"),
        ("llama", "phi3", "llama-phi3"),
        ("llama", "llama2", "llama"),
    ];
    for (model, tokenizer, name) in cases {
        let (folder, mut weights) = (folder(model), tiny::weights(model));
        for file in ["tokenizer.json", "tokenizer_config.json"] {
            fs::copy(fixture("chat").join(tokenizer).join(file), folder.path().join(file)).unwrap();
        }
        let embedding = weights.get_mut("model.embed_tokens.weight").unwrap();
        *embedding = HostTensor::from_f32(embedding.name(), [1024, 64], &vec![0.0; 1024 * 64]).unwrap();
        write_safetensors(&folder.path().join("model.safetensors"), weights.values());
        patch_json(&folder.path().join("config.json"), json!({"vocab_size": 1024}));
        assert_eq!(converted_name(&folder), name, "{model} with {tokenizer}");
    }
}

#[test]
fn an_added_token_that_the_model_has_no_row_for_is_left_out() {
    let folder = folder("llama");
    let path = folder.path().join("tokenizer.json");
    let mut added =
        ggml_test_support::read_json::<serde_json::Value>(&path)["added_tokens"].as_array().unwrap().clone();
    for id in 264..273 {
        let mut token = added[0].clone();
        (token["id"], token["content"]) = (json!(id), json!(format!("<image{id}>")));
        added.push(token);
    }
    patch_json(&path, json!({"added_tokens": added}));
    convert(&folder, folder.path().join("out.gguf"), &options(None)).unwrap();
    let sizes =
        [folder.path().to_owned(), folder.path().join("out.gguf")].map(|path| load_f32(path).tokenizer().vocab_size());
    assert_eq!(sizes, [273, 272]);
}

#[test]
fn a_gguf_keeps_its_name_or_gets_one() {
    let (folder, mut gguf) = (tempfile::tempdir().unwrap(), Gguf::new("qwen3"));
    let source = folder.path().join("model.gguf");
    gguf.write(&source);
    assert_eq!(converted_name(&source), "qwen3");
    gguf.metadata.insert("general.name".into(), Value::String("Tide".into()));
    gguf.write(&source);
    assert_eq!(converted_name(&source), "Tide");
}
