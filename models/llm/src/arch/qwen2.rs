//! Qwen2, Qwen2.5 and the DeepSeek-R1 distills of them: Llama's block, with biases on Q, K and V alone.

use ggml_rs::{Pairing, Result};

use super::llama::{self, LLAMA, LlamaBlock};
use crate::block::{Block, Layer};
use crate::config::{Architecture, Checked, Config, Object, require};

pub(super) const QWEN2: Architecture =
    Architecture { name: "qwen2", gguf_pairing: Pairing::Halves, read_json, ..LLAMA };

/// A sliding window needs `use_sliding_window`, and is for the layers that `layer_types` or `max_window_layers` picks.
fn read_json(json: Object, config: &mut Config) -> Checked<()> {
    llama::read_json(json, config)?;
    if !json.flag("use_sliding_window")? {
        return Ok(());
    }
    let window = if json.has("sliding_window") { json.optional("sliding_window")? } else { Some(4096) };
    let layers = config.layers;
    let (key, sliding) = match json.optional::<Vec<String>>("layer_types")? {
        Some(kinds) => ("layer_types", kinds.iter().filter(|kind| *kind == "sliding_attention").count()),
        None => ("max_window_layers", layers.saturating_sub(json.optional("max_window_layers")?.unwrap_or(28))),
    };
    config.sliding_window = window.filter(|_| sliding > 0);
    require!(
        config.sliding_window.is_none() || sliding == layers,
        "`{key}` gives {sliding} of {layers} layers a sliding window; only one on every layer is supported"
    );
    Ok(())
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    Ok(Box::new(LlamaBlock::load(layer, llama::attention(layer, true, false)?, llama::mlp(layer, false)?)?))
}
