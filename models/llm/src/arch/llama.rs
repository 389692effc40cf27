//! Llama 1 to 3 and SmolLM2: RMSNorm before each sublayer, rotary positions, grouped-query attention and SwiGLU.

use ggml_rs::Pairing;

use super::{Architecture, Window};
use crate::config::Config;
use crate::layout::{BlockLayout, linear};

/// llama.cpp's converter puts the rows of Q and K back in Meta's order, where neighbours rotate together.
pub(super) const LLAMA: Architecture =
    Architecture { name: "llama", gguf_pairing: Pairing::Neighbours, long_rope: false, window: Window::Never, block };

fn block(config: &Config) -> BlockLayout {
    let Config { width, hidden, attention_bias, mlp_bias, .. } = *config;
    let [q, k, v] = config.qkv_widths();
    BlockLayout {
        qkv: vec![
            linear("self_attn.q_proj", [q, width]).bias(attention_bias),
            linear("self_attn.k_proj", [k, width]).bias(attention_bias),
            linear("self_attn.v_proj", [v, width]).bias(attention_bias),
        ],
        qk_norm: false,
        out: linear("self_attn.o_proj", [width, q]).bias(attention_bias),
        gate_up: vec![
            linear("mlp.gate_proj", [hidden, width]).bias(mlp_bias),
            linear("mlp.up_proj", [hidden, width]).bias(mlp_bias),
        ],
        down: linear("mlp.down_proj", [width, hidden]).bias(mlp_bias),
    }
}
