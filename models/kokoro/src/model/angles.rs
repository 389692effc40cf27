//! A sine and an arctangent with no branches or calls, so that loops over them are vectorised. A second of the harmonic
//! source takes 270,000 of them.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};
use std::f64::consts::TAU;

/// Within 1e-7, even at millions of radians.
#[inline]
pub(super) fn sine(radians: f32) -> f32 {
    /// A sum with this has no fraction.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let turns = f64::from(radians) * TAU.recip();
    let turn = turns - (turns + ROUNDER - ROUNDER);
    let x = TAU * (0.25 - (turn.abs() - 0.25).abs()).copysign(turn);
    // Taylor's series, for up to a quarter of a turn.
    let divisors = [12.0 * 13.0, 10.0 * 11.0, 8.0 * 9.0, 6.0 * 7.0, 4.0 * 5.0, 2.0 * 3.0f64];
    (x * divisors.iter().fold(1.0, |sum, divisor| 1.0 - sum * (x * x * divisor.recip()))) as f32
}

/// As `y.atan2(x)` within 5e-7, for finite numbers other than a negative zero.
#[inline]
pub(super) fn phase(x: f32, y: f32) -> f32 {
    let is_steep = y.abs() > x.abs();
    let (short, long) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Past a sixteenth of a turn, the angle is taken from the diagonal.
    let (base, rise, run) =
        if short > (SQRT_2 - 1.0) * long { (FRAC_PI_4, short - long, short + long) } else { (0.0, short, long) };
    let slope = if run == 0.0 { 0.0 } else { rise / run };
    let divisors = [17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0f32];
    let angle = base + slope * divisors.iter().fold(0.0, |sum, divisor| divisor.recip() - sum * (slope * slope));
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    if x < 0.0 { PI - angle } else { angle }.copysign(y)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_follow_the_standard_library() {
        for step in -20_000..=20_000 {
            for radians in [step as f32 / 3000.0, step as f32 * 271.83] {
                assert!((f64::from(sine(radians)) - f64::from(radians).sin()).abs() < 1e-7, "{radians}");
            }
            let (y, x) = (step as f32 / 6000.0).sin_cos();
            let (x, y) = (x * 10f32.powi(step % 12), y * 10f32.powi(step % 12));
            assert!((f64::from(phase(x, y)) - f64::from(y).atan2(x.into())).abs() < 5e-7, "{x}, {y}");
        }
        for (x, y) in [(0.0, 0.0), (1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0f32)] {
            assert_eq!(phase(x, y), y.atan2(x));
        }
    }
}
