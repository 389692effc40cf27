//! Attention over a cache in place, with sums in F32.
//!
//! For a few queries ggml sums values in F16, whose 11 bits stop a long sum from growing, and reads each key once for
//! every query head. So that kernel is replaced on every CPU.
//!
//! Both kernels here do the same arithmetic in the same order, so a query's result does not depend on the others. A score is
//! summed channel after channel, and a tile's values key after key. Key `k`'s weight goes to part `k % LANES` of the total.

mod single;
mod tiled;

use bytemuck::{Pod, Zeroable};

use super::math::tanh;
use super::simd::{Lanes, MAX_LANES, Portable};
use super::{Isa, Worker, with_simd};

/// Keys whose scores are normalised together.
const TILE: usize = 32;

/// From this many queries, they are computed side by side.
const TILED_QUERIES: usize = 32;

/// `[batch, heads, rows, size]`, with strides in elements.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'d, T> {
    pub(crate) data: &'d [T],
    pub(crate) strides: [usize; 3],
}

impl<'d, T> Strided<'d, T> {
    /// Everything from the start of one row.
    #[inline(always)]
    pub(super) fn from(self, batch: usize, head: usize, row: usize) -> &'d [T] {
        &self.data[batch * self.strides[0] + head * self.strides[1] + row * self.strides[2]..]
    }
}

/// The result is dense: `[batch, queries, heads, size]`.
pub(crate) struct Attention<'d, T> {
    pub(crate) q: Strided<'d, f32>,
    pub(crate) keys: Strided<'d, T>,
    pub(crate) values: Strided<'d, T>,
    /// A row of F16 bits for each query, with zero for each key that is visible. Its stride is zero along an axis that it lacks.
    pub(crate) mask: Option<Strided<'d, u16>>,
    /// One more score for each head, whose weight goes to no value.
    pub(crate) sinks: Option<&'d [f32]>,
    /// A rank for each of some equal blocks of keys, by which their tiles are taken.
    pub(crate) order: Option<&'d [f32]>,
    pub(crate) batch: usize,
    pub(crate) queries: usize,
    pub(crate) heads: usize,
    /// The query heads of each key head.
    pub(crate) sharing: usize,
    pub(crate) key_count: usize,
    /// One that passes [`takes_head_size`].
    pub(crate) size: usize,
    pub(crate) scale: f32,
    pub(crate) soft_cap: Option<f32>,
}

pub(crate) fn takes_head_size(size: usize) -> bool {
    size.is_multiple_of(16)
}

impl<T: Cached> Attention<'_, T> {
    /// Computes one thread's share, with portable code if there is no `isa`.
    pub(crate) fn run(&self, isa: Option<Isa>, worker: &mut Worker) {
        // Tiles keep a copy of some heads, which must stay small.
        let is_tiled = self.queries >= TILED_QUERIES && self.size <= 1024;
        let tiles = &self.tiles();
        match isa {
            Some(isa) if is_tiled => with_simd!(isa, |s| tiled::attend(s, self, tiles, worker)),
            Some(isa) => with_simd!(isa, |s| single::attend(s, self, tiles, worker)),
            None => single::attend(Portable, self, tiles, worker),
        }
    }

    /// The first key of each tile, in the order of their sum.
    fn tiles(&self) -> Vec<usize> {
        let mut tiles: Vec<_> = (0..self.key_count).step_by(TILE).collect();
        if let Some(ranks) = self.order {
            let block = self.key_count / ranks.len();
            tiles.sort_by(|a, b| ranks[a / block].total_cmp(&ranks[b / block]));
        }
        tiles
    }

    /// Applies the soft cap, if there is one, to whole vectors of scaled scores.
    #[inline(always)]
    fn cap<S: Lanes>(&self, s: S, scores: &mut [f32]) {
        if let Some(cap) = self.soft_cap {
            for scores in scores.chunks_exact_mut(S::LANES) {
                s.store(s.mul(tanh(s, s.mul(s.load(scores), s.splat(cap.recip()))), s.splat(cap)), scores);
            }
        }
    }

    /// The sum of a head's weights, which are relative to the score `top`, with that of its sink.
    #[inline(always)]
    fn total(&self, head: usize, top: f32, parts: impl Iterator<Item = f32>) -> f32 {
        parts.sum::<f32>() + self.sinks.map_or(0.0, |sinks| (sinks[head] - top).exp())
    }

    /// A bit for each key of the tile at `first` that a query sees.
    #[inline(always)]
    fn visible(&self, batch: usize, query: usize, first: usize) -> u32 {
        let count = TILE.min(self.key_count - first);
        let Some(mask) = self.mask else { return u32::MAX >> (TILE - count) };
        let mask = &mask.from(batch, 0, query)[first..][..count];
        // Most tiles are all of one kind, which is quick to see.
        if let Ok(whole) = <&[u16; TILE]>::try_from(mask) {
            let (mut any, mut all) = (0, u16::MAX);
            for bits in whole {
                (any, all) = (any | bits, all & bits);
            }
            if any == 0 || all != 0 {
                return if any == 0 { u32::MAX } else { 0 };
            }
        }
        let mut visible = 0;
        for (key, &bits) in mask.iter().enumerate() {
            visible |= u32::from(bits == 0) << key;
        }
        visible
    }
}

/// Fetches part of each of some rows, in the order of their addresses, while the rows before them are in use.
#[derive(Clone, Copy)]
struct Ahead {
    row: *const u8,
    rows: usize,
    /// In bytes, as are the others.
    offset: usize,
    width: usize,
    stride: usize,
}

impl Ahead {
    #[inline(always)]
    fn fetch<S: Lanes>(&mut self, s: S, bytes: usize) {
        for _ in 0..bytes.div_ceil(64) {
            if !S::PREFETCHES || self.rows == 0 {
                return;
            }
            s.prefetch(self.row.wrapping_add(self.offset));
            self.offset += 64;
            if self.offset >= self.width {
                (self.row, self.rows, self.offset) = (self.row.wrapping_add(self.stride), self.rows - 1, 0);
            }
        }
    }
}

/// What a cache holds: `f32`, the bits of an F16, or a block of Q8_0.
pub(crate) trait Cached: Copy {
    /// The values in one.
    const VALUES: usize = 1;

    /// The vector that starts at the value `at`, which is a multiple of the lanes.
    fn load<S: Lanes>(s: S, row: &[Self], at: usize) -> S::Floats;
}

impl Cached for u16 {
    #[inline(always)]
    fn load<S: Lanes>(s: S, row: &[Self], at: usize) -> S::Floats {
        s.load_f16(bytemuck::cast_slice(&row[at..at + S::LANES]))
    }
}

impl Cached for f32 {
    #[inline(always)]
    fn load<S: Lanes>(s: S, row: &[Self], at: usize) -> S::Floats {
        s.load(&row[at..at + S::LANES])
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Q8Block {
    /// The bits of an F16.
    scale: u16,
    codes: [u8; 32],
}

impl Cached for Q8Block {
    const VALUES: usize = 32;

    #[inline(always)]
    fn load<S: Lanes>(s: S, row: &[Self], at: usize) -> S::Floats {
        let block = &row[at / Self::VALUES];
        let scale = s.load_f16(bytemuck::cast_slice(&[block.scale; MAX_LANES]));
        s.mul(s.load_i8(&block.codes[at % Self::VALUES..]), scale)
    }
}
