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

/// A repetition penalty: divides a positive logit by `factor`, and multiplies a negative one.
pub fn penalize(logit: f32, factor: f32) -> f32 {
    if logit > 0.0 { logit / factor } else { logit * factor }.clamp(f32::MIN, f32::MAX)
}

/// Whether no logit is NaN or infinite. With no early exit, this is vectorised.
pub fn are_finite(logits: &[f32]) -> bool {
    logits.iter().fold(true, |all, logit| all & logit.is_finite())
}

/// Draws by the temperature and top-p of `options`, which must be set. `None` if there is no candidate.
pub fn choose(mut candidates: Vec<Candidate>, options: &SamplingOptions, random: &mut Random) -> Option<u32> {
    if options.temperature == 0.0 {
        return best(&candidates).map(|best| best.id);
    }
    let sums = nucleus(&mut candidates, options.temperature, options.top_p);
    draw_by(&sums, &candidates, random)
}

/// Changes the bits of a logit so that larger logits are smaller numbers, or changes them back.
fn descending(bits: u32) -> u32 {
    bits ^ (!(bits.cast_signed() >> 31)).cast_unsigned() >> 1
}

/// The larger logit comes first, and the smaller id among equals.
fn rank(candidate: &Candidate) -> u64 {
    u64::from(descending((candidate.logit + 0.0).to_bits())) << 32 | u64::from(candidate.id)
}

/// Puts the best first. It sorts plain numbers, which takes no branches that could be mispredicted.
pub(crate) fn sort(candidates: &mut [Candidate]) {
    let mut ranks: Vec<_> = candidates.iter().map(rank).collect();
    ranks.sort_unstable();
    for (candidate, rank) in candidates.iter_mut().zip(ranks) {
        *candidate = Candidate { id: rank as u32, logit: f32::from_bits(descending((rank >> 32) as u32)) };
    }
}

/// The candidate with the largest logit.
pub fn best(candidates: &[Candidate]) -> Option<Candidate> {
    candidates.iter().copied().min_by_key(rank)
}

/// The `k` largest logits above minus infinity, in no particular order. Zero gives all. Of equal ones it takes the first.
pub fn top_k(logits: &[f32], k: usize) -> Vec<Candidate> {
    let floor = floor_of_top(logits, k).max(f32::MIN);
    let mut kept = Vec::with_capacity(k.min(logits.len()) * 2);
    for (start, chunk) in (0..).step_by(32).zip(logits.chunks(32)) {
        let mut reaching = (0..).zip(chunk).fold(0u32, |bits, (at, &logit)| bits | u32::from(logit >= floor) << at);
        while reaching != 0 {
            let at = reaching.trailing_zeros();
            kept.push(Candidate { id: start + at, logit: chunk[at as usize] });
            reaching &= reaching - 1;
        }
    }
    if (1..kept.len()).contains(&k) {
        sort(&mut kept);
        kept.truncate(k);
    }
    kept
}

/// A logit that `k` reach and few more do, with no branches: about the `k`th of some lanes' maxima, found by bisection.
fn floor_of_top(logits: &[f32], k: usize) -> f32 {
    if k == 0 || k > logits.len() / 8 {
        return f32::NEG_INFINITY;
    }
    let mut maxima = vec![f32::NEG_INFINITY; (2 * k).next_multiple_of(64)];
    for row in logits.chunks(maxima.len()) {
        maxima.iter_mut().zip(row).for_each(|(most, &logit)| *most = if logit > *most { logit } else { *most });
    }
    let lowest = maxima.iter().copied().fold(f32::MAX, f32::min).max(f32::MIN);
    let mut bounds = [lowest, maxima.iter().copied().fold(lowest, f32::max)];
    for _ in 0..10 {
        let middle = bounds[0].midpoint(bounds[1]);
        let reaching: u32 = maxima.iter().map(|&most| u32::from(most >= middle)).sum();
        bounds[usize::from((reaching as usize) < k)] = middle;
    }
    bounds[0]
}

