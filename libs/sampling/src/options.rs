//! The sampling options, and their ranges.

use ggml_common::{Error, Result};

/// The type of an option that holds a plain number, or [`UNSET`](Self::UNSET) to leave the choice to the model.
pub trait Unset: Copy + PartialEq {
    /// A value that no one would choose.
    const UNSET: Self;

    /// `None` if it is unset.
    fn if_set(self) -> Option<Self> {
        (self != Self::UNSET).then_some(self)
    }
}

impl Unset for f32 {
    const UNSET: Self = Self::MIN;
}

impl Unset for usize {
    // Not the maximum, which callers pass to mean no limit.
    const UNSET: Self = Self::MAX - 1;
}

/// How tokens are chosen.
///
/// The first six options start as [`Unset::UNSET`]. Each that stays so takes the value that the model's files ask for,
/// and is off if they name none.
///
/// The steps run in this order: penalties, temperature, top-k, top-p, min-p.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SamplingOptions {
    /// Divides the logits. Zero always takes the most likely token.
    pub temperature: f32,
    /// Keeps this many of the most likely tokens. Zero keeps all.
    pub top_k: usize,
    /// Keeps the fewest tokens whose probabilities add up to this. One keeps all.
    pub top_p: f32,
    /// Drops tokens less likely than this times the most likely one. Zero keeps all.
    pub min_p: f32,
    /// Divides the positive logits, and multiplies the negative ones, of tokens in the prompt or the reply. One is off.
    pub repetition_penalty: f32,
    /// The strength of classifier-free guidance, for a model that has it. Zero is none.
    pub cfg_scale: f32,
    /// Is subtracted from a token's logit for each time that it is in the reply.
    pub frequency_penalty: f32,
    /// Is subtracted from a token's logit if it is in the reply.
    pub presence_penalty: f32,
    /// Fixes the draws. `None` gives different ones each time.
    pub seed: Option<u64>,
    /// Reports each token's log-probability, and this many of the most likely tokens with theirs.
    pub logprobs: Option<usize>,
}

impl Default for SamplingOptions {
    fn default() -> Self {
        Self::new(Unset::UNSET, Unset::UNSET, Unset::UNSET)
    }
}

impl SamplingOptions {
    /// Draws from the model's own distribution.
    pub const OFF: Self = Self { min_p: 0.0, repetition_penalty: 1.0, cfg_scale: 0.0, ..Self::new(1.0, 0, 1.0) };

    /// Sets these three, and leaves the rest to the model.
    pub const fn new(temperature: f32, top_k: usize, top_p: f32) -> Self {
        Self {
            temperature,
            top_k,
            top_p,
            min_p: Unset::UNSET,
            repetition_penalty: Unset::UNSET,
            cfg_scale: Unset::UNSET,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            seed: None,
            logprobs: None,
        }
    }

    /// Always takes the most likely token, after any penalties.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    /// These options, with `fallback`'s for those that are unset.
    #[must_use]
    pub fn or(&self, fallback: &Self) -> Self {
        let mut merged = Self { top_k: self.top_k.if_set().unwrap_or(fallback.top_k), ..*self };
        for ((_, value), (_, other)) in merged.numbers().into_iter().zip(fallback.clone().numbers()) {
            *value = value.if_set().unwrap_or(*other);
        }
        merged
    }

    /// The options that are real numbers, by name.
    pub fn numbers(&mut self) -> [(&'static str, &mut f32); 7] {
        [
            ("temperature", &mut self.temperature),
            ("top_p", &mut self.top_p),
            ("min_p", &mut self.min_p),
            ("repetition_penalty", &mut self.repetition_penalty),
            ("cfg_scale", &mut self.cfg_scale),
            ("frequency_penalty", &mut self.frequency_penalty),
            ("presence_penalty", &mut self.presence_penalty),
        ]
    }

    /// Names the first option that is out of range.
    pub fn validate(&self) -> Result<()> {
        self.clone().numbers().into_iter().try_for_each(|(name, value)| check(name, value.if_set()))
    }
}

/// Fails if `value` is out of range for the option called `name`, which is one of [`SamplingOptions::numbers`] or a
/// speech's `speed`. A temperature's name may have a prefix, as `text_temperature` has.
pub fn check(name: &str, value: Option<f32>) -> Result<()> {
    value.map_or(Ok(()), |value| check_as(name, name, value).map_err(Error::Request))
}

/// As [`check`], for an option that its source calls `label`.
pub(crate) fn check_as(label: &str, name: &str, value: f32) -> Result<(), String> {
    let (is_allowed, range) = match name {
        "top_p" | "min_p" => ((0.0..=1.0).contains(&value), "from 0 to 1"),
        "cfg_scale" => ((0.0..=1000.0).contains(&value), "from 0 to 1000"),
        "speed" => ((0.25..=4.0).contains(&value), "from 0.25 to 4"),
        "repetition_penalty" => (value > 0.0, "a finite number above 0"),
        _ if name.ends_with("temperature") => (value >= 0.0, "a finite number, 0 or more"),
        _ => (true, "a finite number"),
    };
    if is_allowed && value.is_finite() { Ok(()) } else { Err(format!("`{label}` must be {range}, not {value}")) }
}
