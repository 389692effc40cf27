//! The sampling that a model's files ask for.

use std::path::Path;

use ggml_llm::{Llm, ReplyOptions, SamplingOptions, convert};
use ggml_rs::{Checkpoint, Profile, Value};
use ggml_test_support::llm::Gguf;
use serde_json::json;

use crate::{assert_error, context, folder, load_f32, options};

/// Temperature, top-k, top-p, min-p and the repetition penalty.
type Values = (f32, usize, f32, f32, f32);

fn values_of(path: impl AsRef<Path>) -> Values {
    let SamplingOptions { temperature, top_k, top_p, min_p, repetition_penalty, .. } =
        load_f32(path).chat(&context(64)).unwrap().options.sampling;
    (temperature, top_k, top_p, min_p, repetition_penalty)
}

fn write_config(folder: &Path, config: &serde_json::Value) {
    std::fs::write(folder.join("generation_config.json"), config.to_string()).unwrap();
}

fn all_stated() -> serde_json::Value {
    json!({"do_sample": true, "temperature": 2.5, "top_k": 20, "top_p": 0.8, "min_p": 0.05, "repetition_penalty": 1.5})
}

#[test]
fn a_generation_config_is_read_and_converting_keeps_it() {
    let folder = folder("llama");
    let target = folder.path().join("model.gguf");
    for (config, values) in [
        (json!({"eos_token_id": 258}), (1.0, 0, 1.0, 0.0, 1.0)),
        (json!({"do_sample": true, "temperature": 0.6, "top_p": null}), (0.6, 50, 1.0, 0.0, 1.0)),
        (json!({"do_sample": false, "temperature": 0.6, "repetition_penalty": 1.1}), (0.0, 0, 1.0, 0.0, 1.1)),
        (json!({"temperature": 0.6, "top_k": -1}), (0.6, 0, 1.0, 0.0, 1.0)),
        (all_stated(), (2.5, 20, 0.8, 0.05, 1.5)),
    ] {
        write_config(folder.path(), &config);
        convert(&folder, &target, &options(None)).unwrap();
        assert_eq!([values_of(&folder), values_of(&target)], [values; 2], "{config}");
    }
    // The names and types of Python's `gguf`.
    let converted = Checkpoint::open(&target).unwrap();
    let written = ["temp", "top_k", "top_p", "min_p", "penalty_repeat"]
        .map(|key| converted.metadata()[&format!("general.sampling.{key}")].clone());
    assert_eq!(written, [Value::F32(2.5), Value::I32(20), Value::F32(0.8), Value::F32(0.05), Value::F32(1.5)]);
}

#[test]
fn a_gguf_turns_options_off_as_in_llama_cpp() {
    let (folder, mut gguf) = (tempfile::tempdir().unwrap(), Gguf::new("llama"));
    let stated = [
        ("temp", Value::F32(-1.0)),
        ("top_k", Value::I32(-1)),
        ("penalty_repeat", Value::F32(1.3)),
        ("penalty_last_n", Value::I32(0)),
    ];
    gguf.metadata.extend(stated.map(|(key, value)| (format!("general.sampling.{key}"), value)));
    gguf.write(&folder.path().join("model.gguf"));
    assert_eq!(values_of(folder.path().join("model.gguf")), (0.0, 0, 1.0, 0.0, 1.0));
}

#[test]
fn each_option_that_is_not_set_is_the_models() {
    let folder = folder("llama");
    let plain = load_f32(&folder);
    write_config(folder.path(), &all_stated());
    let stating = load_f32(&folder);
    let drawn = |llm: &Llm, edit: &dyn Fn(&mut SamplingOptions)| {
        let mut options = ReplyOptions::default().max_tokens(40);
        (options.sampling.seed, options.ignore_stop_ids) = (Some(1), true);
        edit(&mut options.sampling);
        llm.engine(&context(64)).unwrap().complete("Once", &options).unwrap().finish().unwrap().ids
    };
    let with = |values: Values| {
        drawn(&plain, &|to| (to.temperature, to.top_k, to.top_p, to.min_p, to.repetition_penalty) = values)
    };
    let (all, without_top_k) = (with((2.5, 20, 0.8, 0.05, 1.5)), with((2.5, 0, 0.8, 0.05, 1.5)));
    assert_ne!(all, without_top_k);
    assert_eq!(drawn(&stating, &|_| {}), all);
    assert_eq!(drawn(&stating, &|to| to.top_k = 0), without_top_k);
    assert_eq!(drawn(&stating, &|to| to.temperature = 1.0), with((1.0, 20, 0.8, 0.05, 1.5)));
}

#[test]
fn a_senseless_value_is_named() {
    let folder = folder("llama");
    let wrong = json!({"temperature": "hot", "top_k": 0.5, "top_p": -1, "repetition_penalty": 0, "do_sample": "yes"});
    for (key, value) in wrong.as_object().unwrap() {
        write_config(folder.path(), &json!({key: value}));
        assert_error(Llm::load(&folder, &options(None)), &["generation_config.json", key]);
    }
}

/// Asking for log-probabilities brings all logits to the host, even from a device that would rank them itself.
#[test]
fn a_reply_is_the_same_from_the_largest_logits_as_from_all() {
    let llm = load_f32(folder("llama"));
    for (temperature, top_k, top_p) in [(0.0, 0, 1.0), (5.0, 63, 1.0), (2.5, 20, 0.8)] {
        let [of_largest, of_all] = [None, Some(0)].map(|logprobs| {
            let mut options = ReplyOptions::default().max_tokens(40);
            options.sampling = SamplingOptions::new(temperature, top_k, top_p);
            (options.sampling.seed, options.sampling.logprobs, options.ignore_stop_ids) = (Some(1), logprobs, true);
            let mut engine = llm.engine(&context(64)).unwrap();
            let (reply, profile) = Profile::record(|| engine.complete("Once", &options).unwrap().finish().unwrap());
            assert_eq!(engine.stats().plan.growths, 0);
            (reply.ids, profile.ops().iter().any(|&(name, ..)| name == "top_k"))
        });
        assert_eq!(of_largest.0, of_all.0);
        assert_eq!([of_largest.1, of_all.1], [llm.device().capabilities().ranks_cheaply, false]);
    }
}
