//! Qwen3: Qwen2's biases give way to an RMSNorm on each head of Q and K, before RoPE. The heads together may be wider
//! than the model. Its mixtures of experts differ only in the feed-forward layer.

use ggml_common::Result;
use ggml_nn::RmsNorm;
use ggml_rs::Tensor;

use super::llama::{self, FeedForward, LlamaBlock};
use super::qwen2::QWEN2;
use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Object, Settings, require};
use crate::experts::{GatedExperts, Router, Sizes};

pub(super) const QWEN3: Architecture = Architecture { name: "qwen3", model_types: &["qwen3"], ..QWEN2 };

pub(super) const QWEN3_MOE: Architecture = Architecture {
    name: "qwen3moe",
    model_types: &["qwen3_moe"],
    defaults: r#"{"sliding_window": 4096, "decoder_sparse_step": 1, "mlp_only_layers": []}"#,
    translate,
    configure: |_| Ok(()),
    ..QWEN2
};

fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    llama::translate(json, settings)?;
    let dense: Vec<usize> = json.optional("mlp_only_layers")?.unwrap_or_default();
    let is_all_sparse = dense.is_empty() && json.required::<usize>("decoder_sparse_step")? == 1;
    require!(is_all_sparse, "`mlp_only_layers` and `decoder_sparse_step` must leave experts in every layer");
    settings.set("expert_weights_norm", json.flag("norm_topk_prob")?);
    Sizes::translate(json, settings, ["num_experts_per_tok", "moe_intermediate_size"])?;
    if json.flag("use_sliding_window")? { json.copy_window(settings, |_| true) } else { Ok(()) }
}

#[derive(Debug)]
struct Qwen3Block<F> {
    llama: LlamaBlock<F>,
    head_norms: HeadNorms,
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    block(layer, llama::mlp(layer, false)?)
}

pub(super) fn load_with_experts(layer: &Layer) -> Result<Box<dyn Block>> {
    block(layer, Mixture::load(layer)?)
}

fn block(layer: &Layer, mlp: impl FeedForward + 'static) -> Result<Box<dyn Block>> {
    let bias = layer.weights.config.settings.attention_bias;
    let llama = LlamaBlock::load(layer, llama::attention(layer, bias, bias)?, mlp)?;
    Ok(Box::new(Qwen3Block { llama, head_norms: HeadNorms::load(layer)? }))
}

impl<F: FeedForward> Block for Qwen3Block<F> {
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let LlamaBlock { attention_norm, attention, .. } = &self.llama;
        let [q, k, v] = attention.project(attention_norm.forward(x));
        let [q, k] = self.head_norms.forward([q, k]).map(|x| context.rotate(x));
        x + attention.merge(context.attend([q, k, v], attention.heads.scale()))
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.llama.feed_forward(x)
    }
}

pub(super) const Q_NORM: [&str; 2] = ["self_attn.q_norm", "attn_q_norm"];
pub(super) const K_NORM: [&str; 2] = ["self_attn.k_norm", "attn_k_norm"];

/// The norms of each head of Q, and of K.
#[derive(Debug)]
pub(super) struct HeadNorms([RmsNorm; 2]);

impl HeadNorms {
    pub(super) fn load(layer: &Layer) -> Result<Self> {
        let size = layer.config.heads.size;
        Ok(Self([layer.weights.norm(Q_NORM, size)?, layer.weights.norm(K_NORM, size)?]))
    }

    pub(super) fn forward<'g>(&self, [q, k]: [Tensor<'g>; 2]) -> [Tensor<'g>; 2] {
        [self.0[0].forward(q), self.0[1].forward(k)]
    }
}

#[derive(Debug)]
pub(super) struct Mixture {
    router: Router,
    experts: GatedExperts,
}

impl Mixture {
    pub(super) fn load(layer: &Layer) -> Result<Self> {
        Ok(Self { router: Router::load(layer, "mlp.gate", false)?, experts: GatedExperts::load(layer, "mlp.experts")? })
    }
}

impl FeedForward for Mixture {
    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let choice = self.router.choose(x);
        let [gate, up] = self.experts.gate_and_up(x, choice);
        choice.combine(gate.swiglu(up).linear_experts(&self.experts.down, choice.experts))
    }
}
