//! Phi-3 and Phi-3.5: Llama's block with its projections stored fused, and LongRoPE (see `crate::rope`) to reach past
//! the length that it was first trained on.

use ggml_rs::Pairing;

use super::{Architecture, Window};
use crate::config::Config;
use crate::layout::{BlockLayout, linear};

pub(super) const PHI3: Architecture =
    Architecture { name: "phi3", gguf_pairing: Pairing::Halves, long_rope: true, window: Window::EveryLayer, block };

fn block(config: &Config) -> BlockLayout {
    let Config { width, hidden, .. } = *config;
    let [q, k, v] = config.qkv_widths();
    BlockLayout {
        qkv: vec![linear("self_attn.qkv_proj", [q + k + v, width])],
        qk_norm: false,
        out: linear("self_attn.o_proj", [width, q]),
        gate_up: vec![linear("mlp.gate_up_proj", [2 * hidden, width])], // the gate first
        down: linear("mlp.down_proj", [width, hidden]),
    }
}
