//! Rotary positions.

use std::f64::consts::TAU;

use super::{Index, Tensor};
use crate::error::{Checked, require};
use crate::ir::limits::check_row;
use crate::ir::{Binary, Op, Rotation};
use crate::{Pairing, Weight};

/// Rotary position embedding. Pair `i` turns by `position * position_scale * base^(-2i / dims) / divisors[i]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rope {
    /// The base of the frequencies.
    pub base: f32,
    /// Which values form a pair.
    pub pairing: Pairing,
    /// How many leading values of each head rotate. `None` is all of them.
    pub dims: Option<usize>,
    /// Multiplies every position.
    pub position_scale: f32,
    /// One divisor for each pair's frequency.
    pub divisors: Option<Weight>,
    /// Multiplies the rotated values.
    pub gain: f32,
    /// Divides the frequencies and multiplies the gain further.
    pub yarn: Option<Yarn>,
}

impl Rope {
    /// Rotates whole heads, paired by [halves](Pairing::Halves), with no scaling.
    pub fn new(base: f32) -> Self {
        Self { base, pairing: Pairing::Halves, dims: None, position_scale: 1.0, divisors: None, gain: 1.0, yarn: None }
    }
}

/// [YaRN](https://arxiv.org/abs/2309.00071): slows the pairs that turn little within the trained context by `factor`,
/// leaves the fast ones, and blends those between. The fields have transformers' names.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Yarn {
    /// How many times longer the context becomes.
    pub factor: f32,
    /// The context that the model was trained with.
    pub original_context: usize,
    /// Pairs that make more turns than this in that context keep their frequency.
    pub beta_fast: f32,
    /// Pairs that make fewer are slowed in full.
    pub beta_slow: f32,
    /// Whether the blend starts and ends on whole pairs.
    pub truncate: bool,
    /// Multiplies the rotated values.
    pub attention_factor: f32,
}

impl Yarn {
    /// With the paper's values for the rest.
    pub fn new(factor: f32, original_context: usize) -> Self {
        let attention_factor = 1.0 + 0.1 * factor.max(1.0).ln();
        Self { factor, original_context, beta_fast: 32.0, beta_slow: 1.0, truncate: true, attention_factor }
    }

    /// What it divides the frequencies of `dims` values by. Given once as [`Rope::divisors`], they serve every layer.
    pub fn frequency_divisors(self, base: f32, dims: usize) -> crate::Result<Vec<f32>> {
        check_row(dims).and_then(|()| self.divisors(base, dims)).map_err(crate::Error::Usage)
    }

    /// One for each of the pairs among `dims` values.
    fn divisors(self, base: f32, dims: usize) -> Checked<Vec<f32>> {
        let positive = [self.factor, self.beta_fast, self.beta_slow].iter().all(|x| x.is_finite() && *x > 0.0);
        require!(positive && self.original_context > 0 && base > 1.0, "{self:?} is unusable with the base {base}");
        let pair_that_makes = |turns: f32| {
            dims as f64 * (self.original_context as f64 / (f64::from(turns) * TAU)).ln() / (2.0 * f64::from(base).ln())
        };
        let (first, last) = (pair_that_makes(self.beta_fast), pair_that_makes(self.beta_slow));
        let (first, last) = if self.truncate { (first.floor(), last.ceil()) } else { (first, last) };
        let (first, last) = (first.max(0.0), last.min(dims as f64 - 1.0));
        let span = if first == last { 0.001 } else { last - first };
        let divisor = |pair: usize| {
            let slowed = ((pair as f64 - first) / span).clamp(0.0, 1.0);
            (1.0 - slowed + slowed / f64::from(self.factor)).recip() as f32
        };
        Ok((0..dims / 2).map(divisor).collect())
    }
}

impl<'g> Tensor<'g> {
    /// Rotates `[tokens, heads, head_dim]` by one position for each token. A batch axis may lead, and shares them.
    #[track_caller]
    pub fn rope(self, positions: Index<'g>, rope: &Rope) -> Self {
        let Rope { base, pairing, position_scale, .. } = *rope;
        let gain = rope.gain * rope.yarn.map_or(1.0, |yarn| yarn.attention_factor);
        self.graph.op("rope", [self, positions.tensor], None, |r, [x, positions]| {
            require!(x.rank() >= 3, "the input must be [tokens, heads, head_dim], perhaps after a batch axis");
            require!(x.shape[x.rank() - 3] == positions.count(), "there must be one position for each token");
            let dims = rope.dims.unwrap_or(x.width());
            let even = dims.is_multiple_of(2) && x.width().is_multiple_of(2);
            require!(even && (2..=x.width()).contains(&dims), "cannot rotate {dims} of {} values in pairs", x.width());
            let usable = [base, position_scale, gain].iter().all(|value| value.is_finite() && *value > 0.0);
            require!(
                usable,
                "base {base}, position scale {position_scale} and gain {gain} must be positive and finite"
            );
            check_row(x.width())?;
            let mut divisors = rope.divisors.as_ref().map(|divisors| r.stored(&divisors.0)).transpose()?;
            if let Some(given) = divisors {
                require!(*given.shape == [dims / 2], "{:?} divisors for {} pairs", given.shape, dims / 2);
            }
            if let Some(yarn) = rope.yarn {
                let own = r.floats(&[dims / 2], &yarn.divisors(base, dims)?)?;
                divisors = Some(divisors.map_or(Ok(own), |given| r.binary(Binary::Mul, given, own))?);
            }
            let args = [x, positions.relabel(&[positions.count()])].into_iter().chain(divisors).collect();
            r.push(Op::Rope(Rotation { dims, pairing, base, position_scale, gain }), args, &x.shape)
        })
    }
}
