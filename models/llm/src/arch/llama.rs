//! Llama 1 to 3 and SmolLM2: RMSNorm before each sublayer, rotary positions, grouped-query attention and SwiGLU.

use ggml_nn::{Attention, GatedMlp, RmsNorm};
use ggml_rs::{Pairing, Result, Rope, Tensor, Value};

use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Config, Keys, Object, require};

/// llama.cpp's converter puts the rows of Q and K back in Meta's order, where neighbours rotate together.
pub(super) const LLAMA: Architecture =
    Architecture { name: "llama", gguf_pairing: Pairing::Neighbours, long_rope: false, read_json, read_gguf };

/// Settings in a GGUF that call for another block, unless they are zero.
const UNSUPPORTED: [&str; 5] =
    ["expert_count", "attention.max_alibi_bias", "attention.clamp_kqv", "attention.scale", "attn_logit_softcapping"];

pub(super) fn read_json(json: Object, config: &mut Config) -> Checked<()> {
    if let Some(activation) = json.optional::<String>("hidden_act")? {
        require!(["silu", "swish"].contains(&&*activation), "`hidden_act` is {activation}; only silu is supported");
    }
    for kind in json.optional::<Vec<String>>("layer_types")?.unwrap_or_default() {
        let is_attention = kind == "full_attention" || kind == "sliding_attention";
        require!(is_attention, "`layer_types` has {kind}, which is not supported");
    }
    config.attention_bias = json.flag("attention_bias")?;
    config.mlp_bias = json.flag("mlp_bias")?;
    Ok(())
}

fn read_gguf(keys: &Keys, config: &mut Config) -> Checked<()> {
    UNSUPPORTED.into_iter().try_for_each(|key| keys.require_zero(key))?;
    let pattern = "attention.sliding_window_pattern";
    require!(keys.optional(pattern, Some)?.is_none(), "`{}.{pattern}` is not supported", config.architecture.name);
    config.sliding_window = keys.optional("attention.sliding_window", Value::as_usize)?.filter(|&window| window > 0);
    config.attention_bias = keys.has_tensor("blk.0.attn_output.bias");
    config.mlp_bias = keys.has_tensor("blk.0.ffn_down.bias");
    Ok(())
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let Config { attention_bias, mlp_bias, .. } = *layer.config;
    let attention = attention(layer, attention_bias, attention_bias)?;
    Ok(Box::new(LlamaBlock::load(layer, attention, mlp(layer, mlp_bias)?)?))
}

pub(super) fn attention(layer: &Layer, qkv_bias: bool, output_bias: bool) -> Result<Attention> {
    let Config { width, heads, .. } = *layer.config;
    let [q, k, v] = heads.widths();
    let qkv =
        [(["self_attn.q_proj", "attn_q"], q), (["self_attn.k_proj", "attn_k"], k), (["self_attn.v_proj", "attn_v"], v)];
    let qkv = layer.weights.linear(&qkv, width, qkv_bias)?;
    let output = layer.weights.linear(&[(["self_attn.o_proj", "attn_output"], width)], q, output_bias)?;
    Ok(Attention::new(qkv, output, heads))
}

pub(super) fn mlp(layer: &Layer, bias: bool) -> Result<GatedMlp> {
    let Config { width, hidden, .. } = *layer.config;
    let gate_up = [(["mlp.gate_proj", "ffn_gate"], hidden), (["mlp.up_proj", "ffn_up"], hidden)];
    let gate_up = layer.weights.linear(&gate_up, width, bias)?;
    let down = layer.weights.linear(&[(["mlp.down_proj", "ffn_down"], width)], hidden, bias)?;
    Ok(GatedMlp::new(gate_up, down))
}

#[derive(Debug)]
pub(super) struct LlamaBlock {
    pub attention_norm: RmsNorm,
    pub attention: Attention,
    pub ropes: [Rope; 2],
    sliding_window: Option<usize>,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
}

impl LlamaBlock {
    pub(super) fn load(layer: &Layer, attention: Attention, mlp: GatedMlp) -> Result<Self> {
        let Config { width, eps, sliding_window, .. } = *layer.config;
        Ok(Self {
            attention_norm: layer.weights.norm(["input_layernorm", "attn_norm"], width, eps)?,
            attention,
            ropes: layer.ropes.clone(),
            sliding_window,
            mlp_norm: layer.weights.norm(["post_attention_layernorm", "ffn_norm"], width, eps)?,
            mlp,
        })
    }
}

impl Block for LlamaBlock {
    fn sliding_window(&self) -> Option<usize> {
        self.sliding_window
    }

    fn attend<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(self.attention_norm.forward(x));
        let [q, k] = [q, k].map(|x| context.rotate(x, &self.ropes));
        x + self.attention.merge(context.attend([q, k, v], self.attention.heads.scale()))
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}
