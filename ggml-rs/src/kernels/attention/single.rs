//! One query at a time, reading each key that it sees once for all the heads that share it.

use std::ops::Range;

use super::{Ahead, Attention, Cached, TILE};
use crate::kernels::Worker;
use crate::kernels::math::exp;
use crate::kernels::simd::{Lanes, unrolled};

/// The most query heads that one pass serves: as many as leave their sums in registers.
const MAX_HEADS: usize = 4;

/// The most vectors of sums in one loop. Each takes two of NEON's registers.
const MAX_SUMS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 16 };

/// The most heads that go through the keys together.
const MAX_IN_SWEEP: usize = 32;

pub(super) fn attend<S: Lanes, T: Cached>(s: S, a: &Attention<T>, worker: &mut Worker) {
    let (heads, rows) = (a.heads, a.batch * a.queries * a.heads);
    let tasks = worker.threads * (a.batch * a.queries / worker.threads).clamp(1, 4);
    for task in worker.tasks(tasks) {
        let [mut row, end] = [task, task + 1].map(|task| rows * task / tasks);
        while row < end {
            let (head, count) = (row % heads, (heads - row % heads).min(end - row).min(MAX_IN_SWEEP));
            let sweep =
                Sweep { a, batch: row / heads / a.queries, query: row / heads % a.queries, heads: head..head + count };
            // SAFETY: the rows are this task's.
            let out = unsafe { worker.result(row * a.size..(row + count) * a.size) };
            s.enter(
                #[inline(always)]
                || sweep.run(s, out),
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

/// The highest score so far of one head, and the sum of its weights in parts.
type Softmax<S> = (f32, <S as Lanes>::Floats);

impl<T: Cached> Sweep<'_, T> {
    /// The first tile from the key `from` on that the query sees some of, and which keys.
    #[inline(always)]
    fn tile(&self, from: usize) -> Option<(usize, u32)> {
        for first in (from..self.a.key_count).step_by(TILE) {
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
    fn run<S: Lanes>(&self, s: S, out: &mut [f32]) {
        let (a, mut next) = (self.a, self.tile(0));
        let (mut softmaxes, mut ahead) = ([(f32::MIN, s.splat(0.0)); MAX_IN_SWEEP], self.ahead(next));
        out.fill(0.0);
        while let Some((first, mut visible)) = next {
            for mut ahead in ahead {
                ahead.fetch(s, usize::MAX);
            }
            next = self.tile(first + TILE);
            ahead = self.ahead(next);
            let (mut seen, mut count) = ([first + visible.trailing_zeros() as usize; TILE], 0);
            while visible != 0 {
                seen[count] = first + visible.trailing_zeros() as usize;
                (visible, count) = (visible & (visible - 1), count + 1);
            }
            let mut head = self.heads.start;
            while head < self.heads.end {
                let (at, heads) =
                    (head - self.heads.start, (a.sharing - head % a.sharing).min(self.heads.end - head).min(MAX_HEADS));
                let pass = Pass { sweep: self, head, seen: &seen, count };
                let (softmaxes, out) = (&mut softmaxes[at..], &mut out[at * a.size..][..heads * a.size]);
                match heads {
                    1 => pass.run::<S, 1>(s, &mut ahead, softmaxes, out),
                    2 => pass.run::<S, 2>(s, &mut ahead, softmaxes, out),
                    3 => pass.run::<S, 3>(s, &mut ahead, softmaxes, out),
                    _ => pass.run::<S, MAX_HEADS>(s, &mut ahead, softmaxes, out),
                }
                head += heads;
            }
        }
        for ((out, (top, total)), head) in out.chunks_exact_mut(a.size).zip(softmaxes).zip(self.heads.clone()) {
            let total = s.sum(total) + a.sink_weight(head, top);
            for value in out {
                *value /= total;
            }
        }
    }
}

/// One tile, for the heads from `head` on that share a key head.
struct Pass<'p, T> {
    sweep: &'p Sweep<'p, T>,
    head: usize,
    /// `count` keys, and then repeats of the first.
    seen: &'p [usize; TILE],
    count: usize,
}

/// One head's keys or values, and the distance between them.
type Cache<'d, T> = (&'d [T], usize);

impl<T: Cached> Pass<'_, T> {
    /// A function of its own for each `HEADS`, or an unoptimised build would need their stack frames all at once.
    fn run<S: Lanes, const HEADS: usize>(
        &self,
        s: S,
        ahead: &mut [Ahead; 2],
        softmaxes: &mut [Softmax<S>],
        out: &mut [f32],
    ) {
        s.enter(
            #[inline(always)]
            || {
                let mut local = *ahead;
                self.weigh_and_mix::<S, HEADS>(s, &mut local, softmaxes, out);
                *ahead = local;
            },
        );
    }

    /// A head's arithmetic is the same for any `HEADS`.
    #[inline(always)]
    fn weigh_and_mix<S: Lanes, const HEADS: usize>(
        &self,
        s: S,
        ahead: &mut [Ahead; 2],
        softmaxes: &mut [Softmax<S>],
        out: &mut [f32],
    ) {
        let (&Sweep { a, batch, query, .. }, size) = (self.sweep, self.sweep.a.size);
        let q: [_; HEADS] = std::array::from_fn(|head| &a.q.from(batch, self.head + head, query)[..size]);
        let [keys, values] = [a.keys, a.values].map(|x| (x.from(batch, self.head / a.sharing, 0), x.strides[2]));

        let mut weights = [[f32::NEG_INFINITY; TILE]; HEADS];
        for at in (0..self.count).step_by(4) {
            ahead[0].fetch(s, 4 * size / T::VALUES * size_of::<T>());
            let mut rows = [&keys.0[..size / T::VALUES]; 4];
            for (row, &key) in rows.iter_mut().zip(&self.seen[at..]) {
                *row = &keys.0[key * keys.1..][..size / T::VALUES];
            }
            for (weights, scores) in weights.iter_mut().zip(dots(s, q, rows)) {
                weights[at..at + 4].copy_from_slice(&scores);
            }
        }
        for ((weights, softmax), out) in weights.iter_mut().zip(softmaxes).zip(out.chunks_exact_mut(size)) {
            for weight in weights.iter_mut() {
                *weight *= a.scale;
            }
            a.cap(s, weights);
            soften(s, weights, self.count, softmax, out);
        }

        let (seen, mut at) = (&self.seen[..self.count], 0);
        while const { 4 * HEADS <= MAX_SUMS } && size - at >= 4 * S::LANES {
            mix::<S, T, HEADS, 4>(s, &weights, (values, &mut ahead[1]), seen, at, out);
            at += 4 * S::LANES;
        }
        while const { 4 * HEADS > MAX_SUMS } && size - at >= 2 * S::LANES {
            mix::<S, T, HEADS, 2>(s, &weights, (values, &mut ahead[1]), seen, at, out);
            at += 2 * S::LANES;
        }
        for at in (at..size).step_by(S::LANES) {
            mix::<S, T, HEADS, 1>(s, &weights, (values, &mut ahead[1]), seen, at, out);
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "it indexes the keys and each head's sums")]
fn dots<S: Lanes, T: Cached, const HEADS: usize>(s: S, q: [&[f32]; HEADS], keys: [&[T]; 4]) -> [[f32; 4]; HEADS] {
    let mut sums = [[s.splat(0.0); 4]; HEADS];
    let together = const { if 4 * HEADS <= MAX_SUMS { 4 } else { 2 } };
    unrolled!(first in [0 2] => if first.is_multiple_of(together) {
        // A block at a time, so that its scale is converted once.
        let step = const { if T::VALUES > S::LANES { T::VALUES } else { S::LANES } };
        for piece in 0..keys[0].len() * T::VALUES / step {
            for at in first..first + together {
                let row = &keys[at][piece * step / T::VALUES..(piece + 1) * step / T::VALUES];
                for vector in 0..step / S::LANES {
                    let key = T::load(s, row, vector * S::LANES);
                    for head in 0..HEADS {
                        let q = &q[head][piece * step..(piece + 1) * step];
                        sums[head][at] = s.mul_add(s.load(&q[vector * S::LANES..]), key, sums[head][at]);
                    }
                }
            }
        }
    });
    let mut dots = [[0.0; 4]; HEADS];
    for (dots, sums) in dots.iter_mut().zip(sums) {
        *dots = s.sum_each(sums);
    }
    dots
}

/// Turns `count` scores into weights, and rescales the earlier sums if one of them is the highest so far.
#[inline(always)]
fn soften<S: Lanes>(s: S, weights: &mut [f32; TILE], count: usize, (top, total): &mut Softmax<S>, out: &mut [f32]) {
    weights[count..].fill(f32::NEG_INFINITY);
    let mut highest = s.splat(*top);
    for scores in weights.chunks_exact(S::LANES) {
        highest = s.max(s.load(scores), highest);
    }
    let highest = s.largest(highest);
    if highest > *top {
        let earlier = exp(s, s.splat(*top - highest));
        for out in out.chunks_exact_mut(S::LANES) {
            s.store(s.mul(s.load(out), earlier), out);
        }
        (*top, *total) = (highest, s.mul(*total, earlier));
    }
    for weights in weights.chunks_exact_mut(S::LANES) {
        let softened = exp(s, s.sub(s.load(weights), s.splat(highest)));
        s.store(softened, weights);
        *total = s.add(*total, softened);
    }
}

/// `out += weights @ values`, for some vectors of each head from `start` on.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "it indexes the row and each head's sums")]
fn mix<S: Lanes, T: Cached, const HEADS: usize, const VECTORS: usize>(
    s: S,
    weights: &[[f32; TILE]; HEADS],
    ((values, stride), ahead): (Cache<T>, &mut Ahead),
    seen: &[usize],
    start: usize,
    out: &mut [f32],
) {
    let (size, mut sums) = (out.len() / HEADS, [[s.splat(0.0); VECTORS]; HEADS]);
    for (at, &key) in (0..TILE).zip(seen) {
        ahead.fetch(s, VECTORS * S::LANES * size_of::<T>() / T::VALUES);
        let row = &values[key * stride + start / T::VALUES..][..(VECTORS * S::LANES).div_ceil(T::VALUES)];
        let skipped = if (VECTORS * S::LANES).is_multiple_of(T::VALUES) { 0 } else { start % T::VALUES };
        for vector in 0..VECTORS {
            let value = T::load(s, row, skipped + vector * S::LANES);
            for head in 0..HEADS {
                sums[head][vector] = s.mul_add(s.splat(weights[head][at]), value, sums[head][vector]);
            }
        }
    }
    for (head, sums) in sums.into_iter().enumerate() {
        let out = &mut out[head * size + start..][..VECTORS * S::LANES];
        for (sum, out) in sums.into_iter().zip(out.chunks_exact_mut(S::LANES)) {
            s.store(s.add(s.load(out), sum), out);
        }
    }
}
