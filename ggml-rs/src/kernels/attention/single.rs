//! One query at a time, reading each key that it sees once for all the heads that share it.

use super::{Attention, TILE, widen};
use crate::kernels::Worker;
use crate::kernels::math::exp;
use crate::kernels::simd::Lanes;

/// The most query heads that one pass serves: as many as leave their sums in registers.
const MOST_HEADS: usize = 4;

pub(super) fn attend<S: Lanes>(s: S, attention: &Attention, worker: &mut Worker) {
    let &Attention { heads, queries, sharing, size, .. } = attention;
    let rows = attention.batch * queries * heads;
    let tasks = worker.threads * (rows / sharing / worker.threads).clamp(1, 4);
    for task in worker.tasks(tasks) {
        let [mut row, end] = [task, task + 1].map(|task| rows * task / tasks);
        while row < end {
            let pass =
                Pass { attention, batch: row / heads / queries, query: row / heads % queries, head: row % heads };
            let count = (sharing - pass.head % sharing).min(end - row).min(MOST_HEADS);
            // SAFETY: the rows are this task's.
            let out = unsafe { worker.result(row * size..(row + count) * size) };
            match count {
                1 => pass.run::<S, 1>(s, out),
                2 => pass.run::<S, 2>(s, out),
                3 => pass.run::<S, 3>(s, out),
                _ => pass.run::<S, MOST_HEADS>(s, out),
            }
            row += count;
        }
    }
}

/// Some heads of one query, from `head` on, that share a key head.
struct Pass<'p> {
    attention: &'p Attention<'p>,
    batch: usize,
    query: usize,
    head: usize,
}

impl Pass<'_> {
    /// A running softmax over tiles of keys. A head's arithmetic is the same for any `HEADS`.
    fn run<S: Lanes, const HEADS: usize>(&self, s: S, out: &mut [f32]) {
        let (a, size) = (self.attention, self.attention.size);
        let q: [_; HEADS] = std::array::from_fn(|head| &a.q.from(self.batch, self.head + head, self.query)[..size]);
        let [keys, values] = [a.keys, a.values].map(|x| (x.from(self.batch, self.head / a.sharing, 0), x.strides[2]));
        out.fill(0.0);
        s.enter(
            #[inline(always)]
            || {
                let (mut tops, mut totals) = ([f32::MIN; HEADS], [s.splat(0.0); HEADS]);
                for first in (0..a.key_count).step_by(TILE) {
                    let (mut visible, mut count) = (a.visible(self.batch, self.query, first), 0);
                    if visible == 0 {
                        continue;
                    }
                    let mut seen = [first + visible.trailing_zeros() as usize; TILE];
                    while visible != 0 {
                        seen[count] = first + visible.trailing_zeros() as usize;
                        (visible, count) = (visible & (visible - 1), count + 1);
                    }

                    let mut weights = [[f32::NEG_INFINITY; TILE]; HEADS];
                    for at in (0..count).step_by(4) {
                        let mut rows = [&keys.0[..size]; 4];
                        for (row, &key) in rows.iter_mut().zip(&seen[at..]) {
                            *row = &keys.0[key * keys.1..][..size];
                            fetch(s, keys, key + TILE, size);
                        }
                        for (weights, scores) in weights.iter_mut().zip(dots(s, q, rows)) {
                            weights[at..at + 4].copy_from_slice(&scores);
                        }
                    }
                    for (head, out) in out.chunks_exact_mut(size).enumerate() {
                        soften(s, &mut weights[head], count, a.scale, (&mut tops[head], &mut totals[head]), out);
                    }

                    let mut at = 0;
                    while size - at >= 4 * S::LANES {
                        mix::<S, HEADS, 4>(s, &weights, values, &seen[..count], at, out);
                        at += 4 * S::LANES;
                    }
                    for at in (at..size).step_by(S::LANES) {
                        mix::<S, HEADS, 1>(s, &weights, values, &seen[..count], at, out);
                    }
                }
                for (out, total) in out.chunks_exact_mut(size).zip(totals) {
                    let total = s.sum(total);
                    for value in out {
                        *value /= total;
                    }
                }
            },
        );
    }
}

/// One head's keys or values, and the distance between them.
type Cache<'d> = (&'d [u16], usize);

/// Rows lie too far apart for the processor to foresee them.
#[inline(always)]
fn fetch<S: Lanes>(s: S, (data, stride): Cache, row: usize, values: usize) {
    for line in 0..values.div_ceil(32) {
        s.prefetch(data.as_ptr().wrapping_add(row * stride + 32 * line).cast());
    }
}

#[inline(always)]
fn dots<S: Lanes, const HEADS: usize>(s: S, q: [&[f32]; HEADS], keys: [&[u16]; 4]) -> [[f32; 4]; HEADS] {
    let mut sums = [[s.splat(0.0); 4]; HEADS];
    for vector in 0..keys[0].len() / S::LANES {
        let span = vector * S::LANES..(vector + 1) * S::LANES;
        for (at, key) in keys.iter().enumerate() {
            let key = widen(s, &key[span.clone()]);
            for head in 0..HEADS {
                sums[head][at] = s.mul_add(s.load(&q[head][span.clone()]), key, sums[head][at]);
            }
        }
    }
    let mut dots = [[0.0; 4]; HEADS];
    for (dots, sums) in dots.iter_mut().zip(sums) {
        *dots = s.sum_each(sums);
    }
    dots
}

/// Turns `count` dot products into weights, and rescales the earlier sums if one of them is the highest so far.
#[inline(always)]
fn soften<S: Lanes>(
    s: S,
    weights: &mut [f32; TILE],
    count: usize,
    scale: f32,
    (top, total): (&mut f32, &mut S::Floats),
    out: &mut [f32],
) {
    for weight in weights.iter_mut() {
        *weight *= scale;
    }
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
fn mix<S: Lanes, const HEADS: usize, const VECTORS: usize>(
    s: S,
    weights: &[[f32; TILE]; HEADS],
    (values, stride): Cache,
    seen: &[usize],
    start: usize,
    out: &mut [f32],
) {
    let (size, mut sums) = (out.len() / HEADS, [[s.splat(0.0); VECTORS]; HEADS]);
    for (at, &key) in (0..TILE).zip(seen) {
        fetch(s, (&values[start..], stride), key + TILE, VECTORS * S::LANES);
        let row = &values[key * stride + start..][..VECTORS * S::LANES];
        for vector in 0..VECTORS {
            let value = widen(s, &row[vector * S::LANES..]);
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
