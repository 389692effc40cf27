//! The crate's integration tests, in one binary.

mod architectures;
mod bad_input;
mod batching;
mod chat;
mod convert;
mod full_size;
mod published;
mod tying;
mod warnings;

use std::path::Path;

use ggml_llm::{DType, Llm, LoadOptions, Reply, ReplyOptions, Result, RunOptions};
use ggml_test_support::llm::{self as tiny, Greedy};
use ggml_test_support::{device, max_error, rounds_operands};
use tempfile::TempDir;

/// How far F32 logits and log-probabilities may be from transformers'.
fn tolerance() -> f32 {
    if rounds_operands() { 5e-2 } else { 1e-4 }
}

fn options(dtype: impl Into<Option<DType>>) -> LoadOptions {
    LoadOptions::default().on(device()).quantized(dtype)
}

fn context(tokens: usize) -> RunOptions {
    RunOptions::default().context(tokens)
}

fn folder(model: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    tiny::write_folder(model, folder.path());
    folder
}

fn load_f32(path: impl AsRef<Path>) -> Llm {
    Llm::load(path, &options(DType::F32)).unwrap()
}

fn load_tiny(model: &str) -> Llm {
    load_f32(folder(model))
}

/// Sets the keys of `changes` in a JSON file.
fn patch_json(path: &Path, changes: serde_json::Value) {
    let mut json: serde_json::Map<_, _> = ggml_test_support::read_json(path);
    json.extend(changes.as_object().unwrap().clone());
    std::fs::write(path, serde_json::to_vec(&json).unwrap()).unwrap();
}

/// The options that reproduce `expected`.
fn like(expected: &Greedy) -> ReplyOptions {
    let mut options = ReplyOptions::greedy().max_tokens(expected.ids.len());
    (options.ignore_stop_ids, options.sampling.logprobs) = (true, Some(0));
    options
}

#[track_caller]
fn assert_reply(reply: &Reply, expected: &Greedy) {
    // A GPU's rounding can settle a near tie the other way. The two picks are then equally likely, and nothing after is.
    let differs = reply.ids.iter().zip(&expected.ids).position(|(ours, theirs)| ours != theirs);
    let tie = differs.filter(|&at| rounds_operands() && expected.logprobs[at] < 0.5f32.ln());
    let ids = |ids: &[u32]| (ids.len(), ids[..tie.unwrap_or(ids.len())].to_vec());
    assert_eq!((&reply.prompt_ids, ids(&reply.ids)), (&expected.prompt_ids, ids(&expected.ids)));
    let logprobs: Vec<f32> = reply.logprobs.iter().map(|logprobs| logprobs.chosen).collect();
    let compared = |logprobs: &[f32]| logprobs[..tie.map_or(logprobs.len(), |at| at + 1)].to_vec();
    let error = max_error(&compared(&logprobs), &compared(&expected.logprobs));
    assert!(error < tolerance(), "the log-probabilities are off by {error}");
}

#[track_caller]
fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error about {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "expected {parts:?} in: {error}");
}
