//! Phi-3, Phi-3.5 and Phi-4: Llama's block with its projections stored fused, and LongRoPE to reach past the length that
//! it was first trained on.

use ggml_common::Result;
use ggml_nn::{Attention, GatedMlp};
use ggml_rs::Pairing;

use super::llama::{self, LLAMA, LlamaBlock, OUTPUT};
use crate::block::{Block, Layer};
use crate::config::{Architecture, LayerConfig};

pub(super) const PHI3: Architecture = Architecture {
    name: "phi3",
    model_types: &["phi3"],
    gguf_pairing: Pairing::Halves,
    partial_rope: true,
    translate: |json, settings| llama::translate(json, settings).and(json.copy_window(settings, |_| true)),
    ..LLAMA
};

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let (width, LayerConfig { hidden, heads, .. }) = (layer.width, layer.config);
    let [q, k, v] = heads.widths();
    let load = |name, [outputs, inputs]: [usize; 2]| layer.weights.linear(&[(name, outputs)], inputs, false);
    let qkv = load(["self_attn.qkv_proj", "attn_qkv"], [q + k + v, width])?;
    let output = load(OUTPUT, [width, q])?;
    let gate_up = load(["mlp.gate_up_proj", "ffn_up"], [2 * hidden, width])?;
    let down = load(["mlp.down_proj", "ffn_down"], [width, hidden])?;
    Ok(Box::new(LlamaBlock::load(layer, Attention::new(qkv, output, heads), GatedMlp::new(gate_up, down))?))
}
