//! The families with experts, recurrent layers or windows on some layers, against transformers and llama.cpp.

use std::io::Write;
use std::process::{Command, Stdio};

use ggml_llm::convert;
use ggml_rs::{HostTensor, Value};
use ggml_test_support::llm::{Converted, FAMILIES, Gguf, fingerprint};
use ggml_test_support::{max_error, snr_db};

use super::*;
use crate::architectures::{assert_logits, load_gguf, logits};
use crate::batching::{drain, submit};

fn converted(model: &str, dtype: impl Into<Option<DType>>) -> Gguf {
    let folder = folder(model);
    convert(&folder, folder.path().join("out.gguf"), &options(dtype)).unwrap();
    Gguf::read(&folder.path().join("out.gguf"))
}

fn snr(llm: &Llm, model: &str) -> f64 {
    snr_db(&logits(llm, model, 512), &tiny::logits(model).concat())
}

#[test]
fn safetensors_give_transformers_logits_in_pieces_of_any_size() {
    for model in FAMILIES {
        let llm = load_tiny(model);
        [1, 23, 512].into_iter().for_each(|step_tokens| assert_logits(&llm, model, step_tokens));
    }
}

#[test]
fn greedy_tokens_are_transformers_alone_and_in_a_batch() {
    for model in FAMILIES {
        let (llm, cases) = (load_tiny(model), tiny::expected(model).greedy);
        for max_sequences in [1, 3] {
            let mut engine = llm.engine(&context(256).cache_tokens(1024).max_sequences(max_sequences)).unwrap();
            let requests = [2, 0, 1].map(|case| (submit(&mut engine, &cases[case]), &cases[case]));
            let replies = drain(&mut engine);
            requests.iter().for_each(|(request, expected)| assert_reply(&replies[request], expected));
        }
    }
}

/// As our tensors are the converter's, they and its keys together are its file.
#[test]
fn convert_writes_what_llama_cpps_converter_does_and_both_files_give_transformers_logits() {
    for model in FAMILIES {
        let mut ours = converted(model, None);
        assert_logits(&load_gguf(&ours, DType::F32), model, 512);
        let Some(mut theirs) = Converted::of(model) else { continue };
        // Qwen3.5's layer for a further token, which we leave out.
        let is_spare = |name: &str| model == "qwen35" && name.starts_with("blk.4.");
        let spare: Vec<_> = theirs
            .tensors
            .iter()
            .filter(|(name, _)| is_spare(name))
            .map(|(name, (shape, ..))| {
                (name.clone(), HostTensor::from_f32(name, shape, &vec![0.0; shape.iter().product()]).unwrap())
            })
            .collect();
        theirs.tensors.retain(|name, _| !is_spare(name));
        assert_eq!(Vec::from_iter(ours.tensors.keys()), Vec::from_iter(theirs.tensors.keys()), "{model}");
        for (name, (shape, dtype, expected)) in &theirs.tensors {
            let tensor = &ours.tensors[name];
            assert_eq!((tensor.shape(), &tensor.dtype().to_string()), (&shape[..], dtype), "{model}: {name}");
            assert!((fingerprint(tensor) - expected).abs() < 1e-5 * expected.abs().max(1.0), "{model}: {name}");
        }
        (ours.metadata, _) = (theirs.metadata, ours.tensors.extend(spare));
        assert_logits(&load_gguf(&ours, DType::F32), model, 512);
    }
}

