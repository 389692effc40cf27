//! The reference's values, each with a bound on how far a right answer may lie from it.
//!
//! Each op adds its own rounding to what it makes of its operands' errors. So a copy must be exact, and only what
//! follows a coarse product gets a coarse tolerance.

use ggml_rs::{DType, DeviceKind};
use half::f16;

use super::rankings::Ranking;
use crate::array::{Array, Rotation, layer_norm, rms_norm, softmax};

/// Nothing is known of values beyond this, whose products may overflow F16.
const LARGEST: f64 = 500.0;

/// A few roundings in F32.
pub const ARITHMETIC: f64 = 1e-6;

/// One rounding in F16, even towards zero.
const HALF: f64 = 1.0 / 1024.0;

/// F16's smallest normal number, below which a GPU may keep nothing.
const HALF_UNDERFLOW: f64 = 6.2e-5;

/// What a kind of device may lose in one op, relative to the values.
#[derive(Clone, Copy)]
pub struct Precision {
    gpu: bool,
}

impl Precision {
    pub fn of(kind: DeviceKind) -> Self {
        Self { gpu: kind != DeviceKind::Cpu }
    }

    /// Whether a ranking gives the first of equal values first.
    pub fn keeps_ties_in_order(self) -> bool {
        !self.gpu
    }

    /// Vulkan promises 11 bits of a sine, and CUDA's fast hyperbolic tangent has no more.
    pub fn function(self) -> f64 {
        if self.gpu { HALF } else { 2.0 * ARITHMETIC }
    }

    /// Of each term of a product. GPUs multiply in F16 or TF32 and may sum in F16. Beside a quantised matrix the other
    /// operand has 8 bits, and its error counts twice where the matrix's blocks have an offset.
    fn product(self, dtype: DType) -> f64 {
        match (dtype, self.gpu) {
            (DType::F32, false) => 4.0 * ARITHMETIC,
            (DType::F16, false) => HALF / 2.0,
            (DType::F32 | DType::F16, true) | (DType::BF16, false) => 4.0 * HALF,
            (DType::Q4_1 | DType::Q5_1 | DType::Q2_K | DType::Q4_K | DType::Q5_K, _) | (_, true) => 0.009,
            _ => 0.0045,
        }
    }

    /// The error of each value, as large as `reach`, that meets a matrix of `dtype`.
    pub fn lost_in_product(self, dtype: DType, reach: f64) -> f64 {
        self.product(dtype) * reach + self.underflow(dtype)
    }

    /// What a product's operand may lose however small it is.
    fn underflow(self, dtype: DType) -> f64 {
        if dtype == DType::F32 && !self.gpu { 0.0 } else { HALF_UNDERFLOW }
    }
}

#[derive(Clone, Debug)]
pub struct Value {
    pub array: Array,
    /// No element of a right answer is further than this from the array's. Infinite if nothing is known.
    pub slack: f64,
    /// For computed positions, which may be checked even where they are not known.
    pub ranking: Option<Ranking>,
}

/// The largest sum of magnitudes in a row.
fn heaviest_row(array: &Array) -> f64 {
    array.data.chunks(array.width()).map(|row| row.iter().map(|x| x.abs()).sum()).fold(0.0, f64::max)
}

/// Each value combined with all before it along `axis`.
fn running(array: &Array, axis: usize, combine: fn(f64, f64) -> f64) -> Option<Array> {
    let last = array.rank() - 1;
    let rows = array.transpose(axis, last)?.map_rows(|row| {
        let mut row = row.to_vec();
        (1..row.len()).for_each(|at| row[at] = combine(row[at - 1], row[at]));
        row
    });
    rows.transpose(axis, last)
}

/// Like `f64::max`, but NaN wins.
fn worst(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::INFINITY } else { a.max(b) }
}

impl Value {
    pub fn new(array: Array, slack: f64) -> Self {
        let known = slack < LARGEST && array.data.iter().all(|x| x.abs() < LARGEST);
        Self { array, slack: if known { slack } else { f64::INFINITY }, ranking: None }
    }

    pub fn exact(array: Array) -> Self {
        Self::new(array, 0.0)
    }

    /// Whether the bound is small beside the values, so that a wrong answer would show.
    pub fn is_sharp(&self) -> bool {
        self.ranking.as_ref().map_or(self.slack <= 0.2 * self.array.largest().max(0.01), Ranking::is_sharp)
    }

    /// The place of a value that no right answer has.
    pub fn mismatch(&self, actual: &Array) -> Option<usize> {
        if let Some(ranking) = &self.ranking {
            return ranking.mismatch(actual, &self.array);
        }
        let allowed = |(actual, expected): (&f64, &f64)| (actual - expected).abs() <= self.slack + 1e-30;
        actual.data.iter().zip(&self.array.data).position(|pair| self.slack.is_finite() && !allowed(pair))
    }

