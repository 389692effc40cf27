//! Activations rounded to 8 bits, for a product with a quantised matrix.

use std::ops::Range;

use super::activation::RUN;
use super::formats::{Format, PART, Rule};
use super::product::Product;
use super::simd::Simd;

/// [`PART`] activations, as `scale * code`.
#[derive(Clone, Copy, Default)]
pub(super) struct Rounded {
    pub(super) codes: [i32; 8],
    pub(super) scale: f32,
    /// What the weights' zero point takes from the sum, or from each half's. Under [`Rule::Shifted`], the bits of the
    /// values' own sum.
    pub(super) corrections: [i32; 2],
}

/// The format's rule, for codes as this instruction set multiplies them.
pub(super) fn zero_rule<S: Simd, F: Format>() -> Rule {
    if F::BITS == 8 { Rule::Scaled { zero: S::BYTE_BIAS } } else { F::RULE }
}

/// `values` has room for one row.
pub(super) fn round_rows<S: Simd>(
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
