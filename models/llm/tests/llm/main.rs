//! The crate's integration tests, in one binary.

mod architectures;
mod bad_input;
mod batching;
mod chat;
mod convert;
mod families;
mod full_size;
mod mixtures;
mod published;
mod repeatable;
mod sampling;
mod sharing;
mod tying;
mod warnings;

use std::path::Path;

use ggml_llm::{DType, Llm, LoadOptions, Reply, ReplyOptions, Result, RunOptions};
use ggml_test_support::llm::{self as tiny, Greedy};
use ggml_test_support::{device, rounds_operands};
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
    (options.ignore_stop_ids, options.sampling.logprobs) = (true, Some(3));
    options
}

#[track_caller]
fn assert_reply(reply: &Reply, expected: &Greedy) {
    assert_eq!(reply.ids.len(), expected.ids.len());
    assert_start(reply, expected);
}

/// A GPU's rounding can settle a near tie the other way. The two picks are then equally likely, and nothing after is.
#[track_caller]
fn assert_start(reply: &Reply, expected: &Greedy) {
    assert_eq!((&reply.prompt_ids, reply.logprobs.len()), (&expected.prompt_ids, reply.ids.len()));
    for (at, (&id, logprobs)) in reply.ids.iter().zip(&reply.logprobs).enumerate() {
        let (ours, theirs, prompt) = (logprobs.chosen, expected.logprobs[at], reply.prompt_ids.len());
        assert!(
            (ours - theirs).abs() < tolerance(),
            "token {at} after {prompt} has the log-probability {ours}, not {theirs}"
        );
        if id != expected.ids[at] {
            let runner_up = logprobs.top.iter().find(|&&(id, _)| id == expected.ids[at]);
            let is_tie = runner_up.is_some_and(|(_, logprob)| ours - logprob < tolerance());
            return assert!(rounds_operands() && is_tie, "token {at} after {prompt} is {id}, not {}", expected.ids[at]);
        }
    }
}

#[track_caller]
fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error about {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "expected {parts:?} in: {error}");
}
