//! A model's sizes and settings, the same from either format. Whatever we cannot honour is refused here, by name.

pub(crate) mod gguf;
pub(crate) mod json;
mod keys;
mod rope;

use ggml_nn::Heads;
use ggml_rs::Pairing;

pub(crate) use keys::{Checked, Keys, Object, require};
use rope::RopeConfig;

/// How one family's settings are stored.
#[derive(Debug)]
pub(crate) struct Architecture {
    /// `model_type` in `config.json`, and `general.architecture` in a GGUF.
    pub name: &'static str,
    /// How RoPE pairs the rows of Q and K in a GGUF. In safetensors it is always by halves.
    pub gguf_pairing: Pairing,
    /// Whether `partial_rotary_factor` and LongRoPE are part of it.
    pub long_rope: bool,
    /// These two add the family's own settings to the common ones, and refuse any that its block does not implement.
    pub read_json: fn(Object, &mut Config) -> Checked<()>,
    pub read_gguf: fn(&Keys, &mut Config) -> Checked<()>,
}

/// How much of a model's weight files can be read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// No tensor, as before a download. A config that is read so gives sizes, and must not be run.
    Headers,
    Tensors,
}

/// Finds an architecture by its name.
type Named = fn(&str) -> Checked<&'static Architecture>;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub architecture: &'static Architecture,
    pub layers: usize,
    pub width: usize,
    /// The width inside the feed-forward layer.
    pub hidden: usize,
    pub heads: Heads,
    /// Rows of the embedding, which may outnumber the tokeniser's tokens.
    pub vocab: usize,
    pub trained_context: usize,
    pub eps: f32,
    /// Whether the embedding is also the output head.
    pub tied: bool,
    /// Whether a tied model stores it only as the head.
    pub stores_head_alone: bool,
    pub attention_bias: bool,
    pub mlp_bias: bool,
    /// How many tokens each one sees in a layer with a sliding window, itself included.
    pub sliding_window: Option<usize>,
    pub rope: RopeConfig,
}

impl Config {
    /// The limits are far above any real model, and keep all arithmetic on sizes from overflowing.
    fn check_sizes(&self) -> Checked<()> {
        let Self { heads: Heads { query: heads, kv: kv_heads, size: head_dim }, eps, .. } = *self;
        let sizes = [
            ("number of layers", self.layers, 1 << 9),
            ("hidden size", self.width, 1 << 17),
            ("feed-forward size", self.hidden, 1 << 20),
            ("number of attention heads", heads, 1 << 10),
            ("number of key-value heads", kv_heads, heads),
            ("head size", head_dim, 1 << 10),
            ("vocabulary size", self.vocab, 1 << 22),
            ("context length", self.trained_context, 1 << 30),
            ("sliding window", self.sliding_window.unwrap_or(1), usize::MAX),
        ];
        for (what, size, most) in sizes {
            require!((1..=most).contains(&size), "the {what} is {size}, which is not between 1 and {most}");
        }
        require!(heads.is_multiple_of(kv_heads), "{heads} attention heads cannot share {kv_heads} key-value heads");
        require!(head_dim.is_multiple_of(2), "the head size is {head_dim}, but RoPE needs an even one");
        require!(eps.is_finite() && eps >= 0.0, "the RMSNorm epsilon is {eps}");
        Ok(())
    }
}
