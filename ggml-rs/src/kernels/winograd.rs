//! Wide convolutions with half the multiplications, by Winograd's minimal filtering (Lavin and Gray, 2016).
//!
//! Four outputs of four taps take seven products in place of sixteen. Taps and inputs are each mixed into seven values,
//! which are multiplied in pairs, and those are mixed into the outputs. A longer kernel is cut into blocks of four taps,
//! and each block reads the mixed inputs of the next four outputs. The mixing costs about a digit of precision.

use std::cell::RefCell;
use std::ops::Range;

use super::activation::RUN;
use super::float::{F32, add_run, aligned, copy_rows};
use super::product::{Ahead, Product};
use super::simd::Simd;
use super::tasks::{Grid, Worker};
use crate::DType;

/// The outputs and the taps of one small convolution, and its products.
const SPAN: usize = 4;
const POINTS: usize = 2 * SPAN - 1;

/// Sums are made for this many small convolutions at a time, or half as many.
const TILE: usize = 12;
const GROUP_ROWS: usize = 288;
const PASS_CHANNELS: usize = 128;

/// How the inputs and the taps give each point's value, and how much of it each output takes.
struct Mixes {
    inputs: [[f32; POINTS]; POINTS],
    taps: [[f32; SPAN]; POINTS],
    outputs: [[f32; POINTS]; SPAN],
}

/// Lagrange interpolation at these points and at infinity.
const MIXES: Mixes = {
    const FINITE: [f32; POINTS - 1] = [0.0, 1.0, -1.0, 2.0, -0.5, 0.5];
    let mut mixes =
        Mixes { inputs: [[0.0; POINTS]; POINTS], taps: [[0.0; SPAN]; POINTS], outputs: [[0.0; POINTS]; SPAN] };
    let mut point = 0;
    while point < POINTS {
        // The polynomial that is zero at all other finite points, and its value at this one.
        let (mut polynomial, mut value, mut other) = ([0.0; POINTS], 1.0, 0);
        polynomial[0] = 1.0;
        while other < FINITE.len() {
            let mut power = if other == point { 0 } else { POINTS };
            while power > 0 {
                power -= 1;
                polynomial[power] =
                    if power > 0 { polynomial[power - 1] } else { 0.0 } - FINITE[other] * polynomial[power];
            }
            value *= if other == point || point == FINITE.len() { 1.0 } else { FINITE[point] - FINITE[other] };
            other += 1;
        }
        mixes.inputs[point] = polynomial;
        let (mut power, mut raised) = (0, 1.0);
        while power < SPAN && point < FINITE.len() {
            (mixes.taps[point][power], mixes.outputs[power][point]) = (raised / value, raised);
            (power, raised) = (power + 1, raised * FINITE[point]);
        }
        point += 1;
    }
    (mixes.taps[POINTS - 1][SPAN - 1], mixes.outputs[SPAN - 1][POINTS - 1]) = (1.0, 1.0);
    mixes
};

