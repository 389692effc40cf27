//! Qwen2, Qwen2.5 and the DeepSeek-R1 distills of them: Llama's block, with biases on Q, K and V alone.

use ggml_rs::Pairing;

use super::{Architecture, Window};
use crate::config::Config;
use crate::layout::{BlockLayout, linear};

pub(super) const QWEN2: Architecture =
    Architecture { name: "qwen2", gguf_pairing: Pairing::Halves, long_rope: false, window: Window::ByLayer, block };

fn block(config: &Config) -> BlockLayout {
    let Config { width, hidden, .. } = *config;
    let [q, k, v] = config.qkv_widths();
    BlockLayout {
        qkv: vec![
            linear("self_attn.q_proj", [q, width]).bias(true),
            linear("self_attn.k_proj", [k, width]).bias(true),
            linear("self_attn.v_proj", [v, width]).bias(true),
        ],
        qk_norm: false,
        out: linear("self_attn.o_proj", [width, q]),
        gate_up: vec![linear("mlp.gate_proj", [hidden, width]), linear("mlp.up_proj", [hidden, width])],
        down: linear("mlp.down_proj", [width, hidden]),
    }
}
