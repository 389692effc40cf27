//! Products with a quantised matrix. Activations are rounded to 8 bits, and each part is summed in integers.

use std::cell::RefCell;
use std::ops::Range;

use super::activation::RUN;
use super::formats::{Block, Format, PART, Rule};
use super::product::{Ahead, Product};
use super::simd::Simd;
use super::tasks::{Grid, Worker};

/// The rows that one pass over a panel serves.
const TILE: usize = 8;

/// A task's rounded rows stay in the second-level cache.
const GROUP_BYTES: usize = 384 << 10;

/// [`PART`] activations, as `scale * code`.
#[derive(Clone, Copy, Default)]
struct Rounded {
    codes: [i32; 8],
    scale: f32,
    /// What the weights' zero point takes from the sum, or from each half's. Under [`Rule::Shifted`], the bits of the
    /// values' own sum.
    corrections: [i32; 2],
}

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
            round_rows(s, product, rows.clone(), &mut values, &mut rounded, zero_rule::<S, F>());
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

/// The format's rule, for codes as this instruction set multiplies them.
fn zero_rule<S: Simd, F: Format>() -> Rule {
    if F::BITS == 8 { Rule::Scaled { zero: S::BYTE_BIAS } } else { F::RULE }
}

fn round_rows<S: Simd>(
    s: S,
    product: &Product,
    rows: Range<usize>,
    values: &mut [f32],
    out: &mut [Rounded],
    rule: Rule,
) {
    let inputs = product.packing.inputs;
    s.enter(
        #[inline(always)]
        || {
            for (row, out) in rows.zip(out.chunks_exact_mut(inputs / PART)) {
                product.activation.apply(s, product.x, row, 0..inputs, values, RUN);
                for (values, out) in values.as_chunks().0.iter().zip(out) {
                    round(s, values, rule, out);
                }
            }
        },
    );
}

/// A value that is not finite makes the scale so, and with it every result.
#[inline(always)]
fn round<S: Simd>(s: S, values: &[f32; PART], rule: Rule, out: &mut Rounded) {
    let mut largest = s.splat_int(0);
    for vector in values.chunks_exact(S::LANES) {
        largest = s.max_ints(largest, s.magnitudes(s.load(vector)));
    }
    let largest = f32::from_bits(s.largest_int(largest) as u32);
    let inverse = 127.0 / largest;
    let inverse = s.splat(if inverse.is_finite() { inverse } else { 0.0 });
    let mut halves = [s.splat_int(0); 2];
    for (at, vector) in values.chunks_exact(S::LANES).enumerate() {
        let (codes, half) = (s.round(s.mul(s.load(vector), inverse)), at * S::LANES / (PART / 2));
        s.store_i8(codes, &mut bytemuck::bytes_of_mut(&mut out.codes)[at * S::LANES..]);
        halves[half] = s.add_ints(halves[half], codes);
    }
    out.scale = largest / 127.0;
    out.corrections = match rule {
        Rule::Scaled { zero } => [s.sum_ints(s.add_ints(halves[0], halves[1])).wrapping_mul(-zero), 0],
        Rule::Shifted => [(s.sum_ints(s.add_ints(halves[0], halves[1])) as f32 * out.scale).to_bits() as i32, 0],
        Rule::Halved { zero } => [s.sum_ints(halves[0]).wrapping_mul(-zero), s.sum_ints(halves[1]).wrapping_mul(-zero)],
    };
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
