//! Many queries at a time. Each lane holds one head of one query, so the softmax needs no sum across lanes.

use std::ops::Range;

use super::{Ahead, Attention, Cached, Strided, TILE};
use crate::kernels::Worker;
use crate::kernels::float::aligned;
use crate::kernels::math::exp;
use crate::kernels::simd::{Lanes, MAX_LANES, unrolled};

/// A value for each lane of a block.
type Pair<S> = [<S as Lanes>::Floats; 2];

pub(super) fn attend<S: Lanes, T: Cached>(s: S, a: &Attention<T>, tiles: &[usize], worker: &mut Worker) {
    // Eight pairs of sums need 32 registers.
    if S::LANES == MAX_LANES {
        attend_in::<S, T, 8>(s, a, tiles, worker)
    } else {
        attend_in::<S, T, 4>(s, a, tiles, worker)
    }
}

fn attend_in<S: Lanes, T: Cached, const ROWS: usize>(s: S, a: &Attention<T>, tiles: &[usize], worker: &mut Worker) {
    let (lanes, key_heads) = (a.queries * a.sharing, a.heads / a.sharing);
    let blocks = lanes.div_ceil(2 * S::LANES);
    let mut scratch = Vec::new();
    let (q, rest) = aligned(&mut scratch, (4 * S::LANES + TILE) * a.size).split_at_mut(2 * S::LANES * a.size);
    let (out, widened) = rest.split_at_mut(2 * S::LANES * a.size);

    for task in worker.tasks(a.batch * key_heads * blocks) {
        // Later queries tend to see more, so they go first.
        let (first, key_head) = ((blocks - 1 - task % blocks) * 2 * S::LANES, task / blocks % key_heads);
        let block = Block {
            a,
            tiles,
            batch: task / blocks / key_heads,
            key_head,
            lanes: first..lanes.min(first + 2 * S::LANES),
        };
        let place = |lane: usize| (lane / a.sharing, key_head * a.sharing + lane % a.sharing);
        for (lane, (query, head)) in block.lanes.clone().map(place).enumerate() {
            let own = q[lane..].iter_mut().step_by(2 * S::LANES);
            own.zip(a.q.from(block.batch, head, query)).for_each(|(to, value)| *to = *value);
        }
        out.fill(0.0);
        s.enter(
            #[inline(always)]
            || block.run::<S, ROWS>(s, q, widened, out),
        );
        for (lane, (query, head)) in block.lanes.clone().map(place).enumerate() {
            let start = ((block.batch * a.queries + query) * a.heads + head) * a.size;
            // SAFETY: each lane of each task is a different row of the result.
            let row = unsafe { worker.result(start..start + a.size) };
            row.iter_mut().zip(out[lane..].iter().step_by(2 * S::LANES)).for_each(|(to, value)| *to = *value);
        }
    }
}

/// Two vectors' worth of the query heads that share a key head, query after query.
struct Block<'b, T> {
    a: &'b Attention<'b, T>,
    tiles: &'b [usize],
    batch: usize,
    key_head: usize,
    lanes: Range<usize>,
}

