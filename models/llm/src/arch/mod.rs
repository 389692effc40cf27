//! The architectures. All are pre-norm decoders (see `crate::layers`); each file says what its blocks are made of.

mod llama;
mod phi3;
mod qwen2;
mod qwen3;

use ggml_rs::Pairing;

use crate::config::{Checked, Config};
use crate::layout::BlockLayout;

/// What sets one family of models apart.
#[derive(Debug)]
pub(crate) struct Architecture {
    /// `model_type` in `config.json`, and `general.architecture` in a GGUF.
    pub name: &'static str,
    /// How RoPE pairs the rows of Q and K in a GGUF. In safetensors it is always by halves.
    pub gguf_pairing: Pairing,
    /// Whether `partial_rotary_factor` and LongRoPE are part of it.
    pub long_rope: bool,
    pub window: Window,
    pub block: fn(&Config) -> BlockLayout,
}

/// Where transformers applies the `sliding_window` of a `config.json`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Window {
    Never,
    EveryLayer,
    /// Only with `use_sliding_window`, on the layers that `layer_types` or `max_window_layers` picks.
    ByLayer,
}

static ALL: [Architecture; 4] = [llama::LLAMA, qwen2::QWEN2, qwen3::QWEN3, phi3::PHI3];

pub(crate) fn named(name: &str) -> Checked<&'static Architecture> {
    ALL.iter().find(|architecture| architecture.name == name).ok_or_else(|| {
        let names = ALL.each_ref().map(|architecture| architecture.name).join(", ");
        format!("the architecture `{name}` is not supported; these are: {names}")
    })
}
