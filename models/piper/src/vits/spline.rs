//! The inverse of a monotonic rational-quadratic spline (Durkan et al., 2019).

const BINS: usize = 10;
/// The bins' widths, their heights, and the slopes at the knots between them.
pub(super) const PARAMETERS: usize = 3 * BINS - 1;
/// Further from zero than this, the spline is the identity.
const BOUND: f64 = 5.0;
/// The least share of a bin, and the least slope.
const LEAST: f64 = 1e-3;

/// The `x` that the spline takes to `y`. `width` is that of the network that gave the parameters.
pub(super) fn invert(y: f32, parameters: &[f32; PARAMETERS], width: usize) -> f32 {
    if f64::from(y).abs() > BOUND {
        return y;
    }
    let (y, parameters, scale) = (f64::from(y), parameters.map(f64::from), (width as f64).sqrt().recip());
    let (xs, ys) = (knots(&parameters[..BINS], scale), knots(&parameters[BINS..2 * BINS], scale));
    let slope = |knot| if knot == 0 || knot == BINS { 1.0 } else { LEAST + softplus(parameters[2 * BINS + knot - 1]) };

    let bin = ys[1..BINS].iter().filter(|&&knot| y >= knot).count();
    let (run, rise, above) = (xs[bin + 1] - xs[bin], ys[bin + 1] - ys[bin], y - ys[bin]);
    let mean_slope = rise / run;
    let bend = slope(bin) + slope(bin + 1) - 2.0 * mean_slope;
    let a = above * bend + rise * (mean_slope - slope(bin));
    let b = rise * slope(bin) - above * bend;
    let c = -mean_slope * above;
    let root = 2.0 * c / (-b - (b * b - 4.0 * a * c).max(0.0).sqrt());
    (xs[bin] + root * run) as f32
}

/// Cuts `[-BOUND, BOUND]` into bins by a softmax.
fn knots(logits: &[f64], scale: f64) -> [f64; BINS + 1] {
    let top = logits.iter().copied().fold(f64::MIN, f64::max);
    let weights: [f64; BINS] = std::array::from_fn(|bin| ((logits[bin] - top) * scale).exp());
    let (total, mut knots) = (weights.iter().sum::<f64>(), [-BOUND; BINS + 1]);
    for (bin, weight) in weights.iter().enumerate() {
        knots[bin + 1] = knots[bin] + 2.0 * BOUND * (LEAST + (1.0 - LEAST * BINS as f64) * weight / total);
    }
    knots
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