impl<T: Cached> Block<'_, T> {
    /// `q` and `out` are `[size, lanes]`, and `widened` has room for a tile of keys or values.
    #[inline(always)]
    fn run<S: Lanes, const ROWS: usize>(&self, s: S, q: &[f32], widened: &mut [f32], out: &mut [f32]) {
        let (a, width) = (self.a, 2 * S::LANES);
        let (mut tops, mut totals) = ([s.splat(f32::MIN); 2], [0.0; MAX_LANES * 2 * MAX_LANES]);
        let mut weights = [0.0; TILE * 2 * MAX_LANES];
        let weights = &mut weights[..TILE * width];
        for (index, &first) in self.tiles.iter().enumerate() {
            let (mut visible, mut any, mut all) = ([0; 2 * MAX_LANES], 0, u32::MAX);
            let (mut query, mut head) = (self.lanes.start / a.sharing, self.lanes.start % a.sharing);
            for lane in 0..self.lanes.len() {
                visible[lane] =
                    if lane == 0 || head == 0 { a.visible(self.batch, query, first) } else { visible[lane - 1] };
                (any, all) = (any | visible[lane], all & visible[lane]);
                (query, head) = if head + 1 == a.sharing { (query + 1, 0) } else { (query, head + 1) };
            }
            if any == 0 {
                continue;
            }

            let count = TILE - any.leading_zeros() as usize;
            self.widen_tile::<S, ROWS>(s, a.keys, first, any, widened);
            let mut ahead = self.ahead(a.values, first);
            for (keys, weights) in widened
                .chunks_exact(ROWS * a.size)
                .zip(weights.chunks_exact_mut(ROWS * width))
                .take(count.div_ceil(ROWS))
            {
                let mut sums = [[s.splat(0.0); 2]; ROWS];
                for (keys, q) in keys.chunks_exact(ROWS * 16).zip(q.chunks_exact(16 * width)) {
                    ahead.fetch(s, ROWS * 16 * size_of::<T>() / T::VALUES);
                    if const { S::MULTIPLIES_BY_LANE } {
                        add_scores_by_lanes(s, &mut sums, keys, q);
                        continue;
                    }
                    for at in 0..16 {
                        let q = load_pair(s, &q[at * width..]);
                        for (row, sums) in sums.iter_mut().enumerate() {
                            *sums = add_scaled(s, *sums, q, s.splat(keys[row * 16 + at]));
                        }
                    }
                }
                for (sums, weights) in sums.into_iter().zip(weights.chunks_exact_mut(width)) {
                    store_pair(s, [s.mul(sums[0], s.splat(a.scale)), s.mul(sums[1], s.splat(a.scale))], weights);
                }
            }
            let weights = &mut weights[..count * width];
            a.cap(s, weights);
            for (key, weights) in weights.chunks_exact_mut(width).enumerate() {
                if all >> key & 1 == 0 {
                    for (weight, visible) in weights.iter_mut().zip(&visible) {
                        *weight = if visible >> key & 1 == 0 { f32::NEG_INFINITY } else { *weight };
                    }
                }
            }
            let earlier = soften(s, weights, &mut tops, &mut totals[..S::LANES * width]);

            self.widen_tile::<S, ROWS>(s, a.values, first, any, widened);
            let mut ahead = self.ahead(a.keys, self.tiles.get(index + 1).map_or(a.key_count, |&next| next));
            for (part, out) in out.chunks_exact_mut(ROWS * width).enumerate() {
                ahead.fetch(s, ROWS * TILE * size_of::<T>() / T::VALUES);
                let (start, mut sums) = (part * ROWS, [[s.splat(0.0); 2]; ROWS]);
                for (values, weights) in widened.chunks_exact(ROWS * a.size).zip(weights.chunks(ROWS * width)) {
                    let values = &values[start / 16 * ROWS * 16..][..ROWS * 16];
                    for (key, weights) in (0..ROWS).zip(weights.chunks_exact(width)) {
                        let (values, weights) = (&values[key * 16 + start % 16..][..ROWS], load_pair(s, weights));
                        if const { S::MULTIPLIES_BY_LANE } {
                            for (sums, values) in sums.as_chunks_mut::<4>().0.iter_mut().zip(values.as_chunks().0) {
                                let values = s.splat_each(values);
                                *sums = unrolled!(at in [0 1 2 3] => add_scaled(s, sums[at], weights, values[at]));
                            }
                            continue;
                        }
                        for (sums, &value) in sums.iter_mut().zip(values) {
                            *sums = add_scaled(s, *sums, weights, s.splat(value));
                        }
                    }
                }
                for (sums, out) in sums.into_iter().zip(out.chunks_exact_mut(width)) {
                    let old = load_pair(s, out);
                    store_pair(
                        s,
                        [s.mul_add(old[0], earlier[0], sums[0]), s.mul_add(old[1], earlier[1], sums[1])],
                        out,
                    );
                }
            }
        }
        let mut lanes = [0.0; 2 * MAX_LANES];
        store_pair(s, tops, &mut lanes);
        for (at, lane) in self.lanes.clone().enumerate() {
            let parts = (0..S::LANES).map(|part| totals[part * width + at]);
            lanes[at] = a.total(self.key_head * a.sharing + lane % a.sharing, lanes[at], parts);
        }
        let totals = load_pair(s, &lanes);
        for out in out.chunks_exact_mut(width) {
            let sums = load_pair(s, out);
            store_pair(s, [s.div(sums[0], totals[0]), s.div(sums[1], totals[1])], out);
        }
    }

    /// What to fetch of the tile at `first`, if there is one.
    #[inline(always)]
    fn ahead(&self, cache: Strided<T>, first: usize) -> Ahead {
        let (start, stride) = (cache.from(self.batch, self.key_head, 0).as_ptr(), cache.strides[2]);
        Ahead {
            row: start.wrapping_add(first * stride).cast(),
            rows: self.a.key_count.saturating_sub(first).min(TILE),
            offset: 0,
            width: self.a.size / T::VALUES * size_of::<T>(),
            stride: stride * size_of::<T>(),
        }
    }

    /// Copies a tile to F32, as `[groups, size / 16, rows of a group, 16]` so that the loops above have fixed strides.
    /// Rows that nobody sees become zeros, as they may hold anything.
    #[inline(always)]
    fn widen_tile<S: Lanes, const ROWS: usize>(
        &self,
        s: S,
        cache: Strided<T>,
        first: usize,
        seen: u32,
        out: &mut [f32],
    ) {
        let size = self.a.size;
        let cached = cache.from(self.batch, self.key_head, first);
        for key in 0..TILE - seen.leading_zeros() as usize {
            let (row, out) = (
                &cached[key * cache.strides[2]..][..size / T::VALUES],
                &mut out[key / ROWS * ROWS * size + key % ROWS * 16..],
            );
            if const { T::VALUES > 1 } {
                for (block, out) in row.chunks_exact(1).zip(out.chunks_mut(ROWS * T::VALUES)) {
                    for at in (0..T::VALUES / S::LANES).map(|vector| vector * S::LANES) {
                        let values = if seen >> key & 1 == 0 { s.splat(0.0) } else { T::load(s, block, at) };
                        s.store(values, &mut out[at / 16 * ROWS * 16 + at % 16..]);
                    }
                }
                continue;
            }
            // NEON gains by checking bounds once for 16 values. x86 then loses the unrolling of the loops above.
            if cfg!(target_arch = "aarch64") {
                for (piece, stored) in row.as_chunks::<16>().0.iter().enumerate() {
                    let out = &mut out[piece * ROWS * 16..][..16];
                    for (stored, out) in stored.chunks_exact(S::LANES).zip(out.chunks_exact_mut(S::LANES)) {
                        s.store(if seen >> key & 1 == 0 { s.splat(0.0) } else { T::load(s, stored, 0) }, out);
                    }
                }
                continue;
            }
            for (vector, stored) in row.chunks_exact(S::LANES).enumerate() {
                let (at, values) =
                    (vector * S::LANES, if seen >> key & 1 == 0 { s.splat(0.0) } else { T::load(s, stored, 0) });
                s.store(values, &mut out[at / 16 * ROWS * 16 + at % 16..]);
            }
        }
    }
}

