//! The text encoder: a bidirectional transformer over bytes.

use ggml_nn::{GatedMlp, RmsNorm};
use ggml_rs::{Graph, Index, Matrix, Result, Rope, Table, Tensor};

use crate::config::{Heads, Stack};
use crate::layout::{Attention, Weights};

/// Dia's attention scores are not divided by the root of the head size.
pub(crate) const UNSCALED: f32 = 1.0;

/// The projections of a self-attention layer, which the decoder has too.
#[derive(Debug)]
pub(crate) struct SelfAttention {
    qkv: Matrix,
    output: Matrix,
    heads: Heads,
    rope: Rope,
}

impl SelfAttention {
    pub(crate) fn load(weights: &Weights, kind: Attention, sizes: Stack) -> Result<Self> {
        let Stack { heads, width, rope_base, .. } = sizes;
        let qkv = weights.matrix(['q', 'k', 'v'].map(|part| weights.input(kind, part, heads, width)))?;
        Ok(Self { qkv, output: weights.matrix([weights.output(kind, heads)])?, heads, rope: Rope::new(rope_base) })
    }

    /// Queries, keys and values, each `[.., tokens, heads, head_size]`.
    pub(crate) fn project<'g>(&self, x: Tensor<'g>, positions: Index<'g>) -> [Tensor<'g>; 3] {
        let Heads { query, kv, size } = self.heads;
        let [qk, v] = x.linear(&self.qkv).split_last(size).split(-2, [query + kv, kv]);
        let [q, k] = qk.rope(positions, &self.rope).split(-2, [query, kv]);
        [q, k, v]
    }

    pub(crate) fn merge<'g>(&self, attended: Tensor<'g>) -> Tensor<'g> {
        attended.merge_last().linear(&self.output)
    }
}

#[derive(Debug)]
struct Layer {
    attention_norm: RmsNorm,
    attention: SelfAttention,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
}

impl Layer {
    fn load(weights: &Weights, sizes: Stack) -> Result<Self> {
        Ok(Self {
            attention_norm: weights.norm("pre_sa_norm")?,
            attention: SelfAttention::load(weights, Attention::Encoder, sizes)?,
            mlp_norm: weights.norm("post_sa_norm")?,
            mlp: weights.mlp()?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>, positions: Index<'g>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(self.attention_norm.forward(x), positions);
        let x = x + self.attention.merge(q.attend(k, v, None, UNSCALED));
        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}

#[derive(Debug)]
pub(crate) struct Encoder {
    embedding: Table,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

impl Encoder {
    pub(crate) fn load(weights: &Weights, sizes: Stack) -> Result<Self> {
        Ok(Self {
            embedding: Table::new(weights.device(), weights.text_embedding()?)?,
            layers: weights.layers().map(|layer| Layer::load(&layer, sizes)).collect::<Result<_>>()?,
            norm: weights.norm("norm")?,
        })
    }

    /// `[bytes, width]`. The text is never padded, so there is no mask.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, text: Index<'g>, positions: Index<'g>) -> Tensor<'g> {
        let x = g.look_up(&self.embedding, text);
        self.norm.forward(self.layers.iter().fold(x, |x, layer| layer.forward(x, positions)))
    }
}