#[test]
fn tensors_that_a_gguf_may_join_are_taken_apart() {
    let joins = [
        ("qwen35", 0, &["attn_qkv", "attn_gate"][..], "attn_qkv_gate"),
        ("qwen35", 0, &["ssm_beta", "ssm_alpha"], "ssm_beta_alpha"),
        ("gemma4-moe", 0, &["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps"),
        ("qwen35", 3, &["attn_q", "attn_k", "attn_v"], "attn_qkv"),
        ("gemma4", 0, &["attn_q", "attn_k", "attn_v"], "attn_qkv"),
        ("smollm3", 0, &["attn_q", "attn_k", "attn_v"], "attn_qkv"),
    ];
    for (model, layer, names, whole) in joins {
        let mut gguf = converted(model, None);
        let in_full = |name: &str| format!("blk.{layer}.{name}.weight");
        let parts: Vec<_> = names.iter().map(|name| gguf.tensors.remove(&in_full(name)).unwrap()).collect();
        let joined = match *parts[0].shape() {
            [experts, rows, width] => {
                let stacked = HostTensor::concat(parts).unwrap().reshape([2, experts, rows, width]).unwrap();
                stacked.permute([1, 0, 2, 3]).unwrap().reshape([experts, 2 * rows, width])
            }
            _ => HostTensor::concat(parts),
        };
        gguf.tensors.insert(in_full(whole), joined.unwrap());
        assert_logits(&load_gguf(&gguf, DType::F32), model, 512);
    }
}

#[test]
fn quantising_adds_the_noise_of_its_type_on_load_and_in_a_file() {
    for model in FAMILIES {
        for (dtype, range) in [(DType::F16, 30.0..80.0), (DType::Q8_0, 18.0..45.0)] {
            let on_load = Llm::load(folder(model), &options(dtype)).unwrap();
            let snrs = [on_load, load_gguf(&converted(model, dtype), None)].map(|llm| snr(&llm, model));
            assert!(snrs.iter().all(|snr| range.contains(snr)), "{model} in {dtype}: {snrs:?} dB");
        }
    }
}

/// Gemma's norms take out any factor of a sublayer's output or of the residual stream, so the logits stay the same.
#[test]
fn gemmas_activations_may_overflow_f16() {
    for model in ["gemma3", "gemma4", "gemma4-moe"] {
        let mut gguf = converted(model, None);
        gguf.tensors.insert("output.weight".into(), gguf.tensors["token_embd.weight"].clone());
        let of_stream = ["token_embd.", "post_attention_norm.", "post_ffw_norm."];
        for (name, tensor) in &mut gguf.tensors {
            // Gemma 4's per-layer gate reads the stream without a norm.
            let grows =
                name.contains("ffn_up") || model != "gemma4" && of_stream.iter().any(|part| name.contains(part));
            let values =
                tensor.to_f32().unwrap().into_iter().map(|value| if grows { value * 131_072.0 } else { value });
            *tensor = HostTensor::from_f32(name, tensor.shape(), &values.collect::<Vec<_>>()).unwrap();
        }
        for (dtype, least) in
            [(DType::F32, 30.0), (DType::F16, 30.0), (DType::BF16, 20.0), (DType::Q8_0, 18.0), (DType::Q5_1, 6.0)]
        {
            let llm = load_gguf(&gguf, dtype);
            for step_tokens in [3, 512] {
                let snr = snr_db(&logits(&llm, model, step_tokens), &tiny::logits(model).concat());
                assert!(snr > least, "{model} in {dtype}, in steps of {step_tokens}: {snr} dB");
            }
        }
    }
}

#[test]
fn an_evaluator_goes_back_past_what_a_model_has_forgotten() {
    for model in ["qwen35", "ministral"] {
        let expected = tiny::expected(model);
        let mut evaluator = load_tiny(model).evaluator(&context(300).step_tokens(40)).unwrap();
        for (&length, row) in expected.lengths.iter().zip(tiny::logits(model)).rev() {
            evaluator.truncate(length - 1);
            let logits = evaluator.feed(&expected.ids[evaluator.ids().len()..length]).unwrap();
            assert!(max_error(&logits, &row) < tolerance(), "{model} at {length} tokens");
        }
    }
}

#[test]
fn only_global_layers_cost_more_for_a_longer_context() {
    // Keys and values in F32, of two heads of 32 in one layer, or of 64 in the one that two layers read.
    for (model, bytes) in [("gemma3", 512), ("gpt-oss", 512), ("qwen35", 512), ("gemma4", 1024)] {
        let llm = load_tiny(model);
        assert_eq!(llm.cache_bytes(100_000) - llm.cache_bytes(2000), 98_000 * bytes, "{model}");
    }
    // A window of 45 tokens in three blocks and a step of 512, rounded up, in five layers.
    assert_eq!(load_tiny("gemma3").cache_bytes(2000), (2000 + 5 * 768) * 512);
}

#[test]
fn a_q8_0_cache_adds_its_noise_alone_and_in_a_batch() {
    for model in ["qwen3", "gemma4", "gpt-oss"] {
        let (llm, expected) = (load_tiny(model), tiny::expected(model));
        let mut evaluator = llm.evaluator(&context(300).cache_type(DType::Q8_0)).unwrap();
        let feed = |&length: &usize| evaluator.feed(&expected.ids[evaluator.ids().len()..length]).unwrap();
        let snr = snr_db(&expected.lengths.iter().flat_map(feed).collect::<Vec<_>>(), &tiny::logits(model).concat());
        assert!((28.0..60.0).contains(&snr), "{model}: {snr} dB");

        // The second request copies a block of the first.
        let mut engine = llm.engine(&context(256).cache_tokens(512).cache_type(DType::Q8_0)).unwrap();
        let case = &expected.greedy[2];
        (0..2).for_each(|_| _ = engine.submit(&case.prompt_ids.clone().into(), &like(case).max_tokens(1)).unwrap());
        for reply in drain(&mut engine).values() {
            assert!((reply.logprobs[0].chosen - case.logprobs[0]).abs() < 0.1, "{model}");
        }
    }
    assert_error(load_tiny("llama").chat(&context(64).cache_type(DType::Q8_0)), &["Q8_0", "32", "16"]);
    assert_error(load_tiny("qwen3").chat(&context(64).cache_type(DType::Q4_0)), &["Q4_0", "F16"]);
}

#[test]
#[ignore = "needs GGML_LLM_FAMILIES"]
fn llama_cpp_gives_our_logits_on_its_converters_files_and_on_ours() {
    let cases = cases();
    for model in FAMILIES.into_iter().filter(|&model| Converted::of(model).is_some()) {
        let (folder, ids) = (folder(model), tiny::expected(model).ids);
        let [theirs, ours] = [cases.join(format!("{model}.gguf")), folder.path().join("out.gguf")];
        assert_logits(&load_f32(&theirs), model, 512);
        convert(&folder, &ours, &options(None)).unwrap();
        for (maker, source) in [("its converter's", theirs), ("ours", ours)] {
            // llama.cpp always rounds YaRN's range, and rounds the inputs of a product in MXFP4.
            let (mut gguf, path) = (Gguf::read(&source), folder.path().join("compared.gguf"));
            if model == "gpt-oss" {
                gguf.metadata.insert("gpt-oss.rope.scaling.yarn_truncate".into(), Value::Bool(true));
                gguf.tensors.values_mut().for_each(|tensor| *tensor = tensor.clone().convert(DType::F32, 1).unwrap());
            }
            gguf.write(&path);
            let mut peer = Command::new(cases.join("llama_logits"));
            // Cargo's path may lead to another ggml.
            let mut peer = peer
                .env_remove("LD_LIBRARY_PATH")
                .arg(&path)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let text: String = ids.iter().map(|id| format!("{id} ")).collect();
            peer.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
            let printed = String::from_utf8(peer.wait_with_output().unwrap().stdout).unwrap();
            let expected: Vec<f32> = printed.split_whitespace().map(|logit| logit.parse().unwrap()).collect();
            let error =
                max_error(&load_f32(&path).evaluator(&context(300)).unwrap().feed_all(&ids).unwrap(), &expected);
            println!("{model}, {maker}: within {error:.1e} of llama.cpp");
            // Its GELU comes from a table in F16.
            assert!(error < if model.starts_with("gemma") { 2e-2 } else { 1e-3 }, "{model}, {maker}: {error}");
        }
    }
}

#[test]
#[ignore = "needs GGML_LLM_FAMILIES"]
fn smollm3_with_its_own_weights_chats_like_transformers() {
    let folder = cases().join("smollm3");
    let expected = ggml_test_support::read_json(&folder.join("expected.json"));
    let mut chat = load_f32(&folder).chat(&context(256)).unwrap();
    (chat.options, chat.messages) = (like(&expected), vec![ggml_llm::Message::system("/no_think")]);
    assert_reply(&chat.send("What is the capital of France?").unwrap().finish().unwrap(), &expected);
}

fn cases() -> std::path::PathBuf {
    std::env::var_os("GGML_LLM_FAMILIES").expect("GGML_LLM_FAMILIES is not set").into()
}
