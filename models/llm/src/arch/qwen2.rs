//! Qwen2, Qwen2.5 and the DeepSeek-R1 distills of them: Llama's block, with biases on Q, K and V alone.

use ggml_common::Result;
use ggml_rs::Pairing;

use super::llama::{self, LLAMA, LlamaBlock};
use crate::block::{Block, Layer};
use crate::config::{Architecture, Checked, Object, Settings};

pub(super) const QWEN2: Architecture = Architecture {
    name: "qwen2",
    model_types: &["qwen2"],
    defaults: r#"{"sliding_window": 4096, "max_window_layers": 28}"#,
    gguf_pairing: Pairing::Halves,
    translate,
    ..LLAMA
};

/// A sliding window needs `use_sliding_window`, and spares the first `max_window_layers`.
fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    llama::translate(json, settings)?;
    let spared: usize = json.optional("max_window_layers")?.unwrap_or(0);
    if json.flag("use_sliding_window")? { json.copy_window(settings, |layer| layer >= spared) } else { Ok(()) }
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    Ok(Box::new(LlamaBlock::load(layer, llama::attention(layer, true, false)?, llama::mlp(layer, false)?)?))
}
