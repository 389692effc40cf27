//! Sums down the columns of a matrix, for which ggml would first transpose it.

use super::simd::{MAX_LANES, Simd};
use super::{Isa, Rows, Worker, with_simd};

/// Short sums in F32 and a long one in F64 keep tall columns as exact as short ones.
const BLOCK_ROWS: usize = 32;
const MAX_COLUMNS: usize = 256;

/// The sum of each column of `x`, or with `centres` that of its squared distances from the column's centre.
pub(crate) struct ColumnSums<'d> {
    pub(crate) x: Rows<'d>,
    pub(crate) centres: Option<&'d [f32]>,
}

impl ColumnSums<'_> {
    /// Computes one thread's share. A task has whole columns, so the result does not depend on the threads.
    pub(crate) fn run(&self, isa: Isa, worker: &mut Worker) {
        with_simd!(isa, |s| self.run_with(s, worker))
    }

    fn run_with<S: Simd>(&self, s: S, worker: &mut Worker) {
        let width = self.x.width;
        let share = width.div_ceil(worker.threads).next_multiple_of(MAX_LANES).min(MAX_COLUMNS);
        for task in worker.tasks(width.div_ceil(share)) {
            let (columns, mut totals) = (task * share..width.min((task + 1) * share), [0.0; MAX_COLUMNS]);
            s.enter(
                #[inline(always)]
                || {
                    for first in (0..self.x.count).step_by(BLOCK_ROWS) {
                        for (column, totals) in columns.clone().step_by(S::LANES).zip(totals.chunks_mut(S::LANES)) {
                            let mut sums = [0.0; MAX_LANES];
                            s.store(self.block(s, first, column), &mut sums);
                            for (total, sum) in totals.iter_mut().zip(sums) {
                                *total += f64::from(sum);
                            }
                        }
                    }
                },
            );
            // SAFETY: the columns are this task's.
            for (out, total) in unsafe { worker.result(columns) }.iter_mut().zip(totals) {
                *out = total as f32;
            }
        }
    }

    /// One vector of columns, over the block of rows that starts at `first`.
    #[inline(always)]
    fn block<S: Simd>(&self, s: S, first: usize, column: usize) -> S::Floats {
        let centres = s.load_some(self.centres.map_or(&[0.0; MAX_LANES], |centres| &centres[column..]));
        let mut sums = s.splat(0.0);
        for row in first..self.x.count.min(first + BLOCK_ROWS) {
            s.prefetch(self.x.address(row + BLOCK_ROWS, column));
            let x = s.sub(s.load_some(&self.x.row(row)[column..]), centres);
            sums = if self.centres.is_some() { s.mul_add(x, x, sums) } else { s.add(sums, x) };
        }
        sums
    }
}
