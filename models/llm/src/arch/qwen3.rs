//! Qwen3's dense models: Qwen2's biases give way to an RMSNorm on each head of Q and K, before RoPE. The heads together
//! may be wider than the model.

use ggml_rs::Pairing;

use super::{Architecture, Window};
use crate::config::Config;
use crate::layout::{BlockLayout, linear};

pub(super) const QWEN3: Architecture =
    Architecture { name: "qwen3", gguf_pairing: Pairing::Halves, long_rope: false, window: Window::ByLayer, block };

fn block(config: &Config) -> BlockLayout {
    let Config { width, hidden, attention_bias, .. } = *config;
    let [q, k, v] = config.qkv_widths();
    BlockLayout {
        qkv: vec![
            linear("self_attn.q_proj", [q, width]).bias(attention_bias),
            linear("self_attn.k_proj", [k, width]).bias(attention_bias),
            linear("self_attn.v_proj", [v, width]).bias(attention_bias),
        ],
        qk_norm: true,
        out: linear("self_attn.o_proj", [width, q]).bias(attention_bias),
        gate_up: vec![linear("mlp.gate_proj", [hidden, width]), linear("mlp.up_proj", [hidden, width])],
        down: linear("mlp.down_proj", [width, hidden]),
    }
}
