//! What a product applies to its input as it reads it, which saves a pass over memory and a wait for all threads.

use std::ops::Range;

use super::Rows;
use super::math::{gelu_tanh, sine_squared, times_sigmoid};
use super::simd::Simd;

/// Slices have one value for each channel.
#[derive(Clone, Copy)]
pub(crate) enum Activation<'d> {
    None,
    LeakyRelu {
        slope: f32,
    },
    Snake {
        alpha: &'d [f32],
        inverse: &'d [f32],
    },
    AffineSnake {
        scale: &'d [f32],
        shift: &'d [f32],
        alpha: &'d [f32],
        inverse: &'d [f32],
    },
    RmsNorm {
        eps: f32,
        gain: &'d [f32],
    },
    SwiGlu {
        up: Rows<'d>,
    },
    GeGlu {
        up: Rows<'d>,
    },
    /// The input is the result of [`round_all`](super::rounding::round_all), which only a quantised product reads.
    Rounded,
}

/// Channels that lie together in a kernel's copy of a row.
pub(super) const RUN: usize = 32;

impl Activation<'_> {
    /// Writes some channels of one row of `x` to `out`, in runs of [`RUN`] that start `stride` apart. The end of the
    /// last run may be overwritten.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(
        self,
        s: S,
        x: Rows,
        row: usize,
        channels: Range<usize>,
        out: &mut [f32],
        stride: usize,
    ) {
        let whole = x.row(row);
        let values = &whole[channels.clone()];
        macro_rules! each {
            (|$x:ident $(, $other:ident)*| $result:expr) => {{
                $(let $other = &$other[channels.clone()];)*
                // NEON has no masked loads, so whole runs save it a test for each vector.
                let runs = if cfg!(target_arch = "aarch64") { values.len() / RUN } else { 0 };
                for run in 0..runs {
                    let (values, out) = (&values.as_chunks::<RUN>().0[run], &mut out[run * stride..][..RUN]);
                    $(let $other = &$other.as_chunks::<RUN>().0[run];)*
                    for vector in 0..RUN / S::LANES {
                        let $x = s.load(&values[vector * S::LANES..]);
                        $(let $other = s.load(&$other[vector * S::LANES..]);)*
                        s.store($result, &mut out[vector * S::LANES..]);
                    }
                }
                for vector in runs * RUN / S::LANES..values.len().div_ceil(S::LANES) {
                    let at = vector * S::LANES;
                    let $x = s.load_some(&values[at..]);
                    $(let $other = s.load_some(&$other[at..]);)*
                    s.store($result, &mut out[at / RUN * stride + at % RUN..]);
                }
            }};
        }
        match self {
            Self::None => each!(|x| x),
            Self::LeakyRelu { slope } => {
                each!(|x| s.mul_add(s.min(s.splat(0.0), x), s.splat(slope), s.max(s.splat(0.0), x)))
            }
            Self::Snake { alpha, inverse } => {
                each!(|x, alpha, inverse| s.mul_add(sine_squared(s, s.mul(x, alpha)), inverse, x))
            }
            Self::AffineSnake { scale, shift, alpha, inverse } => each!(|x, scale, shift, alpha, inverse| {
                let x = s.mul_add(x, scale, shift);
                s.mul_add(sine_squared(s, s.mul(x, alpha)), inverse, x)
            }),
            Self::RmsNorm { eps, gain } => {
                let scale = s.splat((mean_square(s, whole) + eps).sqrt().recip());
                each!(|x, gain| s.mul(s.mul(x, scale), gain))
            }
            Self::SwiGlu { up } => {
                let up = up.row(row);
                each!(|x, up| s.mul(times_sigmoid(s, x, x), up))
            }
            Self::GeGlu { up } => {
                let up = up.row(row);
                each!(|x, up| s.mul(gelu_tanh(s, x), up))
            }
            Self::Rounded => unreachable!("rounded rows are only copied"),
        }
    }
}

#[inline(always)]
fn mean_square<S: Simd>(s: S, values: &[f32]) -> f32 {
    let mut total = 0.0;
    // Short sums in F32 and a long one in F64 keep wide rows as exact as narrow ones.
    for piece in values.chunks(16 * S::LANES) {
        let mut sums = s.splat(0.0);
        for vector in piece.chunks(S::LANES) {
            let x = s.load_some(vector);
            sums = s.mul_add(x, x, sums);
        }
        total += f64::from(s.sum(sums));
    }
    (total / values.len() as f64) as f32
}