thread_local! {
    static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// The fewest rows that make whole tiles of small convolutions, if this method is the faster one for `product`.
pub(super) fn tile_rows(product: &Product) -> Option<usize> {
    let (packing, window) = (product.packing, product.window);
    let is_large = product.x.width.min(packing.outputs) >= 96 && product.rows >= SPAN * TILE;
    let rows =
        (SPAN * TILE..=GROUP_ROWS).step_by(SPAN * TILE).find(|rows| (rows / SPAN).is_multiple_of(window.dilation));
    rows.filter(|_| packing.dtype == DType::F32 && (7..=16).contains(&window.taps) && is_large)
}

pub(super) fn convolve<S: Simd>(s: S, product: &Product, tile_rows: usize, worker: &mut Worker) {
    let (packing, width, dilation) = (product.packing, product.x.width, product.window.dilation);
    let grid = Grid::new(
        [product.rows, tile_rows, GROUP_ROWS / tile_rows * tile_rows],
        packing.panels(),
        product.matrix.len(),
        worker.threads,
    );
    let (blocks, mut scratch) =
        (product.window.taps.div_ceil(SPAN), SCRATCH.try_with(RefCell::take).unwrap_or_default());
    for task in worker.tasks(grid.count()) {
        let (rows, panels) = grid.task(task);
        let needed = rows.len().div_ceil(SPAN * dilation) * dilation;
        let (count, height) = (needed.next_multiple_of(TILE), needed + (blocks - 1) * dilation);
        for start in (0..width).step_by(PASS_CHANNELS) {
            let pass = Pass {
                product,
                rows: rows.clone(),
                channels: start..width.min(start + PASS_CHANNELS),
                count,
                height: height + TILE,
            };
            let (runs, copied) = (pass.channels.len().div_ceil(RUN), SPAN * height + (SPAN - 1) * dilation);
            let sizes = [runs * copied * RUN, POINTS * runs * pass.height * RUN, blocks * PASS_CHANNELS * 2 * S::LANES];
            let all = aligned(&mut scratch, sizes.iter().sum::<usize>() + POINTS * count * 2 * S::LANES);
            let (copy, rest) = all.split_at_mut(sizes[0]);
            let (inputs, rest) = rest.split_at_mut(sizes[1]);
            let (taps, sums) = rest.split_at_mut(sizes[2]);
            copy_rows(s, product, rows.start..rows.start + copied, pass.channels.clone(), copy, false);
            s.enter(
                #[inline(always)]
                || pass.mix_inputs(s, copy, height, inputs),
            );
            for panel in panels.clone() {
                let weights = &product.matrix[panel * packing.panel_bytes() + start * 8 * S::LANES..];
                let by_point = inputs.chunks_exact(sizes[1] / POINTS).zip(sums.chunks_exact_mut(count * 2 * S::LANES));
                for (point, (inputs, sums)) in by_point.enumerate() {
                    // The last point takes only a block's last tap, which the last block may lack.
                    let blocks = if point + 1 == POINTS { product.window.taps / SPAN } else { blocks };
                    let taps = &mut taps[..blocks * pass.channels.len() * 2 * S::LANES];
                    s.enter(
                        #[inline(always)]
                        || pass.mix_taps(s, weights, MIXES.taps[point], taps),
                    );
                    // Each point fetches some taps of the next panel.
                    let next = weights.as_ptr().wrapping_add(packing.panel_bytes() + point * width * 8 * S::LANES);
                    let multiply = if S::TILE_ROWS == TILE {
                        Pass::multiply::<S, TILE>
                    } else {
                        Pass::multiply::<S, { TILE / 2 }>
                    };
                    multiply(&pass, s, (taps, next), inputs, sums);
                }
                s.enter(
                    #[inline(always)]
                    || pass.mix_outputs(s, sums, panel * 2 * S::LANES, worker),
                );
            }
        }
    }
    let _ = SCRATCH.try_with(|kept| kept.replace(scratch));
}

/// Some channels of a task's rows.
struct Pass<'p> {
    product: &'p Product<'p>,
    rows: Range<usize>,
    channels: Range<usize>,
    /// Small convolutions, in whole tiles, and the room for their mixed inputs.
    count: usize,
    height: usize,
}

