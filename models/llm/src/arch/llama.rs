//! Llama 1 to 3 and SmolLM2: RMSNorm before each sublayer, rotary positions, grouped-query attention and SwiGLU.

use std::fmt::Debug;

use ggml_common::Result;
use ggml_nn::{Attention, GatedMlp, Linear, RmsNorm};
use ggml_rs::{Pairing, Tensor};

use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Object, Settings};

pub(super) const LLAMA: Architecture = Architecture {
    name: "llama",
    model_types: &["llama"],
    defaults: "{}",
    implied: &[],
    // llama.cpp's converter puts the rows of Q and K back in Meta's order, where neighbours rotate together.
    gguf_pairing: Pairing::Neighbours,
    partial_rope: false,
    gains_less_one: false,
    translate,
    configure: |config| config.settings.require_zero(&["expert_count", "attention.scale"]),
};

/// As in transformers, a sliding window is ignored.
pub(super) fn translate(json: Object, _: &mut Settings) -> Checked<()> {
    json.require_one_of("hidden_act", &["silu", "swish"])?;
    json.layer_types("sliding_attention").map(drop)
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    Ok(Box::new(block(layer)?))
}

pub(super) fn block(layer: &Layer) -> Result<LlamaBlock> {
    let Settings { attention_bias, mlp_bias, .. } = layer.weights.config.settings;
    LlamaBlock::load(layer, attention(layer, attention_bias, attention_bias)?, mlp(layer, mlp_bias)?)
}

const Q: [&str; 2] = ["self_attn.q_proj", "attn_q"];
pub(super) const K: [&str; 2] = ["self_attn.k_proj", "attn_k"];
pub(super) const V: [&str; 2] = ["self_attn.v_proj", "attn_v"];
pub(super) const OUTPUT: [&str; 2] = ["self_attn.o_proj", "attn_output"];

/// The first of Q, K and V, with those widths. A GGUF may have them as one tensor.
pub(super) fn qkv(layer: &Layer, widths: &[usize], bias: bool) -> Result<Linear> {
    let parts: Vec<_> = match layer.weights.stored(["attn_qkv.weight"; 2]) {
        Some(_) => vec![(["attn_qkv"; 2], widths.iter().sum())],
        None => [Q, K, V].into_iter().zip(widths.iter().copied()).collect(),
    };
    layer.weights.linear(&parts, layer.width, bias)
}

pub(super) fn attention(layer: &Layer, qkv_bias: bool, output_bias: bool) -> Result<Attention> {
    let [q, k, v] = layer.config.heads.widths();
    let qkv = qkv(layer, &[q, k, v], qkv_bias)?;
    Ok(Attention::new(qkv, layer.weights.linear(&[(OUTPUT, layer.width)], q, output_bias)?, layer.config.heads))
}

pub(super) fn mlp(layer: &Layer, bias: bool) -> Result<GatedMlp> {
    let hidden = layer.config.hidden;
    let gate_up = [(["mlp.gate_proj", "ffn_gate"], hidden), (["mlp.up_proj", "ffn_up"], hidden)];
    let gate_up = layer.weights.linear(&gate_up, layer.width, bias)?;
    let down = layer.weights.linear(&[(["mlp.down_proj", "ffn_down"], layer.width)], hidden, bias)?;
    Ok(GatedMlp::new(gate_up, down))
}

/// What follows attention in a block: `[tokens, width]` to the same.
pub(super) trait FeedForward: Debug + Send + Sync {
    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g>;
}

impl FeedForward for GatedMlp {
    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.forward(x)
    }
}

#[derive(Debug)]
pub(super) struct LlamaBlock<F = GatedMlp> {
    pub attention_norm: RmsNorm,
    pub attention: Attention,
    mlp_norm: RmsNorm,
    mlp: F,
}

impl<F> LlamaBlock<F> {
    pub(super) fn load(layer: &Layer, attention: Attention, mlp: F) -> Result<Self> {
        let attention_norm = layer.norm(["input_layernorm", "attn_norm"])?;
        Ok(Self { attention_norm, attention, mlp_norm: layer.norm(["post_attention_layernorm", "ffn_norm"])?, mlp })
    }
}

impl<F: FeedForward> Block for LlamaBlock<F> {
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(self.attention_norm.forward(x));
        let q = context.batch.query_scales.map_or(q, |scales| q * scales);
        let [q, k] = [q, k].map(|x| context.rotate(x));
        x + self.attention.merge(context.attend([q, k, v], self.attention.heads.scale()))
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}
