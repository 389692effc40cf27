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
use crate::depformer::Draw;
use crate::prompt::Prompt;
use crate::*;

/// The size of a codebook, in every case.
const CODES: usize = 2048;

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

/// How far a logit may be from the reference's if nothing is rounded. Logits have a deviation of about 1.
const EXACT: f32 = 2e-4;

/// The same for F32 weights on the tests' device.
fn f32_tolerance() -> f32 {
    if rounds_operands() { 0.02 } else { EXACT }
}

/// A call on a case's codes. At a near tie it is given the reference's tokens, so that the comparison goes on.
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

    /// Whether errors of this size may change a token. With exact arithmetic none may change.
    fn is_near_tie(&self, stream: usize, tolerance: f32) -> bool {
        tolerance > EXACT && self.case.margins[self.step][stream] < tolerance
    }

    /// Checks one stream's logits, and gives whether they favour another token than the reference's.
    fn check(&self, stream: usize, logits: &[f32], tolerance: f32) -> bool {
        let Self { case, step, forced, worst, .. } = self;
        if step < forced && stream >= 2 {
            return false;
        }
        let (token, top) = (case.drawn[*step][stream] as usize, case.logits[*step][stream]);
        let own = (0..logits.len()).min_by(|&a, &b| logits[b].total_cmp(&logits[a])).unwrap();
        let error = (logits[token] - top).abs().max((logits[own] - top).abs());
        assert!(error <= tolerance, "step {step}, stream {stream}: a logit is off by {error}");
        assert!(
            own == token || self.is_near_tie(stream, tolerance),
            "step {step}, stream {stream}: {own}, not {token}"
        );
        worst.set(worst.get().max(error));
        own != token
    }
}

/// Noise that outweighs any logit, in favour of these tokens.
fn forcing([text, codes @ ..]: [u32; 9], size: usize) -> Draw {
    let mut uniforms = vec![0.0; codes.len() * size];
    uniforms.chunks_mut(size).zip(codes).for_each(|(codebook, code)| codebook[code as usize] = 1.0);
    Draw { text, temperature: 1e6, top_k: 0, uniforms }
}

/// Steps these calls once, checks their logits and frames, and gives how many near ties fell the other way.
fn step_together(calls: &mut Calls, followers: &mut [&mut Follower], tolerance: f32) -> Result<usize> {
    let heard: Vec<_> = followers.iter().map(|call| (call.slot, call.user[call.step])).collect();
    let (mut texts, mut frames) = (followers.iter(), followers.iter());
    let (mut other_texts, mut other_codes) = (0, 0);
    let choose = |sampler: &mut sampler::Sampler, logits: &[f32]| {
        let call = texts.next().unwrap();
        other_texts += usize::from(call.check(0, logits, tolerance));
        if (0..9).any(|stream| call.is_near_tie(stream, tolerance)) {
            return Some(forcing(call.case.drawn[call.step], CODES));
        }
        sampler.choose(logits).map(|text| sampler.draw(text, CODES))
    };
    let said = calls.step_with(&heard, choose, |logits| {
        let call = frames.next().unwrap();
        other_codes +=
            (1..).zip(logits.chunks(CODES)).filter(|(stream, own)| call.check(*stream, own, tolerance)).count();
    })?;
    for (call, said) in followers.iter_mut().zip(said) {
        assert_eq!(said.unwrap(), call.case.frames[call.step], "step {}", call.step);
        call.step += 1;
    }
    Ok(other_texts + other_codes)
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

/// A GPU may differ where the reference has a near tie, and nowhere else.
fn assert_same_tokens(model: &Moshi, case: &Expected, options: &CallOptions) {
    follow(model, case, options, f32_tolerance());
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