impl Pass<'_> {
    /// A small convolution's first row, counted from the task's. Its others follow a dilation apart.
    #[inline(always)]
    fn first_row(&self, small: usize) -> usize {
        let dilation = self.product.window.dilation;
        small / dilation * SPAN * dilation + small % dilation
    }

    /// From `[runs, rows, RUN]` to the first `count` of `[POINTS, runs, height, RUN]`.
    #[inline(always)]
    fn mix_inputs<S: Simd>(&self, s: S, copy: &[f32], count: usize, inputs: &mut [f32]) {
        let (runs, step) = (self.channels.len().div_ceil(RUN), self.product.window.dilation * RUN);
        for (run, copy) in copy.chunks_exact(copy.len() / runs).enumerate() {
            for small in 0..count {
                for lane in (0..RUN).step_by(S::LANES) {
                    let values = load_each::<S, POINTS>(s, &copy[self.first_row(small) * RUN + lane..], step);
                    for (point, shares) in MIXES.inputs.into_iter().enumerate() {
                        s.store(
                            mix(s, values, shares),
                            &mut inputs[((point * runs + run) * self.height + small) * RUN + lane..],
                        );
                    }
                }
            }
        }
    }

    /// Fills `[blocks, channels, 2 * LANES]` with one point's mix of a panel's taps.
    #[inline(always)]
    fn mix_taps<S: Simd>(&self, s: S, weights: &[u8], shares: [f32; SPAN], out: &mut [f32]) {
        let (length, tap_bytes) = (self.channels.len() * 2 * S::LANES, self.product.x.width * 8 * S::LANES);
        for (block, out) in out.chunks_exact_mut(length).enumerate() {
            let (mut taps, mut shares) = ([&weights[..4 * length]; SPAN], shares);
            for (at, (weights_of_tap, share)) in taps.iter_mut().zip(&mut shares).enumerate() {
                match block * SPAN + at {
                    tap if tap < self.product.window.taps => {
                        *weights_of_tap = &weights[tap * tap_bytes..][..4 * length]
                    }
                    _ => *share = 0.0,
                }
            }
            for (at, out) in out.chunks_exact_mut(S::LANES).enumerate() {
                let mut sum = s.splat(0.0);
                for (tap, share) in taps.into_iter().zip(shares) {
                    sum = s.mul_add(s.with_bits(s.load_ints(&tap[at * 4 * S::LANES..])), s.splat(share), sum);
                }
                s.store(sum, out);
            }
        }
    }

    /// One point's products, into `[count, 2 * LANES]`.
    fn multiply<S: Simd, const ROWS: usize>(
        &self,
        s: S,
        (taps, next): (&[f32], *const u8),
        inputs: &[f32],
        out: &mut [f32],
    ) {
        let (taps, block_bytes): (&[u8], _) = (bytemuck::cast_slice(taps), self.channels.len() * 8 * S::LANES);
        s.enter(
            #[inline(always)]
            || {
                for (tile, out) in out.chunks_exact_mut(ROWS * 2 * S::LANES).enumerate() {
                    let mut sums = [[s.splat(0.0); 2]; ROWS];
                    for (block, taps) in taps.chunks_exact(block_bytes).enumerate() {
                        let mut ahead = Ahead::new(taps, next, tile, self.count / ROWS);
                        for (run, taps) in taps.chunks(RUN * 8 * S::LANES).enumerate() {
                            let first = run * self.height + tile * ROWS + block * self.product.window.dilation;
                            add_run::<S, F32, ROWS>(s, &mut sums, taps, &inputs.as_chunks().0[first..], &mut ahead);
                        }
                    }
                    for (sums, out) in sums.into_iter().zip(out.chunks_exact_mut(2 * S::LANES)) {
                        s.store(sums[0], out);
                        s.store(sums[1], &mut out[S::LANES..]);
                    }
                }
            },
        );
    }

    /// Adds what `[POINTS, count, 2 * LANES]` gives to one panel of the result.
    #[inline(always)]
    fn mix_outputs<S: Simd>(&self, s: S, sums: &[f32], column: usize, worker: &mut Worker) {
        let product = self.product;
        for small in 0..self.count {
            let first = self.rows.start + self.first_row(small);
            for lane in [0, S::LANES] {
                let values = load_each::<S, POINTS>(s, &sums[small * 2 * S::LANES + lane..], self.count * 2 * S::LANES);
                for (at, shares) in MIXES.outputs.into_iter().enumerate() {
                    let (row, column, mut sum) =
                        (first + at * product.window.dilation, column + lane, mix(s, values, shares));
                    if row >= self.rows.end {
                        break;
                    }
                    // SAFETY: the row and the panel are this task's.
                    unsafe {
                        if self.channels.start > 0 {
                            sum = s.add(sum, s.load_some(product.lanes::<S>(worker, row, column)));
                        }
                        if self.channels.end == product.x.width {
                            product.finish(s, worker, row, column, sum);
                        } else {
                            s.store_some(sum, product.lanes::<S>(worker, row, column));
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn load_each<S: Simd, const N: usize>(s: S, values: &[f32], step: usize) -> [S::Floats; N] {
    let mut vectors = [s.splat(0.0); N];
    for (at, vector) in vectors.iter_mut().enumerate() {
        *vector = s.load(&values[at * step..]);
    }
    vectors
}

#[inline(always)]
fn mix<S: Simd>(s: S, values: [S::Floats; POINTS], shares: [f32; POINTS]) -> S::Floats {
    let mut sum = s.splat(0.0);
    for (value, share) in values.into_iter().zip(shares) {
        sum = s.mul_add(value, s.splat(share), sum);
    }
    sum
}
