//! Products with chosen experts. The rows are grouped by expert, and each group is an ordinary product.

use std::cmp::Reverse;

use super::Worker;
use super::product::{Picked, Product};

/// A group is shared out if it has more than one in this many of a thread's rows.
const TASKS_EACH: usize = 4;

/// Computes one thread's share. `all` has every expert's matrix and bias, and `chosen` an expert for each row of its result.
pub(super) fn multiply(all: &Product, chosen: &[u32], worker: &mut Worker) {
    let (bytes, outputs) = (all.packing.bytes(), all.packing.outputs);
    let mut rows: Vec<usize> = (0..chosen.len()).collect();
    rows.sort_by_key(|&row| chosen[row]);
    let mut tasks = Vec::new();
    for rows in rows.chunk_by(|&a, &b| chosen[a] == chosen[b]) {
        let shares = (rows.len() * worker.threads * TASKS_EACH).div_ceil(chosen.len()).min(worker.threads);
        tasks.extend((0..shares).map(|share| (rows, share, shares)));
    }
    // With the longest first, the threads end together.
    tasks.sort_by_key(|&(rows, _, shares)| Reverse(rows.len() / shares));

    for task in worker.tasks(tasks.len()) {
        let (rows, share, shares) = tasks[task];
        let expert = chosen[rows[0]] as usize;
        let product = Product {
            matrix: &all.matrix[expert * bytes..][..bytes],
            bias: all.bias.map(|biases| &biases[expert * outputs..][..outputs]),
            rows: rows.len(),
            picked: Some(Picked { rows, sharing: chosen.len() / all.x.count }),
            ..*all
        };
        // SAFETY: every thread makes the same list, in which a row is in one group, and a share of a group in one task.
        product.run(&mut unsafe { worker.inner(share, shares) });
    }
}
