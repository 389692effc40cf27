//! Products with a quantised matrix, tiled for x86. Activations are rounded to 8 bits, and each part is summed in integers.

use std::cell::RefCell;
use std::ops::Range;

use super::formats::{Block, Format, PART, Rule};
use super::product::{Ahead, Product};
use super::rounding::{Rounded, round_rows};
use super::simd::Simd;
use super::tasks::{Grid, Worker};

/// The rows that one pass over a panel serves.
const TILE: usize = 8;

/// A task's rounded rows stay in the second-level cache.
const GROUP_BYTES: usize = 384 << 10;

thread_local! {
    /// One row after its activation, and a task's rows rounded.
    static SCRATCH: RefCell<(Vec<f32>, Vec<Rounded>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

pub(super) fn multiply<S: Simd, F: Format>(s: S, product: &Product, worker: &mut Worker) {
    let (packing, parts) = (product.packing, product.packing.inputs / PART);
    let most_rows = (GROUP_BYTES / size_of::<Rounded>() / parts / TILE).clamp(1, 16) * TILE;
    let grid = Grid::new([product.rows, TILE, most_rows], packing.panels(), product.matrix.len(), worker.threads);
    let (mut values, mut rounded) = SCRATCH.try_with(RefCell::take).unwrap_or_default();
    let mut held = 0..0;
    for task in worker.tasks(grid.count()) {
        let (rows, panels) = grid.task(task);
        if rows != held {
            values.resize(values.len().max(packing.inputs), 0.0);
            rounded.resize(rounded.len().max(rows.len() * parts), Rounded::default());
            round_rows(s, product, rows.clone(), &mut values, &mut rounded);
            held = rows.clone();
        }
        for panel in panels {
            let weights = &product.matrix[panel * packing.panel_bytes()..][..packing.panel_bytes()];
            for (pass, first) in rows.clone().step_by(TILE).enumerate() {
                let tile = Tile {
                    product,
                    weights,
                    x: &rounded[(first - rows.start) * parts..],
                    rows: first..rows.end.min(first + TILE),
                    column: panel * S::LANES,
                    ahead: Ahead::new(weights, weights.as_ptr_range().end, pass, rows.len().div_ceil(TILE)),
                };
                match tile.rows.len() {
                    1 => tile.run::<S, F, 1>(s, worker),
                    2 => tile.run::<S, F, 2>(s, worker),
                    3 | 4 => tile.run::<S, F, 4>(s, worker),
                    5 | 6 => tile.run::<S, F, 6>(s, worker),
                    _ => tile.run::<S, F, TILE>(s, worker),
                }
            }
        }
    }
    let _ = SCRATCH.try_with(|scratch| scratch.replace((values, rounded)));
}

/// One panel and a few rows.
struct Tile<'t> {
    product: &'t Product<'t>,
    weights: &'t [u8],
    /// From the first row on.
    x: &'t [Rounded],
    rows: Range<usize>,
    column: usize,
    ahead: Ahead,
}

impl Tile<'_> {
    /// A row's arithmetic is the same for any `ROWS`, so its result does not depend on the batch.
    fn run<S: Simd, F: Format, const ROWS: usize>(&self, s: S, worker: &mut Worker) {
        s.enter(
            #[inline(always)]
            || {
                let (block_parts, block_bytes) = const { (F::DTYPE.block().0 / PART, F::DTYPE.block().1 * S::LANES) };
                let parts = self.weights.len() / block_bytes * block_parts;
                let mut x = [&self.x[..parts]; ROWS];
                for (row, x) in x.iter_mut().enumerate() {
                    *x = &self.x[row.min(self.rows.len() - 1) * parts..][..parts];
                }
                let (mut sums, mut ahead) = ([s.splat(0.0); ROWS], self.ahead);
                #[expect(clippy::needless_range_loop, reason = "it indexes each row, and not the list of them")]
                for at in 0..parts {
                    ahead.fetch(s, block_bytes / block_parts);
                    let block = Block(s, &self.weights[at / block_parts * block_bytes..][..block_bytes]);
                    let part = F::part(block, at % block_parts);
                    for row in 0..ROWS {
                        sums[row] = add_part::<S, F>(s, &part.codes, part.factors, &x[row][at], sums[row]);
                    }
                }
                for (row, sums) in self.rows.clone().zip(sums) {
                    // SAFETY: the row and the panel are this task's.
                    unsafe { self.product.finish(s, worker, row, self.column, sums) };
                }
            },
        );
    }
}

#[inline(always)]
fn add_part<S: Simd, F: Format>(
    s: S,
    codes: &[S::Ints; 8],
    [first, second]: [S::Floats; 2],
    x: &Rounded,
    sums: S::Floats,
) -> S::Floats {
    let (scale, correction) = (s.splat(x.scale), s.splat_int(x.corrections[0]));
    match F::RULE {
        Rule::Scaled { .. } => {
            s.mul_add(s.float(s.dot_bytes(correction, codes, &x.codes, F::BITS)), s.mul(first, scale), sums)
        }
        Rule::Shifted => {
            let dot = s.float(s.dot_bytes(s.splat_int(0), codes, &x.codes, F::BITS));
            s.add(sums, s.mul_add(dot, s.mul(first, scale), s.mul(second, s.with_bits(correction))))
        }
        Rule::Halved { .. } => {
            let low = s.float(s.dot_bytes(correction, &codes[..4], &x.codes[..4], F::BITS));
            let high = s.float(s.dot_bytes(s.splat_int(x.corrections[1]), &codes[4..], &x.codes[4..], F::BITS));
            s.mul_add(s.mul_add(low, first, s.mul(high, second)), scale, sums)
        }
    }
}
