//! The text encoder: a bidirectional transformer over bytes.

use ggml_nn::{Attention, GatedMlp, RmsNorm};
use ggml_rs::{Graph, Index, Result, Rope, Table, Tensor};

use crate::config::Stack;
use crate::weights::{AttentionKind, Weights};

/// Dia's attention scores are not divided by the root of the head size.
pub(crate) const UNSCALED: f32 = 1.0;

#[derive(Debug)]
struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
}

impl Layer {
    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            attention_norm: weights.norm("pre_sa_norm")?,
            attention: weights.self_attention(AttentionKind::Encoder)?,
            mlp_norm: weights.norm("post_sa_norm")?,
            mlp: weights.mlp()?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>, positions: Index<'g>, rope: &Rope) -> Tensor<'g> {
        let [q, k, v] = self.attention.project_rotated(self.attention_norm.forward(x), positions, rope);
        let x = x + self.attention.merge(q.attend(k, v, None, UNSCALED));
        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}

#[derive(Debug)]
pub(crate) struct Encoder {
    embedding: Table,
    layers: Vec<Layer>,
    rope: Rope,
    norm: RmsNorm,
}

impl Encoder {
    pub(crate) fn load(weights: &Weights, sizes: Stack) -> Result<Self> {
        Ok(Self {
            embedding: Table::new(weights.device(), weights.text_embedding()?)?,
            layers: weights.layers().map(|layer| Layer::load(&layer)).collect::<Result<_>>()?,
            rope: Rope::new(sizes.rope_base),
            norm: weights.norm("norm")?,
        })
    }

    /// `[bytes, width]`. The text is never padded, so there is no mask.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, text: Index<'g>, positions: Index<'g>) -> Tensor<'g> {
        let x = g.look_up(&self.embedding, text);
        self.norm.forward(self.layers.iter().fold(x, |x, layer| layer.forward(x, positions, &self.rope)))
    }
}
