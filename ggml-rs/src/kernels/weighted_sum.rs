//! The mixing of experts' results, in one pass.

use super::Worker;

/// Computes one thread's share of `[groups, width]`, from dense `[groups, count, width]` and `[groups, count]`.
pub(super) fn weighted_sum(terms: &[f32], weights: &[f32], count: usize, width: usize, worker: &mut Worker) {
    worker.fill_rows(width, |group, out| {
        out.fill(0.0);
        for (term, weight) in terms[group * count * width..].chunks_exact(width).zip(&weights[group * count..][..count])
        {
            out.iter_mut().zip(term).for_each(|(sum, value)| *sum += value * weight);
        }
    });
}
