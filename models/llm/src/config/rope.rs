//! Rotary positions, and the two ways of stretching them.

use std::f64::consts::TAU;

use ggml_rs::{Device, HostTensor, Pairing, Result, Rope, Weight};

use super::keys::{Checked, require};

/// The names of the divisors in a GGUF.
pub(crate) const FIXED_DIVISORS: &str = "rope_freqs.weight";
pub(crate) const SHORT_DIVISORS: &str = "rope_factors_short.weight";
pub(crate) const LONG_DIVISORS: &str = "rope_factors_long.weight";

#[derive(Clone, Debug)]
pub(crate) struct RopeConfig {
    pub base: f32,
    /// How many leading values of each head rotate.
    pub dims: usize,
    pub pairing: Pairing,
    pub gain: f32,
    pub scaling: Scaling,
}

/// Divisors of the frequencies, one for each pair of values.
#[derive(Clone, Debug)]
pub(crate) enum Scaling {
    None,
    Fixed(Vec<f32>),
    /// LongRoPE. Every token of a sequence that is longer than `switch` uses `long`, from the first one on.
    Long {
        short: Vec<f32>,
        long: Vec<f32>,
        switch: usize,
    },
}

impl Default for RopeConfig {
    fn default() -> Self {
        Self { base: 1e4, dims: 0, pairing: Pairing::Halves, gain: 1.0, scaling: Scaling::None }
    }
}

impl RopeConfig {
    /// The length past which LongRoPE changes its divisors.
    pub(crate) fn switch(&self) -> Option<usize> {
        if let Scaling::Long { switch, .. } = self.scaling { Some(switch) } else { None }
    }

    /// The lists of divisors, short before long, with their names in a GGUF.
    pub(crate) fn divisors(&self) -> Vec<(&'static str, &[f32])> {
        match &self.scaling {
            Scaling::None => vec![],
            Scaling::Fixed(divisors) => vec![(FIXED_DIVISORS, divisors)],
            Scaling::Long { short, long, .. } => vec![(SHORT_DIVISORS, short), (LONG_DIVISORS, long)],
        }
    }

    pub(crate) fn check(&self, head_dim: usize) -> Checked<()> {
        let Self { base, dims, gain, .. } = *self;
        let positive = |value: &f32| value.is_finite() && *value > 0.0;
        require!(positive(&base), "the RoPE base is {base}");
        require!(self.switch().is_none_or(|switch| switch > 1), "LongRoPE's original context must be at least 2");
        require!(positive(&gain), "the RoPE attention factor is {gain}");
        require!(dims.is_multiple_of(2) && (2..=head_dim).contains(&dims), "RoPE cannot rotate {dims} of {head_dim}");
        for (_, divisors) in self.divisors() {
            require!(divisors.len() == dims / 2, "RoPE has {} factors for {} pairs", divisors.len(), dims / 2);
            require!(divisors.iter().all(positive), "RoPE's scaling factors must be positive and finite");
        }
        Ok(())
    }

    /// The rotations of short sequences and of long ones, which differ only under LongRoPE.
    pub(crate) fn load(&self, device: &Device) -> Result<[Rope; 2]> {
        let rope = |divisors: Option<&(&str, &[f32])>| {
            let upload = |&(name, values): &(&str, &[f32])| {
                Weight::new(device, HostTensor::from_f32(name, [values.len()], values)?)
            };
            let mut rope = Rope::new(self.base);
            (rope.dims, rope.pairing, rope.gain) = (Some(self.dims), self.pairing, self.gain);
            rope.divisors = divisors.map(upload).transpose()?;
            Result::Ok(rope)
        };
        let divisors = self.divisors();
        Ok([rope(divisors.first())?, rope(divisors.last())?])
    }
}

/// Llama 3.1's scaling. Pairs that turn fewer than `low` times in the original context slow down by `factor`, those
/// that turn more than `high` times are left alone, and those between get a blend of the two frequencies.
pub(crate) struct Llama3 {
    pub factor: f64,
    pub low: f64,
    pub high: f64,
    pub original: usize,
}

impl Llama3 {
    pub(crate) fn divisors(&self, base: f64, dims: usize) -> Vec<f32> {
        let divisor = |pair: usize| {
            let turns = self.original as f64 * base.powf(-2.0 * pair as f64 / dims as f64) / TAU;
            let kept = ((turns - self.low) / (self.high - self.low)).clamp(0.0, 1.0);
            ((1.0 - kept) / self.factor + kept).recip() as f32
        };
        (0..dims / 2).map(divisor).collect()
    }
}
