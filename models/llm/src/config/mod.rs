//! A model's sizes and settings, the same from either format. Whatever we cannot honour is refused here, by name.

mod gguf;
mod json;

use std::path::Path;

use ggml_common::{Error, Result};
use ggml_rs::Checkpoint;

use crate::arch::Architecture;
use crate::rope::RopeConfig;

/// The outcome of a check that does not know which file it is about.
pub(crate) type Checked<T> = std::result::Result<T, String>;

/// Returns a formatted problem from a function that gives [`Checked`], unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($problem)+));
        }
    };
}
pub(crate) use require;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub architecture: &'static Architecture,
    pub layers: usize,
    pub width: usize,
    /// The width inside the feed-forward layer.
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// Rows of the embedding, which may outnumber the tokeniser's tokens.
    pub vocab: usize,
    pub trained_context: usize,
    pub eps: f32,
    /// Whether the embedding is also the output head.
    pub tied: bool,
    /// transformers' name for the tensor that holds the embedding. A tied model may store it as the head.
    pub embedding: &'static str,
    pub attention_bias: bool,
    pub mlp_bias: bool,
    /// How many tokens each one sees in every layer, itself included.
    pub sliding_window: Option<usize>,
    pub rope: RopeConfig,
}

impl Config {
    /// From a GGUF's own metadata, or the `config.json` beside safetensors.
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self> {
        if checkpoint.is_gguf() {
            return gguf::read(checkpoint).map_err(|problem| Error::model(checkpoint.path(), problem));
        }
        let path = folder_of(checkpoint).join("config.json");
        json::read(ggml_files::read_json(&path)?).map_err(|problem| Error::model(&path, problem))
    }

    /// The widths of all heads of Q, K and V.
    pub(crate) fn qkv_widths(&self) -> [usize; 3] {
        [self.heads, self.kv_heads, self.kv_heads].map(|heads| heads * self.head_dim)
    }

    /// The limits are far above any real model, and keep all arithmetic on sizes from overflowing.
    fn check_sizes(&self) -> Checked<()> {
        let sizes = [
            ("number of layers", self.layers, 1 << 9),
            ("hidden size", self.width, 1 << 17),
            ("feed-forward size", self.hidden, 1 << 20),
            ("number of attention heads", self.heads, 1 << 10),
            ("number of key-value heads", self.kv_heads, self.heads),
            ("head size", self.head_dim, 1 << 10),
            ("vocabulary size", self.vocab, 1 << 22),
            ("context length", self.trained_context, 1 << 30),
            ("sliding window", self.sliding_window.unwrap_or(1), usize::MAX),
        ];
        for (what, size, most) in sizes {
            require!((1..=most).contains(&size), "the {what} is {size}, which is not between 1 and {most}");
        }
        let Self { heads, kv_heads, head_dim, eps, .. } = *self;
        require!(heads.is_multiple_of(kv_heads), "{heads} attention heads cannot share {kv_heads} key-value heads");
        require!(head_dim.is_multiple_of(2), "the head size is {head_dim}, but RoPE needs an even one");
        require!(eps.is_finite() && eps >= 0.0, "the RMSNorm epsilon is {eps}");
        Ok(())
    }
}

/// The folder that holds a checkpoint's other files.
pub(crate) fn folder_of(checkpoint: &Checkpoint) -> &Path {
    let path = checkpoint.path();
    if path.is_dir() { path } else { path.parent().unwrap_or(path) }
}
