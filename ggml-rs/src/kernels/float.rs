//! Products and convolutions with a matrix of floats.
//!
//! A task copies its rows of the input once, with their padding and activation. Each tap of a convolution then reads
//! that copy at a different offset, so windows are never spelt out.

use std::cell::RefCell;
use std::ops::Range;

use super::activation::RUN;
use super::product::{Ahead, Product};
use super::simd::{Simd, unrolled};
use super::tasks::{Grid, Worker};

/// The most rows in a task: a multiple of every tile.
const GROUP_ROWS: usize = 144;

/// The most inputs that a pass sums, so that its weights and rows stay in the second-level cache.
const PASS_INPUTS: usize = 768;

/// What one step of a sum takes from a row of the matrix.
pub(super) trait Element {
    const VALUES: usize;
    const BYTES: usize;

    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats;

    #[inline(always)]
    fn mul_add<S: Simd>(s: S, weights: S::Floats, x: S::Floats, sums: S::Floats) -> S::Floats {
        s.mul_add(weights, x, sums)
    }

    /// One of a step's values as F32.
    #[inline(always)]
    fn value<S: Simd>(_: S, weights: S::Floats, _which: usize) -> S::Floats {
        weights
    }
}

pub(super) struct F32;
pub(super) struct F16;
/// Two neighbours. Activations are rounded to BF16 too, and paired unless they are multiplied by lane.
pub(super) struct Bf16Pair;

impl Element for F32 {
    const VALUES: usize = 1;
    const BYTES: usize = 4;

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
        s.with_bits(s.load_ints(bytes))
    }
}

impl Element for F16 {
    const VALUES: usize = 1;
    const BYTES: usize = 2;

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
        s.load_f16(bytes)
    }
}

impl Element for Bf16Pair {
    const VALUES: usize = 2;
    const BYTES: usize = 4;

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
        F32::load(s, bytes)
    }

    #[inline(always)]
    fn mul_add<S: Simd>(s: S, weights: S::Floats, x: S::Floats, sums: S::Floats) -> S::Floats {
        s.dot_bf16(weights, x, sums)
    }

    #[inline(always)]
    fn value<S: Simd>(s: S, weights: S::Floats, which: usize) -> S::Floats {
        s.with_bits(if which == 0 { s.shift_left(s.bits(weights), 16) } else { s.and(s.bits(weights), 0xffff_0000) })
    }
}

