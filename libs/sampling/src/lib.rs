//! The steps that samplers are made of. Models apply them in the order of their reference.

#![forbid(unsafe_code)]

mod defaults;

use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

pub use self::defaults::{ModelSampling, Unset};

/// Random numbers that a seed fixes on every platform and in every release.
#[derive(Debug)]
pub struct Random(ChaCha12Rng);

impl Random {
    /// `None` gives different numbers each time.
    pub fn new(seed: Option<u64>) -> Self {
        use std::hash::{BuildHasher, RandomState};
        Self(ChaCha12Rng::seed_from_u64(seed.unwrap_or_else(|| RandomState::new().hash_one(()))))
    }

    /// Uniform in `[0, 1)`.
    pub fn uniform(&mut self) -> f64 {
        self.0.random()
    }

    /// Normal with mean 0 and deviation 1, by the Box-Muller transform.
    pub fn normal(&mut self) -> f32 {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        (radius * (std::f64::consts::TAU * self.uniform()).cos()) as f32
    }
}

/// A token that may be drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The token.
    pub id: u32,
    /// Its logit.
    pub logit: f32,
}

/// The larger logit first, and the smaller id among equals.
fn better_first(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.logit.total_cmp(&a.logit).then(a.id.cmp(&b.id))
}

/// The candidate with the largest logit.
pub fn best(candidates: &[Candidate]) -> Option<Candidate> {
    candidates.iter().copied().min_by(better_first)
}

/// Keeps the `k` largest, in no particular order. Zero keeps all.
pub fn keep_top_k(candidates: &mut Vec<Candidate>, k: usize) {
    if (1..candidates.len()).contains(&k) {
        if let Some(floor) = floor_of_top(candidates, k) {
            candidates.retain(|candidate| candidate.logit >= floor || candidate.logit.is_nan());
        }
        candidates.select_nth_unstable_by(k - 1, better_first);
        candidates.truncate(k);
    }
}

/// A logit that `k` candidates reach and few more do, in one pass without branches: the `k`th of the lanes' maxima.
fn floor_of_top(candidates: &[Candidate], k: usize) -> Option<f32> {
    const LANES: usize = 128;
    if k > LANES || candidates.len() < 4 * LANES {
        return None;
    }
    let mut maxima = [f32::NEG_INFINITY; LANES];
    for row in candidates.as_chunks::<LANES>().0 {
        for (most, &Candidate { logit, .. }) in maxima.iter_mut().zip(row) {
            *most = if logit > *most { logit } else { *most };
        }
    }
    Some(*maxima.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1)
}

/// Keeps the most likely candidates, up to and including the one that takes their probability to `p`.
pub fn keep_top_p(candidates: &mut Vec<Candidate>, temperature: f32, p: f32) {
    if p >= 1.0 {
        return;
    }
    candidates.sort_unstable_by(better_first);
    let weights = weights(candidates, temperature);
    let last = first_reaching(&weights, f64::from(p) * weights.iter().sum::<f64>());
    candidates.truncate(last + 1);
}

/// Draws from the softmax of the logits over `temperature`, which must be positive.
pub fn draw(candidates: &[Candidate], temperature: f32, random: &mut Random) -> Option<u32> {
    let weights = weights(candidates, temperature);
    let chosen = first_reaching(&weights, (1.0 - random.uniform()) * weights.iter().sum::<f64>());
    candidates.get(chosen).map(|candidate| candidate.id)
}

/// Probabilities times a constant.
fn weights(candidates: &[Candidate], temperature: f32) -> Vec<f64> {
    let top = best(candidates).map_or(0.0, |best| best.logit);
    candidates.iter().map(|candidate| f64::from(((candidate.logit - top) / temperature).exp())).collect()
}

/// Where the running sum of `weights` first reaches `mass`.
fn first_reaching(weights: &[f64], mass: f64) -> usize {
    let mut sum = 0.0;
    let reaches = |weight: &f64| {
        sum += weight;
        sum >= mass
    };
    weights.iter().position(reaches).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_probabilities(probabilities: &[f32]) -> Vec<Candidate> {
        (0..).zip(probabilities).map(|(id, p)| Candidate { id, logit: p.ln() }).collect()
    }

    fn ids(candidates: &[Candidate]) -> Vec<u32> {
        let mut ids: Vec<_> = candidates.iter().map(|candidate| candidate.id).collect();
        ids.sort_unstable();
        ids
    }

    #[test]
    fn top_k_keeps_the_largest_and_zero_keeps_all() {
        for (k, kept) in [(0, &[0, 1, 2, 3][..]), (1, &[2]), (2, &[0, 2]), (9, &[0, 1, 2, 3])] {
            let mut candidates = with_probabilities(&[0.3, 0.05, 0.5, 0.15]);
            keep_top_k(&mut candidates, k);
            assert_eq!(ids(&candidates), kept, "k = {k}");
        }
    }

    #[test]
    fn top_k_of_many_is_the_start_of_their_sorted_list() {
        let mut random = Random::new(Some(3));
        for (count, levels) in [(512, 1e6), (1025, 1e6), (1025, 3.0), (5000, 40.0)] {
            let logit = |id| Candidate { id, logit: ((random.uniform() * levels).floor() as f32).ln() };
            let mut all: Vec<_> = (0..count).map(logit).collect();
            let unsorted = all.clone();
            all.sort_by(|a, b| b.logit.total_cmp(&a.logit));
            for k in [1, 45, 128, 129] {
                let mut kept = unsorted.clone();
                keep_top_k(&mut kept, k);
                assert_eq!(ids(&kept), ids(&all[..k]), "{k} of {count}");
            }
        }
    }

    #[test]
    fn top_p_includes_the_candidate_that_crosses_it() {
        for (p, kept) in [(1e-9, &[2][..]), (0.6, &[0, 2]), (0.81, &[0, 2, 3]), (1.0, &[0, 1, 2, 3])] {
            let mut candidates = with_probabilities(&[0.3, 0.05, 0.5, 0.15]);
            keep_top_p(&mut candidates, 1.0, p);
            assert_eq!(ids(&candidates), kept, "p = {p}");
        }
    }

    #[test]
    fn draws_follow_the_tempered_softmax() {
        // At temperature 2, probabilities go as their square roots: 3 to 1 to 0.
        let (candidates, mut random) = (with_probabilities(&[0.9, 0.1, 0.0]), Random::new(Some(1)));
        let mut counts = [0; 3];
        for _ in 0..20_000 {
            counts[draw(&candidates, 2.0, &mut random).unwrap() as usize] += 1;
        }
        assert!((14_700..15_300).contains(&counts[0]) && counts[2] == 0, "{counts:?}");
    }

    #[test]
    fn normal_numbers_have_unit_variance() {
        let mut random = Random::new(Some(2));
        let values: Vec<f32> = (0..40_000).map(|_| random.normal()).collect();
        let moment = |power| values.iter().map(|value| value.powi(power)).sum::<f32>() / values.len() as f32;
        assert!(moment(1).abs() < 0.02 && (moment(2) - 1.0).abs() < 0.03 && (moment(4) - 3.0).abs() < 0.2);
    }
}
