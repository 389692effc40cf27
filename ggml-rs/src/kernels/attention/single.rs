//! One query at a time, reading each key that it sees once for all the heads that share it.

use std::ops::Range;
use std::slice::Iter;

use super::{Ahead, Attention, Cached, TILE};
use crate::kernels::Worker;
use crate::kernels::math::exp;
use crate::kernels::simd::{Lanes, MAX_LANES, unrolled};

/// The most query heads that one pass over values serves: as many as leave their sums in registers.
const MAX_HEADS: usize = 4;

/// The most vectors of sums in one loop. Each takes two of NEON's registers.
const MAX_SUMS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 16 };

/// The most heads that go through the keys together.
const MAX_IN_SWEEP: usize = 32;

/// The vectors of each key that are transposed at a time.
const STRIP: usize = 8;

/// Those of a tile, transposed in fours. Reading more keys side by side would thrash the cache, as they often lie 4 kB apart.
type Strip<S> = [[[<S as Lanes>::Floats; 4]; TILE / 4]; STRIP];

pub(super) fn attend<S: Lanes, T: Cached>(s: S, a: &Attention<T>, tiles: &[usize], worker: &mut Worker) {
    let (heads, rows) = (a.heads, a.batch * a.queries * a.heads);
    let tasks = worker.threads * (a.batch * a.queries / worker.threads).clamp(1, 4);
    let mut strip = [[[s.splat(0.0); 4]; TILE / 4]; STRIP];
    for task in worker.tasks(tasks) {
        let [mut row, end] = [task, task + 1].map(|task| rows * task / tasks);
        while row < end {
            let (head, count) = (row % heads, (heads - row % heads).min(end - row).min(MAX_IN_SWEEP));
            let (batch, query) = (row / heads / a.queries, row / heads % a.queries);
            let sweep = Sweep { a, batch, query, heads: head..head + count };
            // SAFETY: the rows are this task's.
            let out = unsafe { worker.result(row * a.size..(row + count) * a.size) };
            s.enter(
                #[inline(always)]
                || sweep.run(s, tiles, &mut strip, out),
            );
            row += count;
        }
    }
}

/// Some heads of one query. They take each tile of keys in turn, because their keys lie side by side.
struct Sweep<'s, T> {
    a: &'s Attention<'s, T>,
    batch: usize,
    query: usize,
    heads: Range<usize>,
}

/// One head's softmax so far.
#[derive(Clone, Copy)]
struct Softmax<S: Lanes> {
    /// The latest tile's scores, and then its weights.
    weights: [f32; TILE],
    /// What brings the earlier sums to the scale of those weights.
    earlier: S::Floats,
    /// The sum of all weights, in parts.
    total: S::Floats,
    top: f32,
}

