//! Tests of `ggml-chat`. `tests/oracles/chat.py` makes the fixtures.

mod constraints;
mod damaged;
mod dialects;
mod reply;
mod sampler;
mod templates;
mod tokenizers;
mod vocabularies;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ggml_chat::{Message, Prompt, TemplateOptions, Tokenizer};
use ggml_common::Result;
use ggml_rs::{Checkpoint, Value};
use ggml_test_support::{fixture, read_json};
use tempfile::TempDir;

/// The files that `Tokenizer::from_folder` reads. Only the first is required.
const FILES: &[&str] =
    &["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json", "config.json"];

fn folder(family: &str) -> PathBuf {
    fixture("chat").join(family)
}

fn load(family: &str) -> Tokenizer {
    Tokenizer::from_folder(folder(family)).unwrap()
}

/// A copy of a family's folder, to change.
fn copy_of(family: &str) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for name in FILES {
        fs::copy(folder(family).join(name), copy.path().join(name)).unwrap();
    }
    copy
}

fn edit_json(path: &Path, edit: impl FnOnce(&mut serde_json::Value)) {
    let mut json = read_json(path);
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

fn with_template(family: &str, source: &str) -> Tokenizer {
    let copy = copy_of(family);
    fs::write(copy.path().join("chat_template.jinja"), source).unwrap();
    Tokenizer::from_folder(copy.path()).unwrap()
}

fn ask(tokenizer: &Tokenizer, question: &str) -> Result<Prompt> {
    tokenizer.chat_prompt(&[Message::user(question)], &TemplateOptions::default())
}

fn write_metadata(path: &Path, metadata: &BTreeMap<String, Value>) {
    ggml_rs::write_gguf(path, metadata, &[], |_| unreachable!()).unwrap();
}

/// The ids that llama.cpp gives a text with the vocabulary of `model`.
fn llama_tokenize(model: &Path, text: &str) -> Vec<u32> {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, text).unwrap();
    let mut command = Command::new("llama-tokenize");
    let output = command.args(["--ids", "--no-escape", "-m"]).arg(model).arg("-f").arg(input.path()).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// Loads `metadata` from a file called `model.gguf`.
fn through_gguf(metadata: &BTreeMap<String, Value>) -> Result<Tokenizer> {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("model.gguf");
    write_metadata(&path, metadata);
    Tokenizer::from_gguf(&Checkpoint::open(path).unwrap())
}

#[track_caller]
fn assert_error<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

#[test]
fn types_cross_threads() {
    fn is_shareable<T: Send + Sync + 'static>() {}
    is_shareable::<(Tokenizer, Prompt, ggml_chat::ReplyDecoder, ggml_chat::Sampler)>();
}
