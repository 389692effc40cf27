//! Activations rounded to 8 bits, for a product with a quantised matrix.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::activation::RUN;
use super::formats::{PART, Rule, zero_rule};
use super::product::Product;
use super::simd::Simd;
use super::{Activation, Isa, Packing, Rows, Worker, with_simd};

/// [`PART`] activations, as `scale * code`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Rounded {
    pub(super) codes: [i32; 8],
    pub(super) scale: f32,
    /// What the weights' zero point takes from the sum, or from each half's. Under [`Rule::Shifted`], the bits of the
    /// values' own sum.
    pub(super) corrections: [i32; 2],
}

/// Rounds some rows of a product's input. `values` has room for one.
pub(super) fn round_rows<S: Simd>(
    s: S,
    product: &Product,
    rows: Range<usize>,
    values: &mut [f32],
    out: &mut [Rounded],
) {
    for (row, out) in rows.zip(out.chunks_exact_mut(product.packing.inputs / PART)) {
        let row = product.input_row(row);
        match product.activation {
            Activation::Rounded => out.copy_from_slice(bytemuck::cast_slice(product.x.row(row))),
            activation => round_row(s, product.packing, activation, product.x, row, values, out),
        }
    }
}

/// Computes one thread's share of all rows of `x`, rounded once for the several products that read each.
pub(super) fn round_all(packing: Packing, activation: Activation, x: Rows, worker: &mut Worker) {
    let mut values = vec![0.0; packing.inputs];
    worker.fill_rows(packing.rounded_width(), |row, out| {
        with_simd!(packing.isa, |s| round_row(
            s,
            packing,
            activation,
            x,
            row,
            &mut values,
            bytemuck::cast_slice_mut(out)
        ))
    });
}

fn round_row<S: Simd>(
    s: S,
    packing: Packing,
    activation: Activation,
    x: Rows,
    row: usize,
    values: &mut [f32],
    out: &mut [Rounded],
) {
    let rule = zero_rule::<S>(packing.dtype);
    s.enter(
        #[inline(always)]
        || {
            activation.apply(s, x, row, 0..packing.inputs, values, RUN);
            for (values, out) in values.as_chunks().0.iter().zip(out) {
                round(s, values, rule, out);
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
