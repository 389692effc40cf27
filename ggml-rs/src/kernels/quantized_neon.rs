//! Products with a quantised matrix, tiled for NEON.
//!
//! A decoded part of a panel fills half of the registers, which leaves room for the sums of two rows. So a batch keeps its
//! sums in the first-level cache, and all its rows go past each part, which is decoded only once.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::float::aligned;
use super::formats::{Block, Format, PART, Part, Rule};
use super::product::Product;
use super::rounding::{Rounded, round_rows};
use super::simd::{I8MM, Lanes, Level, Neon, Simd, reloaded, unrolled};
use super::tasks::{Grid, Worker};

/// The most rows in a task. With fewer than `TILE`, decoding would take much of its time.
const MAX_ROWS: usize = 64;
const TILE: usize = 8;

/// A task's rounded rows stay in the second-level cache.
const GROUP_BYTES: usize = 384 << 10;

thread_local! {
    /// One row after its activation, that row rounded, and a task's [`Operand`]s.
    static SCRATCH: RefCell<(Vec<f32>, Vec<Rounded>, Vec<f32>)> = const { RefCell::new((Vec::new(), Vec::new(), Vec::new())) };
}

pub(super) fn multiply<F: Format>(level: Level, product: &Product, worker: &mut Worker) {
    match (level, product.rows) {
        (Level::Baseline(s), 1) => multiply_as::<_, F, Single, true>(s, product, worker),
        (Level::Baseline(s), _) => multiply_as::<_, F, [Single; 2], false>(s, product, worker),
        (Level::Dotprod(s), 1) => multiply_as::<_, F, Single, true>(s, product, worker),
        (Level::Dotprod(s), 2) => multiply_as::<_, F, [Single; 2], true>(s, product, worker),
        (Level::Dotprod(s), _) => multiply_as::<_, F, [Single; 2], false>(s, product, worker),
        // `smmla` needs the codes zipped, which two rows do not repay.
        (Level::I8mm(s), 1 | 2) => multiply::<F>(Level::Dotprod(s.without_i8mm()), product, worker),
        (Level::I8mm(s), _) => multiply_as::<_, F, Zipped, false>(s, product, worker),
    }
}

/// `IN_REGISTERS` keeps the sums there, for a product whose rows all fit in one `X`.
fn multiply_as<S: Simd, F: Format, X: Operand<S>, const IN_REGISTERS: bool>(
    s: S,
    product: &Product,
    worker: &mut Worker,
) {
    let (packing, parts) = (product.packing, product.packing.inputs / PART);
    let most_rows = (GROUP_BYTES / size_of::<Single>() / parts / TILE * TILE).clamp(TILE, MAX_ROWS);
    let grid = Grid::new([product.rows, TILE, most_rows], packing.panels(), product.matrix.len(), worker.threads);
    let (mut values, mut rounded, mut operands) = SCRATCH.try_with(RefCell::take).unwrap_or_default();
    values.resize(values.len().max(packing.inputs), 0.0);
    rounded.resize(parts, Rounded::default());
    let mut held = 0..0;
    for task in worker.tasks(grid.count()) {
        let (rows, panels) = grid.task(task);
        // `[parts, height]`. After an odd number of rows one more is computed, from whatever lies there.
        let height = rows.len().div_ceil(X::ROWS);
        let x: &mut [X] = bytemuck::cast_slice_mut(aligned(&mut operands, parts * height * size_of::<X>() / 4));
        if rows != held {
            for (at, row) in rows.clone().enumerate() {
                round_rows(s, product, row..row + 1, &mut values, &mut rounded);
                for (x, rounded) in x.chunks_exact_mut(height).zip(&rounded) {
                    x[at / X::ROWS].set(at % X::ROWS, rounded);
                }
            }
            held = rows.clone();
        }
        s.enter(
            #[inline(always)]
            || {
                let mut sums = [[s.splat(0.0); 2]; MAX_ROWS / 2];
                for panel in panels {
                    let weights = &product.matrix[panel * packing.panel_bytes()..][..packing.panel_bytes()];
                    if IN_REGISTERS {
                        let mut own = [[s.splat(0.0); 2]];
                        add_panel::<S, F, X>(s, weights, x, &mut own);
                        sums[0] = own[0];
                    } else {
                        sums[..height].fill([s.splat(0.0); 2]);
                        add_panel::<S, F, X>(s, weights, x, &mut sums[..height]);
                    }
                    for (at, row) in rows.clone().enumerate() {
                        let sums = X::by_row(s, sums[at / 2])[at % 2];
                        // SAFETY: the row and the panel are this task's.
                        unsafe { product.finish(s, worker, row, panel * S::LANES, sums) };
                    }
                }
            },
        );
    }
    let _ = SCRATCH.try_with(|scratch| scratch.replace((values, rounded, operands)));
}

