//! Each architecture against transformers, from both formats.

use ggml_common::Reporter;
use ggml_llm::{DType, Llm};
use ggml_rs::Value;
use ggml_test_support::llm::{self as tiny, Gguf, MODELS};
use ggml_test_support::{fixture, max_error, snr_db, write_safetensors};
use serde_json::json;

use crate::{assert_reply, context, folder, like, load_f32, load_tiny, options, patch_json, tolerance};

/// Feeds the text up to each length in turn, so that later rows depend on the cache and cross LongRoPE's switch.
pub fn logits(llm: &Llm, model: &str, step_tokens: usize) -> Vec<f32> {
    let expected = tiny::expected(model);
    let mut evaluator = llm.evaluator(&context(300).step_tokens(step_tokens)).unwrap();
    let feed = |&length: &usize| evaluator.feed(&expected.ids[evaluator.ids().len()..length]).unwrap();
    expected.lengths.iter().flat_map(feed).collect()
}

#[track_caller]
pub fn assert_logits(llm: &Llm, model: &str, step_tokens: usize) {
    let error = max_error(&logits(llm, model, step_tokens), &tiny::logits(model).concat());
    println!("{model} in steps of {step_tokens}: logits within {error:.1e}");
    assert!(error < tolerance(), "{model} in steps of {step_tokens} is off by {error}");
}

pub fn load_gguf(gguf: &Gguf, dtype: impl Into<Option<DType>>) -> Llm {
    let folder = tempfile::tempdir().unwrap();
    gguf.write(&folder.path().join("model.gguf"));
    Llm::load(folder.path().join("model.gguf"), &options(dtype)).unwrap()
}

#[test]
fn safetensors_give_transformers_logits_in_pieces_of_any_size() {
    for model in MODELS {
        let llm = load_tiny(model);
        [1, 7, 64, 512].into_iter().for_each(|step_tokens| assert_logits(&llm, model, step_tokens));
    }
}

#[test]
fn ggufs_give_transformers_logits_and_chat() {
    for model in MODELS {
        let (llm, expected) = (load_gguf(&Gguf::new(model), DType::F32), tiny::expected(model).chat);
        assert_logits(&llm, model, 512);
        let mut chat = llm.chat(&context(256)).unwrap();
        chat.options = like(&expected);
        assert_reply(&chat.send(tiny::QUESTION).unwrap().finish().unwrap(), &expected);
    }
}

#[test]
fn greedy_tokens_are_transformers_below_across_and_past_the_switch() {
    for model in MODELS {
        let mut engine = load_tiny(model).engine(&context(256)).unwrap();
        for expected in tiny::expected(model).greedy {
            let stream = engine.stream(&expected.prompt_ids.clone().into(), &like(&expected)).unwrap();
            assert_reply(&stream.finish().unwrap(), &expected);
        }
    }
}

#[test]
fn going_back_below_the_switch_recomputes_too() {
    let (expected, rows) = (tiny::expected("phi3"), tiny::logits("phi3"));
    let mut evaluator = load_tiny("phi3").evaluator(&context(300)).unwrap();
    for (&length, row) in expected.lengths.iter().zip(&rows).rev() {
        evaluator.truncate(length - 1);
        let logits = evaluator.feed(&expected.ids[evaluator.ids().len()..length]).unwrap();
        assert!(max_error(&logits, row) < tolerance(), "at {length} tokens");
    }
}

#[test]
fn a_sliding_window_applies_where_transformers_applies_it() {
    let cases = [
        ("phi3-window", json!({})),
        (tiny::QWEN2_WINDOW, json!({})),
        (tiny::QWEN2_WINDOW, json!({"max_window_layers": 2, "layer_types": vec!["sliding_attention"; 2]})),
        ("qwen2", json!({"use_sliding_window": true, "max_window_layers": 2})),
        ("llama", json!({"sliding_window": 16})),
    ];
    for (model, changes) in cases {
        let folder = folder(model);
        patch_json(&folder.path().join("config.json"), changes);
        let converted = folder.path().join("out.gguf");
        ggml_llm::convert(&folder, &converted, &options(DType::F32)).unwrap();
        for llm in [load_f32(&folder), load_f32(&converted)] {
            assert_eq!(llm.default_context(), 2048);
            [1, 512].into_iter().for_each(|step_tokens| assert_logits(&llm, model, step_tokens));
        }
    }
}