thread_local! {
    static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn multiply<S: Simd, E: Element>(s: S, product: &Product, worker: &mut Worker) {
    let (packing, taps, width) = (product.packing, product.window.taps, product.x.width);
    let step_bytes = 2 * S::LANES * E::BYTES;
    let grid =
        Grid::new([product.rows, S::TILE_ROWS, GROUP_ROWS], packing.panels(), product.matrix.len(), worker.threads);
    // One tile reads the matrix only once, so it may as well do so in order. The order of a row's sum is the same.
    let in_one_pass = taps == 1 && product.rows <= S::TILE_ROWS;
    let pass_channels = if in_one_pass { width } else { (PASS_INPUTS / taps).next_multiple_of(RUN).max(RUN) };
    let mut scratch = SCRATCH.try_with(RefCell::take).unwrap_or_default();
    let mut held = (0..0, 0);
    for task in worker.tasks(grid.count()) {
        let (rows, panels) = grid.task(task);
        // A tile may compute a few rows too many, from whatever the copy holds there.
        let height = rows.len().next_multiple_of(2) + 2 + product.window.reach();
        for start in (0..width).step_by(pass_channels) {
            let channels = start..width.min(start + pass_channels);
            let copy = aligned(&mut scratch, channels.len().div_ceil(RUN) * height * RUN);
            if held != (rows.clone(), start) {
                copy_rows(
                    s,
                    product,
                    rows.start..rows.end + product.window.reach(),
                    channels.clone(),
                    copy,
                    E::VALUES == 2,
                );
                held = (rows.clone(), start);
            }
            for panel in panels.clone() {
                let weights = &product.matrix[panel * packing.panel_bytes()..][..packing.panel_bytes()];
                let weights = &weights[start / E::VALUES * step_bytes..];
                let read = &weights[..channels.len() / E::VALUES * step_bytes];
                let next = weights.as_ptr().wrapping_add(packing.panel_bytes());
                for (pass, first) in rows.clone().step_by(S::TILE_ROWS).enumerate() {
                    let tile = Tile {
                        product,
                        weights,
                        x: &copy.as_chunks().0[first - rows.start..],
                        height,
                        rows: first..rows.end.min(first + S::TILE_ROWS),
                        channels: channels.clone(),
                        column: panel * 2 * S::LANES,
                        ahead: Ahead::new(read, next, pass, rows.len().div_ceil(S::TILE_ROWS)),
                    };
                    match tile.rows.len() {
                        1 => tile.run::<S, E, 1>(s, worker),
                        2 => tile.run::<S, E, 2>(s, worker),
                        3 | 4 => tile.run::<S, E, 4>(s, worker),
                        5 | 6 => tile.run::<S, E, 6>(s, worker),
                        _ if const { S::TILE_ROWS <= 6 } => unreachable!(),
                        7 | 8 => tile.run::<S, E, 8>(s, worker),
                        _ => tile.run::<S, E, 12>(s, worker),
                    }
                }
            }
        }
    }
    let _ = SCRATCH.try_with(|kept| kept.replace(scratch));
}

/// `length` values of `scratch` that start on a cache line. They keep what they held unless it has to grow.
pub(super) fn aligned(scratch: &mut Vec<f32>, length: usize) -> &mut [f32] {
    scratch.resize(scratch.len().max(length + 16), 0.0);
    let skipped = scratch.as_ptr().addr().wrapping_neg() % 64 / 4;
    &mut scratch[skipped..][..length]
}

/// Adds the products of one run of channels: a panel's `weights` for them, and the first `ROWS` of `x`.
#[inline(always)]
pub(super) fn add_run<S: Simd, E: Element, const ROWS: usize>(
    s: S,
    sums: &mut [[S::Floats; 2]; ROWS],
    weights: &[u8],
    x: &[[f32; RUN]],
    ahead: &mut Ahead,
) {
    if const { S::MULTIPLIES_BY_LANE } {
        return add_run_by_lanes::<S, E, ROWS>(s, sums, weights, &x[..ROWS]);
    }
    let (x, step_bytes) = (&x[..ROWS], 2 * S::LANES * E::BYTES);
    for (at, weights) in (0..RUN).zip(weights.chunks_exact(step_bytes)) {
        ahead.fetch(s, step_bytes);
        let weights = [E::load(s, weights), E::load(s, &weights[step_bytes / 2..])];
        for row in 0..ROWS {
            let x = s.splat(x[row][at]);
            sums[row] = [E::mul_add(s, weights[0], x, sums[row][0]), E::mul_add(s, weights[1], x, sums[row][1])];
        }
    }
}

/// As [`add_run`], four channels at a time.
#[inline(always)]
fn add_run_by_lanes<S: Simd, E: Element, const ROWS: usize>(
    s: S,
    sums: &mut [[S::Floats; 2]; ROWS],
    weights: &[u8],
    x: &[[f32; RUN]],
) {
    let step_bytes = 2 * S::LANES * E::BYTES;
    // Channel `$at` of some weights, times each row's `$x`.
    macro_rules! add {
        ($weights:ident, $at:ident, |$row:ident| $x:expr) => {{
            let step = &$weights[$at / E::VALUES * step_bytes..];
            let weights = unrolled!(half in [0 1] => E::value(s, E::load(s, &step[half * step_bytes / 2..]), $at % E::VALUES));
            for $row in 0..ROWS {
                sums[$row] = unrolled!(half in [0 1] => s.mul_add(weights[half], $x, sums[$row][half]));
            }
        }};
    }
    let fours = weights.chunks_exact(4 / E::VALUES * step_bytes);
    let (done, rest) = (4 * fours.len(), fours.remainder());
    for (four, weights) in (0..RUN / 4).zip(fours) {
        unrolled!(at in [0 1 2 3] => add!(weights, at, |row| {
            // More rows leave no register for each.
            if ROWS <= 4 { s.splat_each(&x[row].as_chunks().0[four])[at] } else { s.splat(x[row][4 * four + at]) }
        }));
    }
    for at in 0..rest.len() / step_bytes * E::VALUES {
        add!(rest, at, |row| s.splat(x[row][done + at]));
    }
}

/// Fills `copy`, which is `[runs, height, RUN]`, with some rows of the padded input.
pub(super) fn copy_rows<S: Simd>(
    s: S,
    product: &Product,
    rows: Range<usize>,
    channels: Range<usize>,
    copy: &mut [f32],
    pair: bool,
) {
    let (window, stride) = (product.window, copy.len() / channels.len().div_ceil(RUN));
    s.enter(
        #[inline(always)]
        || {
            for (at, padded) in rows.enumerate() {
                let (copy, later) = (&mut copy[at * RUN..], (padded + 12).wrapping_sub(window.before));
                for channel in channels.clone().step_by(16).take_while(|_| product.outgrows_caches()) {
                    s.prefetch(product.x.address(later, channel));
                }
                match padded
                    .checked_sub(window.before)
                    .map(|row| product.input_row(row))
                    .filter(|&row| row < product.x.count)
                {
                    Some(row) => product.activation.apply(s, product.x, row, channels.clone(), copy, stride),
                    None => copy.chunks_mut(stride).for_each(|run| run[..RUN].fill(0.0)),
                }
                if pair {
                    for run in copy.chunks_mut(stride) {
                        round_to_bf16::<S>(&mut run[..RUN]);
                    }
                }
            }
        },
    );
}

/// Leaves a run's values as BF16 in its first half, or in place if they are to be multiplied by lane.
#[inline(always)]
fn round_to_bf16<S: Simd>(run: &mut [f32]) {
    let mut rounded = [0u16; RUN];
    for (rounded, value) in rounded.iter_mut().zip(&*run) {
        let bits = value.to_bits();
        *rounded = if value.is_nan() { 0x7fc0 } else { (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16 };
    }
    if S::MULTIPLIES_BY_LANE {
        run.iter_mut().zip(rounded).for_each(|(value, bits)| *value = f32::from_bits(u32::from(bits) << 16));
    } else {
        bytemuck::cast_slice_mut(run)[..RUN].copy_from_slice(&rounded);
    }
}

/// One panel, a few rows and some of their channels.
struct Tile<'t> {
    product: &'t Product<'t>,
    /// From the first tap's first channel on.
    weights: &'t [u8],
    /// From the first run of the first row on.
    x: &'t [[f32; RUN]],
    height: usize,
    rows: Range<usize>,
    channels: Range<usize>,
    column: usize,
    ahead: Ahead,
}

impl Tile<'_> {
    /// A row's arithmetic is the same for any `ROWS`, so its result does not depend on the batch.
    fn run<S: Simd, E: Element, const ROWS: usize>(&self, s: S, worker: &mut Worker) {
        s.enter(
            #[inline(always)]
            || {
                let (product, step_bytes) = (self.product, 2 * S::LANES * E::BYTES);
                let mut sums = [[s.splat(0.0); 2]; ROWS];
                if self.channels.start > 0 {
                    let mut earlier = sums;
                    for (row, earlier) in self.rows.clone().zip(&mut earlier) {
                        for (half, earlier) in earlier.iter_mut().enumerate() {
                            // SAFETY: the row and the panel are this task's.
                            *earlier =
                                s.load_some(unsafe { product.lanes::<S>(worker, row, self.column + half * S::LANES) });
                        }
                    }
                    sums = earlier;
                }

                for row in self.rows.clone().take_while(|_| product.outgrows_caches()) {
                    for half in 0..2 {
                        product.expect(s, worker, row, self.column + half * S::LANES);
                    }
                }

                let tap_bytes = product.x.width / E::VALUES * step_bytes;
                for tap in 0..product.window.taps {
                    let weights = &self.weights[tap * tap_bytes..][..self.channels.len() / E::VALUES * step_bytes];
                    let mut ahead = self.ahead.after(tap * tap_bytes);
                    for (run, weights) in weights.chunks(RUN / E::VALUES * step_bytes).enumerate() {
                        let x = &self.x[run * self.height + tap * product.window.dilation..];
                        add_run::<S, E, ROWS>(s, &mut sums, weights, x, &mut ahead);
                    }
                }

                for (row, sums) in self.rows.clone().zip(sums) {
                    for (half, sums) in sums.into_iter().enumerate() {
                        let column = self.column + half * S::LANES;
                        // SAFETY: the row and the panel are this task's.
                        unsafe {
                            if self.channels.end == product.x.width {
                                product.finish(s, worker, row, column, sums);
                            } else {
                                s.store_some(sums, product.lanes::<S>(worker, row, column));
                            }
                        }
                    }
                }
            },
        );
    }
}
