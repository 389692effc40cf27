//! Functions of whole vectors, to within a few units in the last place.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E, PI};

use super::simd::{Lanes, MAX_LANES, Simd};

/// The polynomial with these coefficients, the highest first.
#[inline(always)]
fn polynomial<S: Lanes>(s: S, x: S::Floats, coefficients: &[f32]) -> S::Floats {
    let mut sum = s.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = s.mul_add(sum, x, s.splat(coefficient));
    }
    sum
}

/// A power of two `p` and a small `r` for which `exp(x) = p * (1 + r)`. `x` lies between -88 and 88.9, or is NaN.
#[inline(always)]
fn split_exp<S: Lanes>(s: S, x: S::Floats) -> (S::Floats, S::Floats) {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32);
    const SERIES: [f32; 6] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];

    let twos = s.nearest(s.mul(x, s.splat(LOG2_E)));
    let rest = s.mul_add(twos, s.splat(-LN_2.1), s.mul_add(twos, s.splat(-LN_2.0), x));
    (s.power_of_two(twos), s.mul(rest, polynomial(s, rest, &SERIES)))
}

/// NaN stays NaN.
#[inline(always)]
fn clamp<S: Lanes>(s: S, x: S::Floats, low: f32, high: f32) -> S::Floats {
    s.min(s.splat(high), s.max(s.splat(low), x))
}

/// Zero below about -87.7, and infinite above about 88.4.
#[inline(always)]
pub(super) fn exp<S: Lanes>(s: S, x: S::Floats) -> S::Floats {
    let (power, rest) = split_exp(s, clamp(s, x, -88.0, 88.9));
    s.mul(power, s.add(rest, s.splat(1.0)))
}

/// `factor * sigmoid(x)`.
#[inline(always)]
pub(super) fn times_sigmoid<S: Lanes>(s: S, factor: S::Floats, x: S::Floats) -> S::Floats {
    s.div(factor, s.add(s.splat(1.0), exp(s, s.sub(s.splat(0.0), x))))
}

/// `exp(x) - 1`, which keeps its precision near zero. `x` is as for [`split_exp`].
#[inline(always)]
fn exp_less_one<S: Lanes>(s: S, x: S::Floats) -> S::Floats {
    let (power, rest) = split_exp(s, x);
    s.mul_add(power, rest, s.sub(power, s.splat(1.0)))
}

#[inline(always)]
pub(super) fn elu<S: Lanes>(s: S, x: S::Floats) -> S::Floats {
    s.add(s.max(s.splat(0.0), x), exp_less_one(s, clamp(s, x, -20.0, 0.0)))
}

#[inline(always)]
pub(super) fn tanh<S: Lanes>(s: S, x: S::Floats) -> S::Floats {
    let less_one = exp_less_one(s, clamp(s, s.add(x, x), -20.0, 20.0));
    s.div(less_one, s.add(less_one, s.splat(2.0)))
}

/// To within 3e-7 of `x`, by Abramowitz and Stegun's formula 7.1.26 for the error function.
#[inline(always)]
pub(super) fn gelu<S: Lanes>(s: S, x: S::Floats) -> S::Floats {
    const SERIES: [f32; 6] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];

    let size = clamp(s, s.max(s.sub(s.splat(0.0), x), x), 0.0, 20.0);
    let t = s.div(s.splat(1.0), s.mul_add(size, s.splat(0.327_591_1 * FRAC_1_SQRT_2), s.splat(1.0)));
    let tails = s.mul(polynomial(s, t, &SERIES), exp(s, s.mul(s.mul(size, size), s.splat(-0.5))));
    s.mul_add(s.mul(size, s.splat(-0.5)), tails, s.max(s.splat(0.0), x))
}

/// GELU with `tanh` is `x * sigmoid(a * x + b * x³)`, for these two: `2 * sqrt(2 / π)`, and 0.044715 of that.
pub(crate) const GELU_TANH: [f32; 2] = [1.595_769_2, 0.044_715 * 1.595_769_2];

#[inline(always)]
pub(super) fn gelu_tanh<S: Lanes>(s: S, x: S::Floats) -> S::Floats {
    times_sigmoid(s, x, s.mul(x, s.mul_add(s.mul(x, x), s.splat(GELU_TANH[1]), s.splat(GELU_TANH[0]))))
}

#[inline(always)]
pub(super) fn sine_squared<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    /// Beyond this, two floats hold too little of π.
    const REDUCIBLE: f32 = 1e5;
    const PI_REST: f32 = (std::f64::consts::PI - PI as f64) as f32;
    const SERIES: [f32; 6] = [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];

    if s.any_above(s.with_bits(s.magnitudes(x)), s.splat(REDUCIBLE)) {
        let mut lanes = [0.0; MAX_LANES];
        s.store(x, &mut lanes);
        return s.load(&exact_sines_squared(lanes));
    }
    let half_turns = s.nearest(s.mul(x, s.splat(FRAC_1_PI)));
    let rest = s.mul_add(half_turns, s.splat(-PI_REST), s.mul_add(half_turns, s.splat(-PI), x));
    let sine = s.mul(rest, polynomial(s, s.mul(rest, rest), &SERIES));
    s.mul(sine, sine)
}

#[cold]
#[inline(never)]
fn exact_sines_squared(lanes: [f32; MAX_LANES]) -> [f32; MAX_LANES] {
    lanes.map(|x| x.sin().powi(2))
}
