//! The sampler, against transformers' logits processors.

use ggml_chat::{Sampler, SamplingOptions};
use serde::Deserialize;

use super::*;

/// Temperature, top-k, top-p and min-p, then the probability of each token that is left.
type Filter = (f32, usize, f32, f32, Vec<(u32, f64)>);

#[derive(Deserialize)]
struct Cases {
    logits: Vec<f32>,
    filters: Vec<Filter>,
    prompt: Vec<u32>,
    penalties: Vec<(f32, f32, f32, Vec<u32>)>,
    logprobs: Vec<(u32, f32)>,
}

fn cases() -> Cases {
    read_json(&fixture("chat/sampling.json"))
}

fn options(edit: impl FnOnce(&mut SamplingOptions)) -> SamplingOptions {
    let mut options = SamplingOptions::default();
    options.seed = Some(0);
    edit(&mut options);
    options
}

fn draws(options: &SamplingOptions, prompt: &[u32], logits: &[f32], count: usize) -> Vec<u32> {
    let mut sampler = Sampler::new(options, prompt).unwrap();
    (0..count).map(|_| sampler.sample(logits).unwrap().id).collect()
}

#[test]
fn draws_follow_transformers_distribution() {
    const COUNT: usize = 4000;
    let Cases { logits, filters, .. } = cases();
    for (temperature, top_k, top_p, min_p, expected) in filters {
        let options = options(|o| (o.temperature, o.top_k, o.top_p, o.min_p) = (temperature, top_k, top_p, min_p));
        let mut shares = BTreeMap::new();
        for id in draws(&options, &[], &logits, COUNT) {
            *shares.entry(id).or_insert(0.0) += 1.0 / COUNT as f64;
        }
        assert!(shares.keys().eq(expected.iter().map(|(id, _)| id)), "{options:?}: {shares:?}");
        for (id, p) in expected {
            assert!((shares[&id] - p).abs() < 4.0 * (p / COUNT as f64).sqrt(), "{options:?}: {id}");
        }
    }
}

#[test]
fn penalties_match_the_reference() {
    let Cases { logits, prompt, penalties, .. } = cases();
    // Lowered so that both signs compete.
    let logits: Vec<_> = logits.iter().map(|logit| logit - 6.0).collect();
    for (repetition, frequency, presence, expected) in penalties {
        let mut options = SamplingOptions::greedy();
        (options.repetition_penalty, options.frequency_penalty, options.presence_penalty) =
            (repetition, frequency, presence);
        assert_eq!(draws(&options, &prompt, &logits, expected.len()), expected, "{options:?}");
    }
}

#[test]
fn logprobs_are_the_models_own() {
    let Cases { logits, logprobs: expected, .. } = cases();
    for count in [0, 5, usize::MAX] {
        let options = options(|o| (o.temperature, o.top_k, o.logprobs) = (3.0, 5, Some(count)));
        let sample = Sampler::new(&options, &[]).unwrap().sample(&logits).unwrap();
        let found = sample.logprobs.unwrap();
        let near = |a: &(u32, f32), b: &(u32, f32)| a.0 == b.0 && (a.1 - b.1).abs() < 1e-4;
        assert_eq!(found.top.len(), count.min(logits.len()));
        assert!(found.top.iter().zip(&expected).all(|(a, b)| near(a, b)));
        assert!(expected.iter().any(|entry| near(entry, &(sample.id, found.chosen))));
    }
}

#[test]
fn a_seed_fixes_the_draws() {
    let draw = |seed| draws(&options(|o| o.seed = seed), &[], &[0.0; 50], 30);
    assert!(draw(Some(1)) == draw(Some(1)) && draw(Some(1)) != draw(Some(2)) && draw(None) != draw(None));
}

#[test]
fn extreme_options_still_choose_an_allowed_token() {
    let logits = [f32::NEG_INFINITY, 30.0, -30.0, 30.0, f32::NEG_INFINITY];
    assert_eq!(draws(&SamplingOptions::greedy(), &[], &logits, 1), [1]);
    for temperature in [1e-45, 1.0, f32::MAX] {
        for (top_k, top_p, min_p) in [(0, 1.0, 0.0), (4, 0.999, 0.0), (usize::MAX, 0.0, 1.0), (0, 0.9, 1e-45)] {
            for penalty in [1e-45, 1.0, f32::MAX] {
                let mut options =
                    options(|o| (o.temperature, o.top_k, o.top_p, o.min_p) = (temperature, top_k, top_p, min_p));
                (options.repetition_penalty, options.frequency_penalty) = (penalty, penalty);
                assert!(draws(&options, &[0, 1, 99], &logits, 9).iter().all(|id| (1..4).contains(id)), "{options:?}");
            }
        }
    }
}

#[test]
fn bad_logits_and_options_are_errors() {
    for options in [SamplingOptions::greedy(), SamplingOptions::default()] {
        let mut sampler = Sampler::new(&options, &[]).unwrap();
        for bad in [f32::NAN, -f32::NAN, f32::INFINITY] {
            let mut logits = [0.0; 200];
            logits[130] = bad;
            assert_error(sampler.sample(&logits), &["token 130"]);
        }
        assert_error(sampler.sample(&[]), &["no token"]);
        assert_error(sampler.sample(&[f32::NEG_INFINITY]), &["no token"]);
    }
    for (name, options) in [
        ("temperature", options(|o| o.temperature = -1.0)),
        ("temperature", options(|o| o.temperature = f32::INFINITY)),
        ("top_p", options(|o| o.top_p = 1.5)),
        ("min_p", options(|o| o.min_p = f32::NAN)),
        ("repetition_penalty", options(|o| o.repetition_penalty = 0.0)),
        ("frequency_penalty", options(|o| o.frequency_penalty = f32::NAN)),
        ("presence_penalty", options(|o| o.presence_penalty = f32::INFINITY)),
    ] {
        assert_error(Sampler::new(&options, &[]), &[name]);
    }
}