impl<T: Cached> Sweep<'_, T> {
    /// The next tile that the query sees some of, and which keys.
    #[inline(always)]
    fn tile(&self, tiles: &mut Iter<usize>) -> Option<(usize, u32)> {
        for &first in tiles {
            match self.a.visible(self.batch, self.query, first) {
                0 => {}
                visible => return Some((first, visible)),
            }
        }
        None
    }

    /// What to fetch of a tile's keys, and of its values.
    #[inline(always)]
    fn ahead(&self, tile: Option<(usize, u32)>) -> [Ahead; 2] {
        let (a, (first, visible)) = (self.a, tile.unwrap_or_default());
        let (head, last) = (self.heads.start / a.sharing, (self.heads.end - 1) / a.sharing);
        [a.keys, a.values].map(|cache| Ahead {
            row: cache.from(self.batch, head, first).as_ptr().cast(),
            rows: TILE - visible.leading_zeros() as usize,
            offset: 0,
            width: (last + 1 - head) * a.size / T::VALUES * size_of::<T>(),
            stride: cache.strides[2] * size_of::<T>(),
        })
    }

    #[inline(always)]
    fn run<S: Lanes>(&self, s: S, tiles: &[usize], strip: &mut Strip<S>, out: &mut [f32]) {
        let (a, mut tiles) = (self.a, tiles.iter());
        let start = Softmax { weights: [0.0; TILE], earlier: s.splat(0.0), total: s.splat(0.0), top: f32::MIN };
        let (mut softmaxes, mut next) = (vec![start; self.heads.len()], self.tile(&mut tiles));
        let mut ahead = self.ahead(next);
        out.fill(0.0);
        while let Some((first, visible)) = next {
            for mut ahead in ahead {
                ahead.fetch(s, usize::MAX);
            }
            next = self.tile(&mut tiles);
            ahead = self.ahead(next);
            let mut head = self.heads.start;
            while head < self.heads.end {
                let (at, count) = (head - self.heads.start, (a.sharing - head % a.sharing).min(self.heads.end - head));
                let [keys, values] = [a.keys, a.values].map(|x| Tile {
                    rows: x.from(self.batch, head / a.sharing, first),
                    stride: x.strides[2],
                    visible,
                });
                let (softmaxes, out) = (&mut softmaxes[at..at + count], &mut out[at * a.size..][..count * a.size]);
                s.enter(
                    #[inline(always)]
                    || {
                        self.score(s, head, keys, &mut ahead[0], strip, softmaxes);
                        for softmax in &mut *softmaxes {
                            softmax.soften(s, a, visible);
                        }
                    },
                );
                for (softmaxes, out) in softmaxes.chunks(MAX_HEADS).zip(out.chunks_mut(MAX_HEADS * a.size)) {
                    match softmaxes.len() {
                        1 => values.mix::<S, 1>(s, softmaxes, &mut ahead[1], out),
                        2 => values.mix::<S, 2>(s, softmaxes, &mut ahead[1], out),
                        3 => values.mix::<S, 3>(s, softmaxes, &mut ahead[1], out),
                        _ => values.mix::<S, MAX_HEADS>(s, softmaxes, &mut ahead[1], out),
                    }
                }
                head += count;
            }
        }
        for ((out, softmax), head) in out.chunks_exact_mut(a.size).zip(softmaxes).zip(self.heads.clone()) {
            let mut parts = [0.0; MAX_LANES];
            s.store(softmax.total, &mut parts);
            let total = a.total(head, softmax.top, parts.into_iter().take(S::LANES));
            for value in out {
                *value /= total;
            }
        }
    }

    /// The products of `keys` with the heads from `head` on. The tile is transposed, so that each lane sums for one key.
    #[inline(always)]
    fn score<S: Lanes>(
        &self,
        s: S,
        head: usize,
        keys: Tile<T>,
        ahead: &mut Ahead,
        strip: &mut Strip<S>,
        softmaxes: &mut [Softmax<S>],
    ) {
        let (a, last, mut local) = (self.a, TILE - 1 - keys.visible.leading_zeros() as usize, *ahead);
        let (q, groups) = (a.q.from(self.batch, head, self.query), last / S::LANES + 1);
        for softmax in &mut *softmaxes {
            softmax.weights = [0.0; TILE];
        }
        for start in (0..a.size).step_by(STRIP * S::LANES) {
            let width = (a.size - start).min(STRIP * S::LANES);
            for four in 0..groups * S::LANES / 4 {
                let rows = unrolled!(at in [0 1 2 3] => {
                    &keys.rows[last.min(4 * four + at) * keys.stride + start / T::VALUES..][..width / T::VALUES]
                });
                for (vector, fours) in strip.iter_mut().enumerate().take(width / S::LANES) {
                    fours[four] =
                        s.transpose_fours(unrolled!(at in [0 1 2 3] => T::load(s, rows[at], vector * S::LANES)));
                }
            }
            for (channel, fours) in (start..start + width).step_by(S::LANES).zip(&*strip) {
                for (group, fours) in fours.chunks_exact(S::LANES / 4).enumerate().take(groups) {
                    local.fetch(s, S::LANES * S::LANES * size_of::<T>() / T::VALUES);
                    let columns = unrolled!(at in [0 1 2 3] => {
                        s.transpose_groups(unrolled!(four in [0 1 2 3] => fours[four % (S::LANES / 4)][at]))
                    });
                    for (head, softmax) in softmaxes.iter_mut().enumerate() {
                        let q = q[head * a.q.strides[1] + channel..][..S::LANES].as_chunks().0;
                        let scores = &mut softmax.weights[group * S::LANES..];
                        let mut sums = s.load(scores);
                        unrolled!(four in [0 1 2 3] => if let Some(q) = q.get(four) {
                            let q = s.splat_each(q);
                            unrolled!(at in [0 1 2 3] => sums = s.mul_add(columns[at][four], q[at], sums));
                        });
                        s.store(sums, scores);
                    }
                }
            }
        }
        *ahead = local;
    }
}

