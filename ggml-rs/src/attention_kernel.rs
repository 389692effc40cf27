//! Attention for a few queries over an F16 cache, on the CPU.
//!
//! ggml's kernel for this case sums values in F16, whose 11 bits stop a long sum from growing, and reads each key once
//! for every query head. This one sums in F32, and reads each key once for all the heads that share it.

/// The query heads that one pass serves: as many as leave their sums in registers.
pub(crate) const MOST_HEADS: usize = 4;

/// Keys whose scores are normalised together.
const TILE: usize = 32;

/// Loops take two vectors at a time.
pub(crate) fn takes_head_size(size: usize) -> bool {
    size.is_multiple_of(16)
}

/// Eight-lane arithmetic, in some instruction set.
pub(crate) trait Vectors: Copy {
    /// From F16 bits.
    fn widen(self, bits: &[u16; 8]) -> [f32; 8];
    /// `a * b + c`.
    fn mul_add(self, a: [f32; 8], b: [f32; 8], c: [f32; 8]) -> [f32; 8];
    /// The sum of all sixteen.
    fn sum(self, a: [f32; 8], b: [f32; 8]) -> f32;
}

/// One head's keys or values, as F16 bits.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'d> {
    pub(crate) data: &'d [u16],
    pub(crate) stride: usize,
}

/// The query heads of one token that share a key head.
pub(crate) struct Group<'d> {
    /// One to [`MOST_HEADS`], of a size that passes [`takes_head_size`].
    pub(crate) queries: &'d [&'d [f32]],
    pub(crate) keys: Rows<'d>,
    pub(crate) values: Rows<'d>,
    pub(crate) key_count: usize,
    /// Zero for each key that is visible.
    pub(crate) mask: Option<&'d [u16]>,
    pub(crate) scale: f32,
}

/// Writes each head's result to `out` in turn. Always inlined, so that it is compiled for the caller's instruction set.
#[inline(always)]
pub(crate) fn attend(simd: impl Vectors, group: &Group, out: &mut [f32]) {
    match group.queries.len() {
        1 => attend_heads::<1>(simd, group, out),
        2 => attend_heads::<2>(simd, group, out),
        3 => attend_heads::<3>(simd, group, out),
        _ => attend_heads::<MOST_HEADS>(simd, group, out),
    }
}

/// A running softmax over tiles of the visible keys.
#[inline(always)]
fn attend_heads<const HEADS: usize>(simd: impl Vectors, group: &Group, out: &mut [f32]) {
    let size = out.len() / HEADS;
    let queries: [_; HEADS] = std::array::from_fn(|head| pairs(&group.queries[head][..size]));
    let mut visible = (0..group.key_count).filter(|&key| group.mask.is_none_or(|mask| mask[key] == 0)).peekable();
    let (mut tops, mut totals) = ([f32::MIN; HEADS], [0.0f32; HEADS]);
    out.fill(0.0);

    while visible.peek().is_some() {
        let (mut weights, mut values, mut count) = ([[f32::NEG_INFINITY; TILE]; HEADS], [&[][..]; TILE], 0);
        for (at, key) in (0..TILE).zip(visible.by_ref()) {
            let row = |rows: Rows<'_>| key * rows.stride..key * rows.stride + size;
            let scores = dots(simd, queries, pairs(&group.keys.data[row(group.keys)]));
            for head in 0..HEADS {
                weights[head][at] = group.scale * scores[head];
            }
            (values[at], count) = (pairs(&group.values.data[row(group.values)]), at + 1);
        }
        for (head, out) in out.chunks_exact_mut(size).enumerate() {
            let top = weights[head].iter().fold(tops[head], |top, &score| if score > top { score } else { top });
            if top > tops[head] {
                let earlier = exp_of_negative(tops[head] - top);
                out.iter_mut().for_each(|value| *value *= earlier);
                (tops[head], totals[head]) = (top, totals[head] * earlier);
            }
            for weight in &mut weights[head] {
                *weight = exp_of_negative(*weight - top);
            }
            for &[a, b] in pairs(&weights[head]) {
                totals[head] += simd.sum(a, b);
            }
        }
        mix(simd, out.as_chunks_mut().0.as_chunks_mut().0, &weights, &values[..count]);
    }
    for (out, total) in out.chunks_exact_mut(size).zip(totals) {
        out.iter_mut().for_each(|value| *value /= total);
    }
}

/// Two vectors.
type Pair<T> = [[T; 8]; 2];

#[inline(always)]
fn pairs<T>(values: &[T]) -> &[Pair<T>] {
    values.as_chunks().0.as_chunks().0
}

#[inline(always)]
fn dots<const HEADS: usize>(simd: impl Vectors, queries: [&[Pair<f32>]; HEADS], key: &[Pair<u16>]) -> [f32; HEADS] {
    let mut sums = [[[0.0; 8]; 2]; HEADS];
    for (part, key) in key.iter().enumerate() {
        for half in 0..2 {
            let key = simd.widen(&key[half]);
            for head in 0..HEADS {
                sums[head][half] = simd.mul_add(queries[head][part][half], key, sums[head][half]);
            }
        }
    }
    let mut dots = [0.0; HEADS];
    for (dot, [a, b]) in dots.iter_mut().zip(sums) {
        *dot = simd.sum(a, b);
    }
    dots
}

/// `out += weights @ rows`.
#[inline(always)]
fn mix<const HEADS: usize>(
    simd: impl Vectors,
    out: &mut [Pair<f32>],
    weights: &[[f32; TILE]; HEADS],
    rows: &[&[Pair<u16>]],
) {
    let parts = out.len() / HEADS;
    for part in 0..parts {
        let mut sums: [_; HEADS] = std::array::from_fn(|head| out[head * parts + part]);
        for (at, row) in (0..TILE).zip(rows) {
            for (half, bits) in row[part].iter().enumerate() {
                let values = simd.widen(bits);
                for head in 0..HEADS {
                    sums[head][half] = simd.mul_add([weights[head][at]; 8], values, sums[head][half]);
                }
            }
        }
        for (head, sums) in sums.into_iter().enumerate() {
            out[head * parts + part] = sums;
        }
    }
}

/// `exp(x)` for `x <= 0`, without the call that would stop a loop from being vectorised. NaN stays NaN.
#[inline(always)]
fn exp_of_negative(x: f32) -> f32 {
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32);

    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let twos = shifted - ROUNDER;
    let r = x - twos * LN_2.0 - twos * LN_2.1;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    let power_of_two = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * power_of_two }
}

#[cfg(test)]
mod tests {
    use super::exp_of_negative;

    #[test]
    fn the_exponential_is_the_library_s() {
        for x in (0..87_000).map(|step| step as f32 / -1000.0) {
            assert!((exp_of_negative(x) / x.exp() - 1.0).abs() < 5e-7, "{x}");
        }
        assert_eq!([f32::NEG_INFINITY, f32::MIN, -88.0].map(exp_of_negative), [0.0; 3]);
        assert!(exp_of_negative(f32::NAN).is_nan());
    }
}
