//! Phi-3 and Phi-3.5: Llama's block with its projections stored fused, and LongRoPE to reach past the length that it
//! was first trained on.

use ggml_nn::{Attention, GatedMlp};
use ggml_rs::{Pairing, Result};

use super::llama::{self, LLAMA, LlamaBlock};
use crate::block::{Block, Layer};
use crate::config::{Architecture, Checked, Config, Object};

pub(super) const PHI3: Architecture =
    Architecture { name: "phi3", gguf_pairing: Pairing::Halves, long_rope: true, read_json, ..LLAMA };

fn read_json(json: Object, config: &mut Config) -> Checked<()> {
    config.sliding_window = json.optional("sliding_window")?;
    llama::read_json(json, config)
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let Config { width, hidden, heads, .. } = *layer.config;
    let [q, k, v] = heads.widths();
    let load = |name, [outputs, inputs]: [usize; 2]| layer.weights.linear(&[(name, outputs)], inputs, false);
    let qkv = load(["self_attn.qkv_proj", "attn_qkv"], [q + k + v, width])?;
    let output = load(["self_attn.o_proj", "attn_output"], [width, q])?;
    let gate_up = load(["mlp.gate_up_proj", "ffn_up"], [2 * hidden, width])?;
    let down = load(["mlp.down_proj", "ffn_down"], [width, hidden])?;
    Ok(Box::new(LlamaBlock::load(layer, Attention::new(qkv, output, heads), GatedMlp::new(gate_up, down))?))
}