    /// The most that a right answer's values can be.
    fn reach(&self) -> f64 {
        self.array.largest() + self.slack
    }

    /// The same values in other places.
    pub fn moved(&self, array: Option<Array>) -> Option<Self> {
        Some(Self::new(array?, self.slack))
    }

    /// For a smooth `f` that is computed to within `rounding`.
    pub fn map(&self, rounding: f64, f: impl Fn(f64) -> f64) -> Self {
        let array = self.array.map(&f);
        let errors = self.array.data.iter().zip(&array.data).map(|(&x, &y)| {
            let step = self.slack + ARITHMETIC * x.abs();
            worst((f(x - step) - y).abs(), (f(x + step) - y).abs()) + rounding * (1.0 + y.abs())
        });
        // A wide interval may hold a turn of the sine.
        let slack = if self.slack < 0.5 { errors.fold(0.0, worst) } else { f64::INFINITY };
        Self::new(array, slack)
    }

    /// For an `f` that takes its extremes at the corners of any rectangle.
    pub fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Option<Self> {
        let errors = self.array.zip(&other.array, |a, b| {
            let corners = [-self.slack, self.slack].into_iter().flat_map(|da| [(da, -other.slack), (da, other.slack)]);
            corners.map(|(da, db)| (f(a + da, b + db) - f(a, b)).abs()).fold(0.0, worst) + ARITHMETIC * f(a, b).abs()
        })?;
        Some(Self::new(self.array.zip(&other.array, f)?, errors.data.into_iter().fold(0.0, worst)))
    }

    pub fn divided(&self, divisor: &Self) -> Option<Self> {
        let quotient = self.zip(divisor, |a, b| a / b)?;
        let clear_of_zero = divisor.array.data.iter().all(|b| b.abs() > divisor.slack + 1e-20);
        Some(Self { slack: if clear_of_zero { quotient.slack } else { f64::INFINITY }, ..quotient })
    }

    pub fn sum(&self, axis: usize) -> Option<Self> {
        let terms = *self.array.shape.get(axis)? as f64;
        Some(Self::new(self.array.sum(axis)?, terms * (self.slack + ARITHMETIC * self.reach())))
    }

    /// `sums` have one term from each of `operands`.
    pub fn summed(sums: Array, operands: &[&Self]) -> Self {
        let of_terms: f64 = operands.iter().map(|x| x.slack + ARITHMETIC * x.reach()).sum();
        let slack = of_terms + ARITHMETIC * sums.largest();
        Self::new(sums, slack)
    }

    /// The error of each term in a sum of `terms` that may be added one by one.
    fn term_error(&self, terms: usize) -> f64 {
        self.slack + (ARITHMETIC + terms as f64 * f64::from(f32::EPSILON) / 4.0) * self.reach()
    }

    /// Each of `means` weighs `terms` of these values.
    pub fn averaged(&self, means: Array, terms: usize) -> Self {
        Self::new(means, self.term_error(terms))
    }

    pub fn mean(&self, axis: usize) -> Option<Self> {
        let terms = *self.array.shape.get(axis)?;
        Some(self.averaged(self.array.sum(axis)?.map(|sum| sum / terms as f64), terms))
    }

    pub fn cumsum(&self, axis: usize) -> Option<Self> {
        let terms = *self.array.shape.get(axis)?;
        Some(Self::new(running(&self.array, axis, |a, b| a + b)?, terms as f64 * self.term_error(terms)))
    }

    pub fn max(&self, axis: usize) -> Option<Self> {
        let size = *self.array.shape.get(axis)?;
        self.moved(running(&self.array, axis, f64::max)?.narrow(axis, size - 1..size))
    }

    pub fn powf(&self, exponent: f64, precision: Precision) -> Self {
        // The logarithm is rounded, and the exponential makes that relative.
        let by_logarithm = (1.0 + exponent.abs()) * precision.function() + LARGEST.ln() * ARITHMETIC;
        let power = self.map(if exponent.fract() == 0.0 { ARITHMETIC } else { by_logarithm }, |x| x.powf(exponent));
        let holds_a_pole = exponent < 0.0 && self.array.data.iter().any(|x| x.abs() <= self.slack);
        Self { slack: if holds_a_pole { f64::INFINITY } else { power.slack }, ..power }
    }

    pub fn log_softmax(&self, precision: Precision) -> Self {
        let array = self.array.map_rows(|row| {
            let total: f64 = row.iter().map(|x| x.exp()).sum();
            row.iter().map(|x| x - total.ln()).collect()
        });
        let slack =
            2.0 * (self.slack + ARITHMETIC * self.reach() + precision.function()) + ARITHMETIC * array.largest();
        Self::new(array, slack)
    }

