//! ALBERT (Lan and others, 2019) over phonemes: what the predictors know of the text.

use ggml_common::Result;
use ggml_nn::{Attention, Heads, LayerNorm, Linear};
use ggml_rs::{Graph, Index, Loader, Table, Tensor, Weight};

use super::sizes::width;
use crate::symbols::{MAX_PHONEMES, SYMBOLS};

const EPS: f32 = 1e-12;
const HEADS: usize = 12;
/// How often the one layer is applied.
const PASSES: usize = 12;
const POSITIONS: usize = MAX_PHONEMES + 2;

#[derive(Debug)]
pub(crate) struct Albert {
    symbols: Table,
    positions: Weight,
    /// `[types, embedding]`. Every token is of the first type.
    types: Weight,
    norm: LayerNorm,
    widen: Linear,
    layer: Layer,
    project: Linear,
}

impl Albert {
    /// `loader` is at the root.
    pub(super) fn load(loader: &Loader, outputs: usize) -> Result<Self> {
        let embedding = width(loader, "bert.embeddings.LayerNorm.bias", 128, 1)?;
        let hidden = width(loader, "bert.encoder.embedding_hidden_mapping_in.bias", 768, HEADS)?;
        let layer = "bert.encoder.albert_layer_groups.0.albert_layers.0";
        let inner = width(loader, &format!("{layer}.ffn.bias"), 2048, 1)?;
        let (tables, types) = (loader.at("bert.embeddings"), "token_type_embeddings.weight");
        // The GGUF keeps only the first of the two.
        let type_count = if tables.shape(types) == Some(&[2, embedding]) { 2 } else { 1 };
        Ok(Self {
            symbols: tables.table("word_embeddings.weight", [SYMBOLS, embedding])?,
            positions: tables.weight("position_embeddings.weight", [POSITIONS, embedding])?,
            types: tables.weight(types, [type_count, embedding])?,
            norm: LayerNorm::load(&tables.at("LayerNorm"), embedding, EPS)?,
            widen: Linear::load(&loader.at("bert.encoder.embedding_hidden_mapping_in"), [hidden, embedding])?,
            layer: Layer::load(&loader.at(layer), hidden, inner)?,
            project: Linear::load(&loader.at("bert_encoder"), [outputs, hidden])?,
        })
    }

    /// `[ids, outputs]`.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, ids: Index<'g>) -> Tensor<'g> {
        let x = g.look_up(&self.symbols, ids) + g.weight(&self.types).narrow(0, 0..1);
        let x = self.norm.forward(x + g.weight(&self.positions).narrow(0, 0..ids.count()));
        self.project.forward((0..PASSES).fold(self.widen.forward(x), |x, _| self.layer.forward(x)))
    }
}

#[derive(Debug)]
struct Layer {
    attention: Attention,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    final_norm: LayerNorm,
}

impl Layer {
    fn load(loader: &Loader, hidden: usize, inner: usize) -> Result<Self> {
        let part = |name| loader.at("attention").at(name);
        let read = |part: Loader| {
            Ok((part.convert(part.read("weight", [hidden, hidden])?)?, Some(part.read("bias", [hidden])?)))
        };
        let qkv = Linear::fused(loader.device(), ["query", "key", "value"].map(part).map(read))?;
        let output = Linear::load(&part("dense"), [hidden, hidden])?;
        Ok(Self {
            attention: Attention::new(qkv, output, Heads::dividing(hidden, HEADS)),
            attention_norm: LayerNorm::load(&loader.at("attention.LayerNorm"), hidden, EPS)?,
            up: Linear::load(&loader.at("ffn"), [inner, hidden])?,
            down: Linear::load(&loader.at("ffn_output"), [hidden, inner])?,
            final_norm: LayerNorm::load(&loader.at("full_layer_layer_norm"), hidden, EPS)?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(x);
        let attended = q.attend(k, v, None, self.attention.heads.scale());
        let x = self.attention_norm.forward(self.attention.merge(attended) + x);
        self.final_norm.forward(self.down.forward(self.up.forward(x).gelu_tanh()) + x)
    }
}
