//! Tokeniser files, and the vocabulary in a GGUF.
//!
//! A vocabulary that passes takes memory in proportion to its size, so those just inside a limit have another fault,
//! which is found last.

use serde_json::{Value as Json, json};

use crate::checkpoints::{array, gguf, key, string};
use crate::{ACCEPTED, Bench, MIB, list, padded, repeated};

const TOKENS: usize = 524_288;
const MERGES: usize = 750_000;
const ADDED: usize = 131_072;
const BYTE_LEVEL: &str = r#"{"type":"ByteLevel","add_prefix_space":false,"trim_offsets":false}"#;

/// `more` goes into the outer object.
fn file(vocab: &str, merges: &str, more: &str) -> String {
    format!(r#"{{"pre_tokenizer":{BYTE_LEVEL},"model":{{"vocab":{{{vocab}}},"merges":[{merges}]}}{more}}}"#)
}

fn small(more: &str) -> String {
    file(r#""a":0"#, "", more)
}

fn added(entries: &str) -> String {
    format!(r#","added_tokens":[{entries}]"#)
}

const AN_ADDED: &str = r#"{"id":1,"content":"b"}"#;

#[test]
fn the_largest_file() {
    let bench = Bench::new("tokenizer");
    let vocab = list(TOKENS, |id| format!(r#""{id:020}":{id}"#));
    let full = file(&vocab, &repeated(MERGES, r#""012345 012345""#), &added(&repeated(ADDED, AN_ADDED)));
    bench.put("tokenizer.json", padded(&full, 48 * MIB));
    bench.check("tokenizer.json at every limit", bench.path(), "needs the token");
}

#[test]
fn lists() {
    let bench = Bench::new("tokenizer");
    let check = |case, json: String, expected| {
        bench.put("tokenizer.json", json);
        bench.check(case, bench.path(), expected);
    };
    let long = |bytes| "x".repeat(bytes);
    check("one more byte", padded("{}", 48 * MIB + 1), "the limit is 50331648");
    check("one more token", file(&repeated(TOKENS + 1, r#""":0"#), "", ""), "tokens; the limit is 524288");
    check("the last id", file(r#""a":524287"#, r#""a a""#, ""), "needs the token");
    check("one more id", file(r#""a":524288"#, "", ""), "the limit is 524288 ids");
    check("one more merge", file("", &repeated(MERGES + 1, r#""""#), ""), "merges; the limit is 750000");
    check("one more added token", small(&added(&repeated(ADDED + 1, "{}"))), "added tokens; the limit is 131072");
    check("too much text", file(&format!(r#""{}":0"#, long(10 * MIB + 1)), "", ""), "tokens; the limit is 10485760");
    let entry = json!({"id": 1, "content": long(2 * MIB + 1)}).to_string();
    check("too much added text", small(&added(&entry)), "added tokens; the limit is 2097152");
    check("a large merge", file("", &format!("[{}]", repeated(32, "0")), ""), "its merges; the limit is 32");
}

#[test]
fn settings() {
    let bench = Bench::new("tokenizer");
    let check = |case, key: &str, value: Json, expected| {
        bench.put("tokenizer.json", small(&format!(r#","{key}":{value}"#)));
        bench.check(case, bench.path(), expected);
    };
    check("4096 values", "post_processor", json!(vec![0; 4095]), ACCEPTED);
    check("one more", "post_processor", json!(vec![0; 4096]), "one setting; the limit is 4096");
    check("a long setting", "post_processor", json!("x".repeat(MIB + 1)), "one setting; the limit is 1048576");
    // The pre-tokeniser is one more step, and counts as making a text four times as long.
    let steps = |count, step: Json| json!({"type": "Sequence", "normalizers": vec![step; count]});
    let replace = |from: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": "b"});
    check("32 steps", "normalizer", steps(31, json!({"type": "NFC"})), ACCEPTED);
    check("33 steps", "normalizer", steps(32, json!({"type": "NFC"})), "pre-tokenisers; the limit is 32");
    check("a long step", "normalizer", replace(&"x".repeat(16 << 10)), "pre-tokenisers; the limit is 16384");
    check("steps that grow the text", "normalizer", steps(6, replace("a")), ACCEPTED);
    check("one more", "normalizer", steps(7, replace("a")), "512 times as long; the limit is 256");
}

#[test]
fn other_files() {
    let entries = list(ADDED + 1, |id| format!(r#""{id}":0"#));
    for (case, name, text, expected) in [
        ("16 MiB of config", "tokenizer_config.json", padded("{}", 16 * MIB), ACCEPTED),
        ("one more byte", "tokenizer_config.json", padded("{}", 16 * MIB + 1), "the limit is 16777216"),
        (
            "too many added",
            "tokenizer_config.json",
            format!(r#"{{"added_tokens_decoder":{{{entries}}}}}"#),
            "is 131072",
        ),
        ("a large token", "tokenizer_config.json", json!({"bos_token": vec![0; 4096]}).to_string(), "is 4096"),
        ("a long generation config", "generation_config.json", padded("{}", MIB + 1), "the limit is 1048576"),
        ("1 MiB of template", "chat_template.jinja", padded("x", MIB), ACCEPTED),
        ("one more byte", "chat_template.jinja", padded("x", MIB + 1), "the limit is 1048576"),
    ] {
        let bench = Bench::new("tokenizer");
        bench.put("tokenizer.json", small(""));
        bench.put(name, text);
        bench.check(case, bench.path(), expected);
    }
}

#[test]
fn gguf_vocabularies() {
    let bench = Bench::new("tokenizer");
    let check = |case, tokens: &[(String, usize)], more: &[Vec<u8>], expected| {
        let count = tokens.iter().map(|(_, copies)| copies).sum();
        let texts: Vec<_> = tokens.iter().map(|(text, copies)| string(text).repeat(*copies)).collect();
        let keys = [
            key("tokenizer.ggml.model", 8, &string("llama")),
            key("tokenizer.ggml.tokens", 9, &array(8, count, &texts.concat())),
            key("tokenizer.ggml.scores", 9, &array(6, count, &vec![0; 4 * count])),
        ];
        bench.check(case, bench.put("m.gguf", gguf(&[&keys, more].concat(), &[])), expected);
    };
    let run = |length, copies| ("a".repeat(length), copies);
    check("one more token", &[run(1, TOKENS + 1)], &[], "tokens; the limit is 524288");
    check("too much text", &[run(10 * MIB + 1, 1)], &[], "tokens; the limit is 10485760");
    check("long pieces", &[run(1024, 129)], &[], "squared lengths; the limit is 134217728");
    // Every cut of a run makes two shorter runs.
    let runs: Vec<_> = (1..=16).map(|length| run(length, if length == 16 { MERGES / 15 } else { 1 })).collect();
    check("pieces that make too many merges", &runs, &[], "merges or more; the limit is 750000");
    let merges = key("tokenizer.ggml.merges", 9, &array(8, MERGES + 1, &string("a").repeat(MERGES + 1)));
    check("one more merge", &[run(1, 1)], &[merges], "merges; the limit is 750000");
    let pipeline = string(&json!({"normalizer": vec![0; 4096]}).to_string());
    check("a large pipeline", &[run(1, 1)], &[key("tokenizer.ggml_rs.pipeline", 8, &pipeline)], "the limit is 4096");
}
