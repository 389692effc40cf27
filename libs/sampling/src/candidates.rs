//! The steps that samplers are made of, on a list of candidates.

use crate::options::SamplingOptions;
use crate::random::Random;

/// A token that may be drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The token.
    pub id: u32,
    /// Its logit.
    pub logit: f32,
}

impl Candidate {
    /// A repetition penalty: divides a positive logit by `factor`, and multiplies a negative one.
    pub fn penalize(&mut self, factor: f32) {
        self.logit = if self.logit > 0.0 { self.logit / factor } else { self.logit * factor }.clamp(f32::MIN, f32::MAX);
    }
}

/// Draws by the temperature, top-k and top-p of `options`, which must be set. `None` if there is no candidate.
pub fn choose(candidates: &mut Vec<Candidate>, options: &SamplingOptions, random: &mut Random) -> Option<u32> {
    if options.temperature == 0.0 {
        return best(candidates).map(|best| best.id);
    }
    keep_top_k(candidates, options.top_k);
    keep_top_p(candidates, options.temperature, options.top_p);
    draw(candidates, options.temperature, random)
}

/// The larger logit first, and the smaller id among equals.
pub(crate) fn better_first(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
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
fn keep_top_p(candidates: &mut Vec<Candidate>, temperature: f32, p: f32) {
    if let Some(top) = best(candidates).filter(|_| p < 1.0) {
        candidates.sort_unstable_by(better_first);
        let total = mass(candidates.iter().map(|candidate| candidate.logit), top.logit, temperature);
        keep_mass(candidates, f64::from(p) * total, top.logit, temperature);
    }
}

/// Keeps the fewest candidates whose mass reaches `wanted`, by halving instead of sorting.
pub(crate) fn keep_mass(candidates: &mut Vec<Candidate>, mut wanted: f64, top: f32, temperature: f32) {
    let mut scratch = candidates.clone();
    let mut undecided = &mut scratch[..];
    while undecided.len() > 1 {
        let half = undecided.len() / 2;
        undecided.select_nth_unstable_by(half, better_first);
        let (better, worse) = undecided.split_at_mut(half);
        let held = mass(better.iter().map(|candidate| candidate.logit), top, temperature);
        (undecided, wanted) = if held >= wanted { (better, wanted) } else { (worse, wanted - held) };
    }
    if let [last] = undecided {
        candidates.retain(|candidate| better_first(candidate, last).is_le());
    }
}

/// The sum of the probabilities, in units of that of `top`.
pub(crate) fn mass(logits: impl Iterator<Item = f32>, top: f32, temperature: f32) -> f64 {
    logits.map(|logit| f64::from(((logit - top) / temperature).exp())).sum()
}

/// Draws from the softmax of the logits over `temperature`, which must be positive.
pub(crate) fn draw(candidates: &[Candidate], temperature: f32, random: &mut Random) -> Option<u32> {
    let top = best(candidates)?.logit;
    let mut sum = 0.0;
    let accumulate = |candidate: &Candidate| {
        sum += f64::from(((candidate.logit - top) / temperature).exp());
        sum
    };
    let sums: Vec<_> = candidates.iter().map(accumulate).collect();
    let drawn = (1.0 - random.uniform()) * sum;
    candidates.get(sums.partition_point(|&sum| sum < drawn)).map(|candidate| candidate.id)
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
        for (p, kept) in [(0.0, &[2][..]), (1e-9, &[2]), (0.6, &[0, 2]), (0.81, &[0, 2, 3]), (1.0, &[0, 1, 2, 3])] {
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
}
