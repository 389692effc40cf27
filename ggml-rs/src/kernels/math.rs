//! Functions of whole vectors, to within a few units in the last place.

use std::f32::consts::{FRAC_1_PI, LOG2_E, PI};

use super::simd::{Lanes, MOST_LANES, Simd};

/// The polynomial with these coefficients, the highest first.
#[inline(always)]
fn polynomial<S: Lanes>(s: S, x: S::Floats, coefficients: &[f32]) -> S::Floats {
    let mut sum = s.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = s.mul_add(sum, x, s.splat(coefficient));
    }
    sum
}

/// Zero below about -87.7, and infinite above about 88.4. NaN stays NaN.
#[inline(always)]
pub(super) fn exp<S: Lanes>(s: S, x: S::Floats) -> S::Floats {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32);
    const SERIES: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    // These limits make the power of two zero and infinity.
    let x = s.min(s.splat(88.9), s.max(s.splat(-88.0), x));
    let twos = s.nearest(s.mul(x, s.splat(LOG2_E)));
    let rest = s.mul_add(twos, s.splat(-LN_2.1), s.mul_add(twos, s.splat(-LN_2.0), x));
    s.mul(polynomial(s, rest, &SERIES), s.power_of_two(twos))
}

#[inline(always)]
pub(super) fn sine_squared<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    /// Beyond this, two floats hold too little of π.
    const REDUCIBLE: f32 = 1e5;
    const PI_REST: f32 = (std::f64::consts::PI - PI as f64) as f32;
    const SERIES: [f32; 6] = [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];

    if s.any_above(s.with_bits(s.magnitudes(x)), s.splat(REDUCIBLE)) {
        let mut lanes = [0.0; MOST_LANES];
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
fn exact_sines_squared(lanes: [f32; MOST_LANES]) -> [f32; MOST_LANES] {
    lanes.map(|x| x.sin().powi(2))
}
