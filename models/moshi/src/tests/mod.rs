//! Expected values are the `moshi` package's and SentencePiece's, from `tests/oracles/make_moshi_case.py`.

mod batching;
mod failures;
mod loading;
mod parity;
mod prompts;
mod published;
mod text;

use std::cell::Cell;
use std::path::Path;

use ggml_common::LoadOptions;
use ggml_test_support::moshi::{self as tiny, Expected, Model as Kind};
use ggml_test_support::{device, fixture, read_json, rounds_operands, seeded};
use tempfile::TempDir;

use crate::calls::Calls;
use crate::prompt::Prompt;
use crate::*;

fn folder(kind: Kind) -> TempDir {
    let folder = TempDir::new().unwrap();
    tiny::write_folder(kind, folder.path());
    folder
}

fn options() -> MoshiOptions {
    LoadOptions::default().on(device()).into()
}

fn load(kind: Kind) -> Moshi {
    Moshi::load(folder(kind).path(), &options()).unwrap()
}

fn expected(name: &str) -> Expected {
    read_json(&fixture(&format!("moshi/{name}.json")))
}

/// Loads `path`, which is in `folder`, with a case's context and delay.
fn load_for(case: &Expected, folder: &TempDir, path: &Path, mut options: MoshiOptions) -> Moshi {
    tiny::write_config(folder.path(), case.context);
    options.acoustic_delay = Some(case.delay);
    Moshi::load(path, &options).unwrap()
}

fn case(name: &str, kind: Kind) -> (Expected, Moshi) {
    let (case, folder) = (expected(name), folder(kind));
    let model = load_for(&case, &folder, folder.path(), options());
    (case, model)
}

/// How far a logit of F32 weights may be from the reference's. Logits have a deviation of about 1.
fn f32_tolerance() -> f32 {
    if rounds_operands() { 0.02 } else { 2e-4 }
}

/// A call on a case's codes. It goes on with the reference's tokens, so that a near tie does not end the comparison.
struct Follower<'c> {
    case: &'c Expected,
    user: Vec<[u32; 8]>,
    slot: usize,
    step: usize,
    /// The steps at whose start a prompt still overrides the draws.
    forced: usize,
    /// The largest error of a logit so far.
    worst: Cell<f32>,
}

impl<'c> Follower<'c> {
    fn open(calls: &mut Calls, model: &Moshi, case: &'c Expected, options: &CallOptions) -> Self {
        let slot = calls.free_slot().unwrap();
        calls.open(slot, Prompt::new(&model.model.config, &model.tokenizer, options).unwrap(), options);
        Self {
            case,
            user: tiny::codes("user", case.drawn.len()),
            slot,
            step: 0,
            forced: model.takes_prompts().into(),
            worst: Cell::default(),
        }
    }

    fn is_done(&self) -> bool {
        self.step == self.case.drawn.len()
    }
}

/// Steps these calls once, checks their logits and frames, and gives how many of their own draws were other tokens.
fn step_together(calls: &mut Calls, followers: &mut [&mut Follower], tolerance: f32) -> Result<usize> {
    let heard: Vec<_> = followers.iter().map(|call| (call.slot, call.user[call.step])).collect();
    let (mut turns, mut differing) = (followers.iter().cycle(), 0);
    let said = calls.step_with(&heard, |sampler, stream, logits| {
        let Follower { case, step, forced, worst, .. } = turns.next().unwrap();
        let (token, top) = (case.drawn[*step][stream], case.logits[*step][stream]);
        let own = sampler.choose(stream, logits).unwrap();
        if step >= forced || stream < 2 {
            let error = (logits[token as usize] - top).abs().max((logits[own as usize] - top).abs());
            assert!(error <= tolerance, "step {step}, stream {stream}: a logit is off by {error}");
            worst.set(worst.get().max(error));
            differing += usize::from(own != token);
        }
        Some(token)
    })?;
    for (call, said) in followers.iter_mut().zip(said) {
        assert_eq!(said.unwrap(), call.case.frames[call.step], "step {}", call.step);
        call.step += 1;
    }
    Ok(differing)
}

/// Follows a whole case alone, and gives how many draws differed.
fn follow(model: &Moshi, case: &Expected, options: &CallOptions, tolerance: f32) -> usize {
    let mut calls = Calls::new(&model.model, &BatchOptions::new(1)).unwrap();
    let mut call = Follower::open(&mut calls, model, case, options);
    while calls.prompt_left(call.slot) != Some(0) {
        calls.feed_prompt(call.slot).unwrap();
    }
    let differing = case.drawn.iter().map(|_| step_together(&mut calls, &mut [&mut call], tolerance).unwrap()).sum();
    println!("{}: logits within {:.1e}, and {differing} other tokens", model.dtype(), call.worst.get());
    assert_eq!((calls.stats().growths, model.device().fallbacks()), (0, vec![]));
    differing
}

/// If no draw differs, a free greedy call gives the reference's tokens. A GPU may break near ties otherwise.
#[track_caller]
fn assert_same_tokens(model: &Moshi, case: &Expected, options: &CallOptions) {
    let differing = follow(model, case, options, f32_tolerance());
    assert!(differing == 0 || rounds_operands(), "{differing} tokens differ");
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("it must fail").to_string();
    assert!(message.contains(words), "expected `{words}` in: {message}");
}

fn noise(seed: u64, frames: usize) -> Vec<f32> {
    seeded::uniform(seed, "speech", frames * FRAME_SAMPLES)
}

fn prompted() -> CallOptions {
    let voice_prompt = Some(Voice::load(tiny::voice()).unwrap());
    CallOptions { text_prompt: tiny::ROLE.into(), voice_prompt, ..CallOptions::greedy() }
}