/// The running mass of the most likely candidates, which it puts first, up to and including the one that takes their
/// probability to `p`.
fn nucleus(candidates: &mut [Candidate], temperature: f32, p: f32) -> Vec<f64> {
    if p < 1.0 {
        sort(candidates);
    }
    let mut sums = running_mass(candidates, temperature);
    let wanted = f64::from(p) * sums.last().unwrap_or(&0.0);
    sums.truncate(sums.partition_point(|&sum| sum < wanted) + 1);
    sums
}

/// Keeps the fewest candidates whose mass reaches `wanted`, by halving instead of sorting.
pub(crate) fn keep_mass(candidates: &mut Vec<Candidate>, mut wanted: f64, top: f32, temperature: f32) {
    let mut scratch = candidates.clone();
    let mut undecided = &mut scratch[..];
    while undecided.len() > 1 {
        let half = undecided.len() / 2;
        undecided.select_nth_unstable_by_key(half, rank);
        let (better, worse) = undecided.split_at_mut(half);
        let held = mass(better.iter().map(|candidate| candidate.logit), top, temperature);
        (undecided, wanted) = if held >= wanted { (better, wanted) } else { (worse, wanted - held) };
    }
    if let [last] = undecided {
        candidates.retain(|candidate| rank(candidate) <= rank(last));
    }
}

/// The sum of the probabilities, in units of that of `top`.
pub(crate) fn mass(logits: impl Iterator<Item = f32>, top: f32, temperature: f32) -> f64 {
    logits.map(|logit| f64::from(((logit - top) / temperature).exp())).sum()
}

/// The mass of each candidate and those before it, in units of the best one's.
fn running_mass(candidates: &[Candidate], temperature: f32) -> Vec<f64> {
    let top = candidates.iter().map(|candidate| candidate.logit).fold(f32::MIN, f32::max);
    let mut sum = 0.0;
    let accumulate = |candidate: &Candidate| {
        sum += f64::from(((candidate.logit - top) / temperature).exp());
        sum
    };
    candidates.iter().map(accumulate).collect()
}

/// Draws from the softmax of the logits over `temperature`, which must be positive.
pub(crate) fn draw(candidates: &[Candidate], temperature: f32, random: &mut Random) -> Option<u32> {
    draw_by(&running_mass(candidates, temperature), candidates, random)
}

fn draw_by(sums: &[f64], candidates: &[Candidate], random: &mut Random) -> Option<u32> {
    let drawn = sums.last()? * (1.0 - random.uniform());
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
            assert_eq!(ids(&top_k(&[0.3, 0.05, 0.5, 0.15, 0.0].map(f32::ln), k)), kept, "k = {k}");
        }
    }

    #[test]
    fn top_k_of_many_is_the_start_of_their_sorted_list() {
        let mut random = Random::new(Some(3));
        for (count, levels) in [(512, 1e6), (1025, 1e6), (1025, 3.0), (5000, 40.0)] {
            let logit = |id| Candidate { id, logit: ((random.uniform() * levels).floor() as f32).ln() - 0.5 };
            let mut all: Vec<_> = (0..count).map(logit).collect();
            let logits: Vec<_> = all.iter().map(|candidate| candidate.logit).collect();
            all.sort_by(|a, b| b.logit.total_cmp(&a.logit));
            for k in [1, 45, 128, 129] {
                assert_eq!(ids(&top_k(&logits, k)), ids(&all[..k]), "{k} of {count}");
            }
        }
    }

    #[test]
    fn top_p_includes_the_candidate_that_crosses_it() {
        for (p, kept) in [(0.0, &[2][..]), (1e-9, &[2]), (0.6, &[0, 2]), (0.81, &[0, 2, 3]), (1.0, &[0, 1, 2, 3])] {
            let mut candidates = with_probabilities(&[0.3, 0.05, 0.5, 0.15]);
            let count = nucleus(&mut candidates, 1.0, p).len();
            assert_eq!(ids(&candidates[..count]), kept, "p = {p}");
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