/// The sums of a panel for two rows.
type Sums<S> = [<S as Lanes>::Floats; 2];

/// `x` is `[parts, sums.len()]`.
#[inline(always)]
fn add_panel<S: Simd, F: Format, X: Operand<S>>(s: S, weights: &[u8], mut x: &[X], sums: &mut [Sums<S>]) {
    for block in weights.chunks_exact(const { F::DTYPE.block().1 * S::LANES }) {
        let block_x;
        (block_x, x) = x.split_at(const { F::DTYPE.block().0 / PART } * sums.len());
        add_part::<S, F, X>(Block(s, block), 0, block_x, sums);
        if const { F::DTYPE.block().0 > PART } {
            // Each part's shifts and offsets are then constants.
            unrolled!(part in [1 2 3 4 5 6 7] => add_part::<S, F, X>(Block(s, block), part, block_x, sums));
        }
    }
}

/// An unoptimised build that inlined this would need the stack frames of all parts at once.
#[cfg_attr(optimized, inline(always))]
fn add_part<S: Simd, F: Format, X: Operand<S>>(block: Block<S>, at: usize, x: &[X], sums: &mut [Sums<S>]) {
    let (s, mut part) = (block.0, F::part(block, at));
    if const { F::DTYPE.block().0 > PART } {
        part.codes = F::part(Block(s, reloaded(block.1)), at).codes;
    }
    let weights = X::arrange(s, part);
    for (x, sums) in x[at * sums.len()..][..sums.len()].iter().zip(sums) {
        x.add::<F>(s, &weights, sums);
    }
}

/// One part of one or two rows.
trait Operand<S: Simd>: Pod {
    const ROWS: usize;
    /// A part of a panel, as [`Self::add`] takes it.
    type Weights;

    fn set(&mut self, row: usize, rounded: &Rounded);
    fn arrange(s: S, part: Part<S>) -> Self::Weights;
    fn add<F: Format>(&self, s: S, weights: &Self::Weights, sums: &mut Sums<S>);

    #[inline(always)]
    fn by_row(_: S, sums: Sums<S>) -> Sums<S> {
        sums
    }
}

/// Adds a part's products. `dot` adds those of a range of its eight words, in integers.
///
/// Every [`Operand`] rounds only here, so a row's result depends on neither the batch nor the [`Level`].
#[inline(always)]
fn add_scaled<S: Simd, F: Format>(
    s: S,
    sums: S::Floats,
    [first, second]: [S::Floats; 2],
    (scale, corrections): (S::Floats, [S::Ints; 2]),
    dot: impl Fn(S::Ints, Range<usize>) -> S::Ints,
) -> S::Floats {
    match F::RULE {
        Rule::Scaled { .. } => s.mul_add(s.float(dot(corrections[0], 0..8)), s.mul(first, scale), sums),
        Rule::Shifted => {
            let sums = s.mul_add(second, s.with_bits(corrections[0]), sums);
            s.mul_add(s.float(dot(s.splat_int(0), 0..8)), s.mul(first, scale), sums)
        }
        Rule::Halved { .. } => {
            let (low, high) = (s.float(dot(corrections[0], 0..4)), s.float(dot(corrections[1], 4..8)));
            s.mul_add(s.mul_add(low, first, s.mul(high, second)), scale, sums)
        }
    }
}

/// A [`Rounded`] whose first correction is ready to start a register of sums.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Single {
    codes: [i32; 8],
    first_correction: [i32; 4],
    scale: f32,
    second_correction: i32,
    _padding: [i32; 2],
}

impl<const LEVEL: u8> Operand<Neon<LEVEL>> for Single {
    const ROWS: usize = 1;
    type Weights = Part<Neon<LEVEL>>;

    #[inline(always)]
    fn set(&mut self, _: usize, &Rounded { codes, scale, corrections }: &Rounded) {
        (self.codes, self.scale) = (codes, scale);
        (self.first_correction, self.second_correction) = ([corrections[0]; 4], corrections[1]);
    }

    #[inline(always)]
    fn arrange(_: Neon<LEVEL>, part: Self::Weights) -> Self::Weights {
        part
    }