/// Adds the products of 16 channels: `keys` is `[ROWS, 16]`, and `q` is `[16, lanes]`.
#[inline(always)]
fn add_scores_by_lanes<S: Lanes, const ROWS: usize>(s: S, sums: &mut [Pair<S>; ROWS], keys: &[f32], q: &[f32]) {
    for four in 0..4 {
        unrolled!(at in [0 1 2 3] => {
            let q = load_pair(s, &q[(4 * four + at) * 2 * S::LANES..]);
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = add_scaled(s, *sums, q, s.splat_each(&keys.as_chunks().0[row * 4 + four])[at]);
            }
        });
    }
}

/// Turns scores into weights, and gives the factor that brings the earlier sums to the same scale. `totals` is `[parts, lanes]`.
#[inline(always)]
fn soften<S: Lanes>(s: S, weights: &mut [f32], tops: &mut Pair<S>, totals: &mut [f32]) -> Pair<S> {
    let mut earlier = *tops;
    for scores in weights.chunks_exact(2 * S::LANES) {
        let scores = load_pair(s, scores);
        *tops = [s.max(scores[0], tops[0]), s.max(scores[1], tops[1])];
    }
    earlier = unrolled!(half in [0 1] => exp(s, s.sub(earlier[half], tops[half])));
    for part in totals.chunks_exact_mut(2 * S::LANES) {
        let sums = load_pair(s, part);
        store_pair(s, unrolled!(half in [0 1] => s.mul(sums[half], earlier[half])), part);
    }
    for weights in weights.chunks_mut(totals.len()) {
        for (weights, part) in weights.chunks_exact_mut(2 * S::LANES).zip(totals.chunks_exact_mut(2 * S::LANES)) {
            let (scores, sums) = (load_pair(s, weights), load_pair(s, part));
            let softened = unrolled!(half in [0 1] => exp(s, s.sub(scores[half], tops[half])));
            store_pair(s, softened, weights);
            store_pair(s, unrolled!(half in [0 1] => s.add(sums[half], softened[half])), part);
        }
    }
    earlier
}

#[inline(always)]
fn add_scaled<S: Lanes>(s: S, sums: Pair<S>, x: Pair<S>, factor: S::Floats) -> Pair<S> {
    [s.mul_add(x[0], factor, sums[0]), s.mul_add(x[1], factor, sums[1])]
}

#[inline(always)]
fn load_pair<S: Lanes>(s: S, values: &[f32]) -> Pair<S> {
    [s.load(values), s.load(&values[S::LANES..])]
}

#[inline(always)]
fn store_pair<S: Lanes>(s: S, pair: Pair<S>, values: &mut [f32]) {
    s.store(pair[0], values);
    s.store(pair[1], &mut values[S::LANES..]);
}
