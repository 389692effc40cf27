//! The JSON settings of each model, and the sizes that they claim.

use std::fs;
use std::path::Path;

use ggml_rs::Value;
use ggml_test_support::{dia, llm, piper, read_json};
use serde_json::{Value as Json, json};

use crate::{ACCEPTED, Bench, MIB, padded, repeated};

/// Fills a config up to `bytes` with the JSON that takes most memory once parsed.
fn stuffed(config: &Json, bytes: usize) -> String {
    let (config, deep) = (config.to_string(), r#"{"":"#.repeat(120) + "0" + &"}".repeat(120));
    let stuffing = repeated((bytes - config.len() - 20) / (deep.len() + 1), &deep);
    padded(&format!(r#"{{"stuffing":[{stuffing}],{}"#, &config[1..]), bytes)
}

fn check_size(bench: &Bench, file: &str, input: &Path) {
    let path = bench.path().join(file);
    let config: Json = read_json(&path);
    for (case, bytes, expected) in [("1 MiB of JSON", MIB, ACCEPTED), ("one more byte", MIB + 1, "limit is 1048576")] {
        bench.put(file, stuffed(&config, bytes));
        bench.check(case, input, expected);
    }
    bench.put(file, r#"{"audio":"#.repeat(100_000));
    bench.check("endless nesting", input, "damaged JSON");
    fs::write(path, config.to_string()).unwrap();
}

#[test]
fn piper_settings() {
    let bench = Bench::new("piper");
    check_size(&bench, "tiny.onnx.json", &piper::write_voice(bench.path()));
}

/// Each size's key in `config.json` and in a GGUF, and its limit.
const LLM_SIZES: [(&str, &str, u64); 7] = [
    ("num_hidden_layers", "block_count", 512),
    ("hidden_size", "embedding_length", 1 << 17),
    ("intermediate_size", "feed_forward_length", 1 << 20),
    ("num_attention_heads", "attention.head_count", 1024),
    ("head_dim", "attention.key_length", 1024),
    ("vocab_size", "", 1 << 22),
    ("max_position_embeddings", "context_length", 1 << 30),
];

#[test]
fn llm_configs() {
    let bench = Bench::new("llm");
    llm::write_folder("llama", bench.path());
    check_size(&bench, "config.json", bench.path());

    let mut largest: Json = read_json(&bench.path().join("config.json"));
    LLM_SIZES.iter().for_each(|&(key, _, most)| largest[key] = json!(most));
    bench.put("config.json", largest.to_string());
    bench.check("every size at its limit", bench.path(), "but the config gives");
    for (key, _, most) in LLM_SIZES {
        let mut config = largest.clone();
        config[key] = json!(most + 1);
        bench.put("config.json", config.to_string());
        bench.check(key, bench.path(), &format!("not between 1 and {most}"));
    }
}

#[test]
fn llm_ggufs() {
    let (bench, mut largest) = (Bench::new("llm"), llm::Gguf::new("llama"));
    let (path, sizes) = (bench.path().join("m.gguf"), LLM_SIZES.iter().filter(|(_, key, _)| !key.is_empty()));
    largest.metadata.remove("llama.attention.value_length");
    largest.metadata.extend(sizes.clone().map(|(_, key, most)| (format!("llama.{key}"), Value::U64(*most))));
    largest.write(&path);
    bench.check("every size at its limit", &path, "but the config gives");
    for (_, key, most) in sizes {
        let mut file = largest.clone();
        file.metadata.insert(format!("llama.{key}"), Value::U64(most + 1));
        file.write(&path);
        bench.check(key, &path, &format!("not between 1 and {most}"));
    }
}

#[test]
fn dia_configs() {
    let bench = Bench::new("dia");
    dia::Case::write("june", bench.path());
    check_size(&bench, "dia/config.json", bench.path());
    check_size(&bench, "dac/config.json", bench.path());

    let sound: Json = read_json(&bench.path().join("dia/config.json"));
    let check = |case: &str, pointer: &str, value: Json, expected| {
        let mut config = sound.clone();
        *config.pointer_mut(pointer).unwrap() = value;
        bench.put("dia/config.json", config.to_string());
        bench.check(case, bench.path(), expected);
    };
    for (key, inside) in
        [("num_hidden_layers", "is missing from"), ("hidden_size", "is expected"), ("vocab_size", "is expected")]
    {
        let pointer = format!("/decoder_config/{key}");
        check(&format!("{key} at its limit"), &pointer, json!(131_072), inside);
        check(&format!("{key} past it"), &pointer, json!(131_073), "not from 1 to 131072");
    }
    check("64 channels", "/delay_pattern", json!(vec![0; 64]), "a codec with 64 codebooks");
    check("65 channels", "/delay_pattern", json!(vec![0; 65]), "up to 64 delays");
}