    #[inline(always)]
    fn add<F: Format>(&self, s: Neon<LEVEL>, part: &Self::Weights, sums: &mut Sums<Neon<LEVEL>>) {
        sums[0] = self.added::<LEVEL, F>(s, part, sums[0]);
    }
}

impl Single {
    #[inline(always)]
    fn added<const LEVEL: u8, F: Format>(
        &self,
        s: Neon<LEVEL>,
        part: &Part<Neon<LEVEL>>,
        sums: <Neon<LEVEL> as Lanes>::Floats,
    ) -> <Neon<LEVEL> as Lanes>::Floats {
        add_scaled::<_, F>(
            s,
            sums,
            part.factors,
            (s.splat(self.scale), [s.twice(&self.first_correction), s.splat_int(self.second_correction)]),
            #[inline(always)]
            |start, words| s.dot_bytes(start, &part.codes[words.clone()], &self.codes[words], F::BITS),
        )
    }
}

impl<const LEVEL: u8> Operand<Neon<LEVEL>> for [Single; 2] {
    const ROWS: usize = 2;
    type Weights = Part<Neon<LEVEL>>;

    #[inline(always)]
    fn set(&mut self, row: usize, rounded: &Rounded) {
        Operand::<Neon<LEVEL>>::set(&mut self[row], 0, rounded);
    }

    #[inline(always)]
    fn arrange(_: Neon<LEVEL>, part: Self::Weights) -> Self::Weights {
        part
    }

    #[inline(always)]
    fn add<F: Format>(&self, s: Neon<LEVEL>, part: &Self::Weights, sums: &mut Sums<Neon<LEVEL>>) {
        *sums = unrolled!(row in [0 1] => self[row].added::<LEVEL, F>(s, part, sums[row]));
    }
}

/// Two rows for `smmla`. They take turns: by eight codes, and by lanes in the other fields and in their sums.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Zipped {
    codes: [[i32; 4]; 4],
    scales: [i32; 4],
    corrections: [[i32; 4]; 2],
}

impl Operand<Neon<I8MM>> for Zipped {
    const ROWS: usize = 2;
    /// Each half of the panel, with two lanes for each of its rows, and so with only four vectors of codes.
    type Weights = [([<Neon<I8MM> as Simd>::Ints; 4], Sums<Neon<I8MM>>); 2];

    #[inline(always)]
    fn set(&mut self, row: usize, rounded: &Rounded) {
        for (both, own) in self.codes.iter_mut().zip(rounded.codes.as_chunks::<2>().0) {
            both.as_chunks_mut().0[row] = *own;
        }
        for lane in [row, row + 2] {
            self.scales[lane] = rounded.scale.to_bits() as i32;
            [self.corrections[0][lane], self.corrections[1][lane]] = rounded.corrections;
        }
    }

    #[inline(always)]
    fn arrange(s: Neon<I8MM>, part: Part<Neon<I8MM>>) -> Self::Weights {
        let mut halves = [([s.splat_int(0); 4], part.factors); 2];
        for (half, (codes, factors)) in halves.iter_mut().enumerate() {
            for (codes, &[first, second]) in codes.iter_mut().zip(part.codes.as_chunks().0) {
                *codes = s.zip(first, second)[half];
            }
            for factor in factors {
                *factor = s.with_bits(s.zip(s.bits(*factor), s.bits(*factor))[half]);
            }
        }
        halves
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "it indexes both operands")]
    fn add<F: Format>(&self, s: Neon<I8MM>, halves: &Self::Weights, sums: &mut Sums<Neon<I8MM>>) {
        for (sums, (codes, factors)) in sums.iter_mut().zip(halves) {
            *sums = add_scaled::<_, F>(
                s,
                *sums,
                *factors,
                (s.with_bits(s.twice(&self.scales)), [s.twice(&self.corrections[0]), s.twice(&self.corrections[1])]),
                #[inline(always)]
                |mut sums, words| {
                    for at in words.start / 2..words.end / 2 {
                        sums = s.dot_pairs(sums, codes[at], &self.codes[at]);
                    }
                    sums
                },
            );
        }
    }

    #[inline(always)]
    fn by_row(s: Neon<I8MM>, [first, second]: Sums<Neon<I8MM>>) -> Sums<Neon<I8MM>> {
        let [first, second] = s.unzip([s.bits(first), s.bits(second)]);
        [s.with_bits(first), s.with_bits(second)]
    }
}
