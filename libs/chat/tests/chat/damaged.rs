//! Damaged and unsupported files give errors that name them.

use serde_json::json;

use super::*;

#[test]
fn cut_and_missing_files_are_named() {
    for name in crate::FILES {
        let copy = copy_of("chatml");
        let bytes = fs::read(copy.path().join(name)).unwrap();
        fs::write(copy.path().join(name), [&bytes[..bytes.len() / 2], &[0xff]].concat()).unwrap();
        assert_error(Tokenizer::from_folder(copy.path()), &[copy.path().join(name).to_str().unwrap()]);
    }
    assert_error(Tokenizer::from_folder(tempfile::tempdir().unwrap().path()), &["tokenizer.json"]);
}

#[test]
fn inconsistent_tokenizers_are_refused() {
    for (pointer, value, problem) in [
        ("/model", json!({"type": "Unigram", "vocab": [["a", 0.0]]}), "supported tokenisers"),
        ("/model/end_of_word_suffix", json!("</w>"), "supported tokenisers"),
        ("/model/merges/0", json!(["no", "such"]), "nosuch"),
        ("/model/merges/0", json!("one"), "not two tokens"),
        ("/model/vocab/a", json!(4_000_000_000_u32), "4000000000"),
        ("/model/vocab/a", json!(0), "both have"),
        ("/added_tokens/0/id", json!(null), "no id"),
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "?"}), "Precompiled"),
        ("/normalizer", json!(3), "cannot build"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("("), "cannot build"),
        ("/post_processor/special_tokens/<|begin_of_text|>/ids/0", json!(9999), "9999"),
    ] {
        let copy = copy_of("llama3");
        edit_json(&copy.path().join("tokenizer.json"), |file| *file.pointer_mut(pointer).unwrap() = value);
        assert_error(Tokenizer::from_folder(copy.path()), &["tokenizer.json", problem]);
    }
}

fn metadata(family: &str) -> BTreeMap<String, Value> {
    Checkpoint::open(folder(family).join("vocab.gguf")).unwrap().metadata().clone()
}

#[test]
fn inconsistent_ggufs_are_refused() {
    let text = |text: &str| Value::String(text.into());
    for (family, key, value, problem) in [
        ("r1", "model", Some(text("t5")), "gpt2, llama"),
        ("r1", "model", None, "tokenizer.ggml.model"),
        ("r1", "pre", Some(text("chameleon")), "llama-bpe, llama3"),
        ("r1", "pre", None, "does not say how words are cut"),
        ("r1", "tokens", Some(Value::U8(1)), "tokenizer.ggml.tokens"),
        ("r1", "token_type", Some(Value::Array(vec![Value::I32(1)])), "1 entries for 339"),
        ("r1", "merges", Some(Value::Array(vec![text("no such")])), "nosuch"),
        ("r1", "merges", None, "tokenizer.ggml.merges"),
        ("phi3", "scores", None, "tokenizer.ggml.scores"),
    ] {
        let (mut metadata, key) = (metadata(family), format!("tokenizer.ggml.{key}"));
        metadata.remove(&key);
        metadata.extend(value.map(|value| (key, value)));
        assert_error(through_gguf(&metadata), &["model.gguf", problem]);
    }
}

#[test]
fn no_value_of_any_key_causes_a_panic() {
    for family in ["r1", "phi3"] {
        let sound = metadata(family);
        for key in sound.keys() {
            for value in [Value::U32(u32::MAX), Value::U32(70), Value::String(String::new()), Value::Bool(true)] {
                let mut metadata = sound.clone();
                metadata.insert(key.clone(), value);
                if let Ok(tokenizer) = through_gguf(&metadata) {
                    drop((tokenizer.encode("Hi é"), ask(&tokenizer, "Hi <s>"), tokenizer.gguf_metadata(400)));
                }
            }
        }
    }
}
