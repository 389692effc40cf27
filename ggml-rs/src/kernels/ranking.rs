//! The largest values of each row, for which ggml would sort all of it, with undefined behaviour on a NaN.

use std::cmp::Ordering;

use super::{Rows, Worker};

/// Computes one thread's share of `k` positions for each row, largest first. Of equal values the first wins.
pub(super) fn top_k(x: Rows, k: usize, worker: &mut Worker) {
    let mut kept = Vec::new();
    worker.fill_rows(k, |row, out| {
        // Adding zero makes one value of the two zeros.
        let ranking = |a: &(f32, usize), b: &(f32, usize)| (b.0 + 0.0).total_cmp(&(a.0 + 0.0)).then(a.1.cmp(&b.1));
        // Candidates are cut back to `k` whenever there are twice as many, after which few values beat the last.
        let mut last_kept = None;
        kept.clear();
        for (position, &value) in x.row(row).iter().enumerate() {
            if last_kept.is_some_and(|last| value.partial_cmp(&last).is_some_and(Ordering::is_le)) {
                continue;
            }
            kept.push((value, position));
            if kept.len() == 2 * k {
                last_kept = Some(kept.select_nth_unstable_by(k - 1, ranking).1.0);
                kept.truncate(k);
            }
        }
        kept.sort_unstable_by(ranking);
        out.iter_mut().zip(&kept).for_each(|(out, &(_, position))| *out = position as f32);
    });
}