#[test]
fn every_row_of_logits_is_available() {
    let (expected, llm) = (tiny::expected("qwen2"), load_tiny("qwen2"));
    let all = llm.evaluator(&context(300).step_tokens(100)).unwrap().feed_all(&expected.ids).unwrap();
    let rows: Vec<_> = all.chunks(llm.vocab_size()).collect();
    assert_eq!(rows.len(), expected.ids.len());
    for (length, row) in expected.lengths.iter().zip(tiny::logits("qwen2")) {
        assert!(max_error(rows[length - 1], &row) < tolerance(), "at {length} tokens");
    }
}

#[test]
fn perplexity_is_transformers() {
    let text = std::fs::read_to_string(fixture("llm/text.txt")).unwrap();
    for model in MODELS {
        let mut evaluator = load_tiny(model).evaluator(&context(tiny::PERPLEXITY_CONTEXT).step_tokens(50)).unwrap();
        let perplexity = evaluator.perplexity(&text, &Reporter::default()).unwrap();
        assert!(
            (perplexity.value / tiny::expected(model).perplexity - 1.0).abs() < f64::from(tolerance()),
            "{model}: {perplexity:?}"
        );
        assert_eq!(perplexity.tokens, perplexity.chunks * 63);
    }
}

#[test]
fn quantising_on_load_adds_the_noise_of_its_type() {
    // Each bit is worth 6 dB. The upper limits show that the type was used at all.
    let types =
        [(DType::F16, 40.0..80.0), (DType::BF16, 28.0..55.0), (DType::Q8_0, 22.0..42.0), (DType::Q4_K, 7.0..22.0)];
    for model in MODELS {
        for (dtype, range) in &types {
            let llm = Llm::load(folder(model), &options(*dtype)).unwrap();
            let snr = snr_db(&logits(&llm, model, 512), &tiny::logits(model).concat());
            assert!(range.contains(&snr), "{model} in {dtype}: {snr} dB");
        }
    }
}

#[test]
fn only_f32_weights_get_an_f32_cache() {
    // Keys and values, in 2 layers of 2 heads of 16.
    let bytes = |dtype| Llm::load(folder("llama"), &options(dtype)).unwrap().cache_bytes(10);
    assert_eq!([Some(DType::F32), Some(DType::Q8_0), None].map(bytes), [4, 2, 2].map(|size| 10 * 128 * size));
}

#[test]
fn projections_of_mixed_types_stay_apart() {
    for (model, odd) in [("llama3", "attn_v"), ("qwen2", "attn_k"), ("qwen3", "attn_q"), ("llama", "ffn_up")] {
        let mut gguf = Gguf::new(model);
        for (name, tensor) in gguf.tensors.iter_mut().filter(|(_, tensor)| tensor.shape().len() == 2) {
            *tensor = tensor.clone().convert(if name.contains(odd) { DType::Q8_0 } else { DType::F16 }, 1).unwrap();
        }
        let snr = snr_db(&logits(&load_gguf(&gguf, None), model, 512), &tiny::logits(model).concat());
        assert!(snr > 30.0, "{model}: {snr} dB");
    }
}

#[test]
fn a_split_gguf_loads_and_a_missing_part_is_named() {
    let (folder, mut first) = (tempfile::tempdir().unwrap(), Gguf::new("phi3"));
    let second = Gguf { metadata: Default::default(), tensors: first.tensors.split_off("blk.1") };
    first.metadata.insert("split.count".into(), Value::U16(2));
    let path = |part| folder.path().join(format!("model-0000{part}-of-00002.gguf"));
    first.write(&path(1));
    crate::assert_error(Llm::load(path(1), &options(None)), &["model-00002-of-00002.gguf"]);
    second.write(&path(2));
    assert_logits(&load_f32(path(1)), "phi3", 512);
}

#[test]
fn shards_load_and_a_missing_one_is_named() {
    let (folder, mut first) = (folder("qwen2"), tiny::weights("qwen2"));
    let (second, path) = (first.split_off("model.layers.1"), |name| folder.path().join(name));
    let places = [(&first, "one.safetensors"), (&second, "two.safetensors")];
    let map: std::collections::BTreeMap<_, _> =
        places.iter().flat_map(|(tensors, file)| tensors.keys().map(move |name| (name, file))).collect();
    std::fs::write(path("model.safetensors.index.json"), json!({"weight_map": map}).to_string()).unwrap();
    std::fs::remove_file(path("model.safetensors")).unwrap();
    write_safetensors(&path("one.safetensors"), first.values());
    crate::assert_error(Llm::load(&folder, &options(None)), &["two.safetensors"]);
    write_safetensors(&path("two.safetensors"), second.values());
    assert_logits(&load_f32(&folder), "qwen2", 512);
}
