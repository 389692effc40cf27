//! What a caller chooses: for a model, for a batch and for a call.

use std::path::PathBuf;

use ggml_common::{Error, LoadOptions, Result};
use ggml_sampling::{Unset, check};
use serde::Deserialize;

use crate::Voice;

const MAX_CALLS: usize = 128;
const MAX_PORTION: usize = 256;
const MAX_REPETITION_CONTEXT: usize = 4096;

/// How to load a model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MoshiOptions {
    /// The device, and the type of the language model's matrices. Mimi is never quantised.
    pub load: LoadOptions,
    /// Mimi's path or Hub id. `None` is the file that comes with the model.
    pub mimi: Option<PathBuf>,
    /// The SentencePiece model's path or Hub id. `None` is the file that comes with the model.
    pub tokenizer: Option<PathBuf>,
    /// The frames by which each speaker's other codebooks lag the first, up to 4. `None` is `config.json`'s, or 1.
    pub acoustic_delay: Option<usize>,
}

impl From<LoadOptions> for MoshiOptions {
    fn from(load: LoadOptions) -> Self {
        Self { load, ..Self::default() }
    }
}

/// What a [`Batch`](crate::Batch) reserves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchOptions {
    /// The most calls that are open at once, up to 128.
    pub calls: usize,
    /// The most frames that one [`Batch::feed_prompt`](crate::Batch::feed_prompt) takes, up to 256. The default is 16.
    pub prompt_portion: usize,
}

impl BatchOptions {
    /// Room for this many calls.
    pub fn new(calls: usize) -> Self {
        Self { calls, prompt_portion: 16 }
    }

    pub(crate) fn check(&self) -> Result<()> {
        within("the number of calls", self.calls, 1, MAX_CALLS)?;
        within("prompt_portion", self.prompt_portion, 1, MAX_PORTION)
    }
}

/// How one call speaks. The names and defaults are those of Kyutai's web client.
///
/// The temperatures and top-ks start as [`Unset::UNSET`]. Each that stays so takes the value in the model's
/// `config.json`, or else the one given here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallOptions {
    /// 0.7. Zero takes the likeliest token.
    pub text_temperature: f32,
    /// 25. Zero draws among all.
    pub text_topk: usize,
    /// `None` differs from call to call.
    pub text_seed: Option<u64>,
    /// 0.8. Zero takes the likeliest code.
    pub audio_temperature: f32,
    /// 250. Zero draws among all.
    pub audio_topk: usize,
    /// `None` differs from call to call.
    pub audio_seed: Option<u64>,
    /// 0. The odds of padding are multiplied by its exponential, so a larger one makes the model speak less.
    pub pad_mult: f32,
    /// 1. A larger one makes recent text tokens less likely.
    pub repetition_penalty: f32,
    /// 64. How many text tokens are recent, not counting padding.
    pub repetition_penalty_context: usize,
    /// PersonaPlex's role, in up to 16 KiB. A blank one is none.
    pub text_prompt: String,
    /// PersonaPlex's voice.
    pub voice_prompt: Option<Voice>,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self {
            text_temperature: Unset::UNSET,
            text_topk: Unset::UNSET,
            text_seed: None,
            audio_temperature: Unset::UNSET,
            audio_topk: Unset::UNSET,
            audio_seed: None,
            pad_mult: 0.0,
            repetition_penalty: 1.0,
            repetition_penalty_context: 64,
            text_prompt: String::new(),
            voice_prompt: None,
        }
    }
}

impl CallOptions {
    /// Always takes the likeliest tokens.
    pub fn greedy() -> Self {
        Self { text_temperature: 0.0, audio_temperature: 0.0, ..Self::default() }
    }

    /// These options with none unset.
    pub(crate) fn for_model(&self, model: &Generation) -> Self {
        let greedy = (model.use_sampling == Some(false)).then_some(0.0);
        Self {
            text_temperature: self.text_temperature.if_set().or(greedy).or(model.temp_text).unwrap_or(0.7),
            text_topk: self.text_topk.if_set().or(model.top_k_text).unwrap_or(25),
            audio_temperature: self.audio_temperature.if_set().or(greedy).or(model.temp).unwrap_or(0.8),
            audio_topk: self.audio_topk.if_set().or(model.top_k).unwrap_or(250),
            ..self.clone()
        }
    }

    /// Fails for a value that no model takes. Opening a call checks this too.
    pub fn check(&self) -> Result<()> {
        check("text_temperature", self.text_temperature.if_set())?;
        check("audio_temperature", self.audio_temperature.if_set())?;
        within("`pad_mult`", self.pad_mult, -100.0, 100.0)?;
        check("repetition_penalty", Some(self.repetition_penalty))?;
        within("`repetition_penalty_context`", self.repetition_penalty_context, 0, MAX_REPETITION_CONTEXT)?;
        within("the text prompt's length in bytes", self.text_prompt.len(), 0, 16 << 10)
    }
}

/// The sampling that `config.json` asks for: arguments of the package's `LMGen`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub(crate) struct Generation {
    pub(crate) use_sampling: Option<bool>,
    pub(crate) temp: Option<f32>,
    pub(crate) temp_text: Option<f32>,
    pub(crate) top_k: Option<usize>,
    pub(crate) top_k_text: Option<usize>,
}

pub(crate) fn within<T: PartialOrd + std::fmt::Display>(name: &str, value: T, least: T, most: T) -> Result<()> {
    if least <= value && value <= most {
        return Ok(());
    }
    Err(Error::Request(format!("{name} must be from {least} to {most}, not {value}")))
}