impl<S: Lanes> Softmax<S> {
    /// Turns a tile's products into weights.
    #[inline(always)]
    fn soften<T: Cached>(&mut self, s: S, a: &Attention<T>, visible: u32) {
        for product in &mut self.weights {
            *product *= a.scale;
        }
        a.cap(s, &mut self.weights);
        if visible != u32::MAX {
            for (key, score) in self.weights.iter_mut().enumerate() {
                *score = if visible >> key & 1 == 0 { f32::NEG_INFINITY } else { *score };
            }
        }
        let mut highest = s.splat(self.top);
        for scores in self.weights.chunks_exact(S::LANES) {
            highest = s.max(s.load(scores), highest);
        }
        let highest = s.largest(highest);
        self.earlier = s.splat(1.0);
        if highest > self.top {
            self.earlier = exp(s, s.splat(self.top - highest));
            (self.top, self.total) = (highest, s.mul(self.total, self.earlier));
        }
        for weights in self.weights.chunks_exact_mut(S::LANES) {
            let softened = exp(s, s.sub(s.load(weights), s.splat(highest)));
            s.store(softened, weights);
            self.total = s.add(self.total, softened);
        }
    }
}

/// One head's keys or values from a tile's first on.
#[derive(Clone, Copy)]
struct Tile<'d, T> {
    rows: &'d [T],
    stride: usize,
    /// A bit for each row. One at least is set.
    visible: u32,
}

impl<T: Cached> Tile<'_, T> {
    /// `out = earlier * out + weights @ values` for each head. This is a function of its own for each `HEADS`, or an
    /// unoptimised build would need their stack frames all at once.
    fn mix<S: Lanes, const HEADS: usize>(self, s: S, softmaxes: &[Softmax<S>], ahead: &mut Ahead, out: &mut [f32]) {
        s.enter(
            #[inline(always)]
            || {
                let (size, mut at, mut local) = (out.len() / HEADS, 0, *ahead);
                while const { 4 * HEADS <= MAX_SUMS } && size - at >= 4 * S::LANES {
                    self.mix_vectors::<S, HEADS, 4>(s, softmaxes, &mut local, at, out);
                    at += 4 * S::LANES;
                }
                while const { 4 * HEADS > MAX_SUMS } && size - at >= 2 * S::LANES {
                    self.mix_vectors::<S, HEADS, 2>(s, softmaxes, &mut local, at, out);
                    at += 2 * S::LANES;
                }
                for at in (at..size).step_by(S::LANES) {
                    self.mix_vectors::<S, HEADS, 1>(s, softmaxes, &mut local, at, out);
                }
                *ahead = local;
            },
        );
    }

    /// The same for some vectors of each head, from `start` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "it indexes the row and each head's sums")]
    fn mix_vectors<S: Lanes, const HEADS: usize, const VECTORS: usize>(
        self,
        s: S,
        softmaxes: &[Softmax<S>],
        ahead: &mut Ahead,
        start: usize,
        out: &mut [f32],
    ) {
        let (size, softmaxes, mut visible) = (out.len() / HEADS, &softmaxes[..HEADS], self.visible);
        let mut sums = [[s.splat(0.0); VECTORS]; HEADS];
        while visible != 0 {
            let key = visible.trailing_zeros() as usize;
            visible &= visible - 1;
            ahead.fetch(s, VECTORS * S::LANES * size_of::<T>() / T::VALUES);
            let row = &self.rows[key * self.stride + start / T::VALUES..][..(VECTORS * S::LANES).div_ceil(T::VALUES)];
            let skipped = if (VECTORS * S::LANES).is_multiple_of(T::VALUES) { 0 } else { start % T::VALUES };
            for vector in 0..VECTORS {
                let value = T::load(s, row, skipped + vector * S::LANES);
                for head in 0..HEADS {
                    sums[head][vector] = s.mul_add(s.splat(softmaxes[head].weights[key]), value, sums[head][vector]);
                }
            }
        }
        for (head, sums) in sums.into_iter().enumerate() {
            let out = &mut out[head * size + start..][..VECTORS * S::LANES];
            for (sum, out) in sums.into_iter().zip(out.chunks_exact_mut(S::LANES)) {
                s.store(s.mul_add(s.load(out), softmaxes[head].earlier, sum), out);
            }
        }
    }
}
