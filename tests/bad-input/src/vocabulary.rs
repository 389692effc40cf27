//! Reads a tokeniser, BERT's or a language model's, from a GGUF or a `tokenizer.json`. Then it encodes, and runs the template.

use std::collections::BTreeMap;
use std::fs;

use ggml_chat::{Message, TemplateOptions, Tokenizer, WordPiece};
use ggml_rs::{Checkpoint, Value, write_gguf};
use ggml_test_support::chat::CHATML;
use ggml_test_support::fixture;

const TEXT: &str = "a  ab\n[SEP]<s> Café 東🙂\u{301} 12's<x>";

/// A GGUF of eight tokens for each kind of vocabulary, and a `tokenizer.json` for each.
pub fn seeds() -> Vec<Vec<u8>> {
    let text = |text: &str| Value::String(text.into());
    let gguf = |(model, tokens): (&str, &str)| {
        let keys = [
            ("ggml.model", text(model)),
            ("ggml.pre", text("llama-bpe")),
            ("ggml.tokens", Value::Array(tokens.split(' ').map(text).collect())),
            ("ggml.token_type", Value::Array([2, 3, 3, 4, 1, 1, 1, 1].map(Value::I32).into())),
            ("ggml.scores", Value::Array(vec![Value::F32(-1.0); 8])),
            ("ggml.merges", Value::Array(vec![text("a b")])),
            ("ggml.unknown_token_id", Value::U32(0)),
            ("ggml.bos_token_id", Value::U32(1)),
            ("ggml.eos_token_id", Value::U32(2)),
            ("ggml.seperator_token_id", Value::U32(2)),
            ("ggml.normalizer.lowercase", Value::Bool(true)),
            ("chat_template", text(if model == "gpt2" { CHATML } else { "{{ bos_token + messages[0].content }}" })),
        ];
        let metadata: BTreeMap<_, _> = keys.map(|(key, value)| (format!("tokenizer.{key}"), value)).into();
        let folder = tempfile::tempdir().unwrap();
        write_gguf(folder.path().join("seed"), &metadata, &[], |_| unreachable!()).unwrap();
        fs::read(folder.path().join("seed")).unwrap()
    };
    let vocabularies = [
        ("bert", "[UNK] [CLS] [SEP] ▁<x> ▁a b ▁cafe ▁東"),
        ("gpt2", "<unk> <s> </s> <x> a b ab Ġ"),
        ("llama", "<unk> <s> </s> <x> a b ▁ ▁a"),
    ];
    let json = |folder| fs::read(fixture(folder).join("tokenizer.json")).unwrap();
    vocabularies.map(gguf).into_iter().chain(["bert/cls/model", "chat/llama3", "chat/llama2"].map(json)).collect()
}

/// Whether `bytes` are a tokeniser that can encode a text.
pub fn check(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tokenizer.json");
    fs::write(&path, bytes).unwrap();
    let (wordpiece, tokenizer) = if bytes.starts_with(b"GGUF") {
        let Ok(checkpoint) = Checkpoint::open(&path) else { return false };
        (WordPiece::from_gguf(&checkpoint), Tokenizer::from_gguf(&checkpoint))
    } else {
        (WordPiece::from_folder(&folder), Tokenizer::from_folder(&folder))
    };
    for error in [wordpiece.as_ref().err(), tokenizer.as_ref().err()].into_iter().flatten() {
        assert!(error.to_string().contains("tokenizer.json"), "the error names no file: {error}");
    }
    wordpiece.is_ok_and(check_wordpiece) | tokenizer.is_ok_and(check_tokenizer)
}

fn check_wordpiece(wordpiece: WordPiece) -> bool {
    let Ok(mut ids) = wordpiece.encode(TEXT) else { return false };
    ids.extend([wordpiece.cls(), wordpiece.sep()]);
    assert!(ids.iter().all(|&id| (id as usize) < wordpiece.vocab_size()), "{ids:?}");
    true
}

fn check_tokenizer(tokenizer: Tokenizer) -> bool {
    let Ok(mut ids) = tokenizer.encode(TEXT) else { return false };
    if let Ok(prompt) = tokenizer.chat_prompt(&[Message::user(TEXT)], &TemplateOptions::default()) {
        ids.extend(prompt.ids);
    }
    assert!(ids.iter().all(|&id| (id as usize) < tokenizer.vocab_size()), "{ids:?}");
    tokenizer.decode(&ids);
    _ = tokenizer.gguf_metadata(tokenizer.vocab_size());
    true
}