    pub fn softmax(&self, precision: Precision) -> Self {
        let array = self.array.map_rows(softmax);
        let relative = (2.0 * (self.slack + ARITHMETIC * self.reach())).exp_m1() + precision.function();
        let slack = relative * array.largest();
        Self::new(array, slack)
    }

    /// The layer norm if `centred`, and else the RMS norm.
    pub fn norm(&self, centred: bool, eps: f64) -> Self {
        let array = self.array.map_rows(|row| if centred { layer_norm(row, eps) } else { rms_norm(row, eps) });
        let spreads = self.array.data.chunks(self.array.width()).map(|row| {
            let mean = if centred { row.iter().sum::<f64>() / row.len() as f64 } else { 0.0 };
            (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64 + eps).sqrt()
        });
        let error = (self.slack + ARITHMETIC * self.reach()) * if centred { 2.0 } else { 1.0 };
        // CUDA finds a variance as the difference of two means.
        let cancelled = if centred { ARITHMETIC * self.reach().powi(2) } else { 0.0 };
        // A GPU may take a square below 1e-38 for zero.
        let least = spreads.fold(f64::INFINITY, f64::min) - error - 1e-15;
        let relative = if least > 0.0 { error / least + cancelled / (least * least) } else { f64::INFINITY };
        let slack = relative * (1.0 + array.largest());
        Self::new(array, slack)
    }

    /// `product` is of these values and the exact `matrix`, which is stored as `dtype`.
    pub fn multiplied(&self, product: Array, matrix: &Array, dtype: DType, precision: Precision) -> Self {
        let error = self.slack + precision.lost_in_product(dtype, self.reach());
        Self::new(product, heaviest_row(matrix) * error)
    }

    pub fn matmul(&self, other: &Self, precision: Precision) -> Option<Self> {
        Some(self.times(other, self.array.matmul(&other.array)?, precision))
    }

    /// Each value of `product` is that of one of these rows with values of `other`.
    pub fn times(&self, other: &Self, product: Array, precision: Precision) -> Self {
        let lost = precision.underflow(DType::F32);
        let theirs = other.slack + precision.product(DType::F32) * other.reach() + lost;
        let ours = self.array.width() as f64 * (self.slack + lost) * other.reach();
        Self::new(product, heaviest_row(&self.array) * theirs + ours)
    }

    pub fn rope(&self, positions: &[u32], rotation: &Rotation, precision: Precision) -> Option<Self> {
        let array = self.array.rope(positions, rotation)?;
        let angle = f64::from(positions.iter().copied().max()?) * rotation.position_scale;
        let turn = precision.function() + 2.0 * ARITHMETIC * angle;
        Some(Self::new(array, 2.0 * rotation.gain.max(1.0) * (self.slack + turn * self.reach())))
    }

    /// `result` is the attention of these queries. `added` are the bias and the sinks.
    pub fn attended(
        &self,
        result: Array,
        [k, v]: [&Self; 2],
        scale: f64,
        cap: Option<f64>,
        added: &[&Self],
        precision: Precision,
    ) -> Self {
        let (rounding, lost) = (precision.product(DType::F32), precision.underflow(DType::F32));
        let from_queries = self.array.width() as f64 * (self.slack + lost) * k.reach();
        let from_keys = heaviest_row(&self.array) * (k.slack + rounding / 2.0 * k.reach() + lost);
        let from_cap = cap.unwrap_or(0.0) * precision.function();
        let from_added: f64 = added.iter().map(|x| x.slack + ARITHMETIC * x.reach()).sum();
        let reweighed = (2.0 * (scale.abs() * (from_queries + from_keys) + from_cap + from_added)).exp_m1() / 2.0;
        Self::new(result, v.slack + lost + (reweighed + rounding) * v.reach())
    }

    /// The rows of a table, which a GPU may decode in F16.
    pub fn looked_up(rows: Array, table: &Array, dtype: DType, precision: Precision) -> Self {
        let rounding = match (dtype, precision.gpu) {
            (DType::F32 | DType::F16, _) => 0.0,
            (_, true) => 4.0 * HALF,
            (_, false) => ARITHMETIC,
        };
        Self::new(rows, rounding * table.largest())
    }

    /// The values once a state of `dtype` holds them.
    pub fn stored_as(&self, dtype: DType) -> Self {
        let held = |&x: &f64| f16::from_f64(x).to_f64() == x && (x == 0.0 || x.abs() > HALF_UNDERFLOW);
        let exact = dtype == DType::F32 || self.slack == 0.0 && self.array.data.iter().all(held);
        Self::new(self.array.clone(), self.slack + if exact { 0.0 } else { HALF * self.reach() + HALF_UNDERFLOW })
    }
}
