//! Qwen3's dense models: Qwen2's biases give way to an RMSNorm on each head of Q and K, before RoPE. The heads together
//! may be wider than the model.

use ggml_nn::RmsNorm;
use ggml_rs::{Result, Tensor};

use super::llama::{self, LlamaBlock};
use super::qwen2::QWEN2;
use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Config};

pub(super) const QWEN3: Architecture = Architecture { name: "qwen3", ..QWEN2 };

#[derive(Debug)]
struct Qwen3Block {
    llama: LlamaBlock,
    q_norm: RmsNorm,
    k_norm: RmsNorm,
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let Config { heads, eps, attention_bias, .. } = *layer.config;
    let attention = llama::attention(layer, attention_bias, attention_bias)?;
    Ok(Box::new(Qwen3Block {
        llama: LlamaBlock::load(layer, attention, llama::mlp(layer, false)?)?,
        q_norm: layer.weights.norm(["self_attn.q_norm", "attn_q_norm"], heads.size, eps)?,
        k_norm: layer.weights.norm(["self_attn.k_norm", "attn_k_norm"], heads.size, eps)?,
    }))
}

impl Block for Qwen3Block {
    fn sliding_window(&self) -> Option<usize> {
        self.llama.sliding_window()
    }

    fn attend<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let LlamaBlock { attention_norm, attention, ropes, .. } = &self.llama;
        let [q, k, v] = attention.project(attention_norm.forward(x));
        let [q, k] = [self.q_norm.forward(q), self.k_norm.forward(k)].map(|x| context.rotate(x, ropes));
        x + attention.merge(context.attend([q, k, v], attention.heads.scale()))
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.llama.feed_forward(x)
    }
}
