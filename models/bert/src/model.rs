//! BERT ("Pre-training of Deep Bidirectional Transformers for Language Understanding"), over sequences that lie end to end.

use ggml_nn::{Attention, Heads, Linear};
use ggml_rs::{DType, Graph, Index, Loader, Mask, Result, Table, Tensor, Weight};

use crate::config::Config;
use crate::names::Names;
use crate::norm::LayerNorm;

/// The tokens of several sequences, with no padding between them.
#[derive(Clone, Copy)]
pub(crate) struct Tokens<'g> {
    pub ids: Index<'g>,
    /// From zero in each sequence.
    pub positions: Index<'g>,
    /// 0 for the first text of a sequence, and 1 for the second.
    pub segments: Index<'g>,
    /// Keeps each token to its own sequence. One sequence needs none.
    pub mask: Option<Mask<'g>>,
    /// The tokens whose output is wanted, unless all are.
    pub wanted: Option<Index<'g>>,
}

pub(crate) struct Bert {
    embeddings: Embeddings,
    layers: Vec<Layer>,
    classifier: Option<Classifier>,
}

impl Bert {
    pub(crate) fn load(loader: &Loader, config: &Config, names: &Names, has_classifier: bool) -> Result<Self> {
        let layer = |index| Layer::load(&loader.at(names.layers).at(index), config, names);
        Ok(Self {
            embeddings: Embeddings::load(loader, config, names)?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            classifier: has_classifier.then(|| Classifier::load(loader, config, names)).transpose()?,
        })
    }

    /// `[wanted, width]`, or `[wanted, 1]` with a classifier.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, tokens: Tokens<'g>) -> Tensor<'g> {
        let mut x = self.embeddings.forward(g, tokens);
        for (index, layer) in self.layers.iter().enumerate() {
            let is_last = index + 1 == self.layers.len();
            x = layer.forward(g, x, tokens.mask, tokens.wanted.filter(|_| is_last));
        }
        self.classifier.as_ref().map_or(x, |classifier| classifier.forward(x))
    }
}

struct Embeddings {
    words: Table,
    positions: Weight,
    segments: Weight,
    norm: LayerNorm,
}

impl Embeddings {
    fn load(loader: &Loader, config: &Config, names: &Names) -> Result<Self> {
        let Config { width, eps, .. } = *config;
        Ok(Self {
            words: loader.at(names.words).table("weight", [config.vocab, width])?,
            positions: loader.at(names.positions).weight("weight", [config.positions, width])?,
            segments: loader.at(names.segments).weight("weight", [config.segments, width])?,
            norm: LayerNorm::load(&loader.at(names.embedding_norm), width, eps)?,
        })
    }

    /// `[tokens, width]`.
    fn forward<'g>(&self, g: Graph<'g>, tokens: Tokens<'g>) -> Tensor<'g> {
        let words = g.look_up(&self.words, tokens.ids);
        let segments = g.weight(&self.segments).gather(tokens.segments);
        let positions = g.weight(&self.positions).gather(tokens.positions);
        self.norm.forward(g, words + segments + positions)
    }
}

/// A Transformer encoder layer, with each norm after its residual.
struct Layer {
    attention: Attention,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    fn load(loader: &Loader, config: &Config, names: &Names) -> Result<Self> {
        let Config { width, hidden, heads, eps, .. } = *config;
        let projection = |name| {
            let loader = loader.at(name);
            Ok((loader.convert(loader.read("weight", [width, width])?)?, Some(loader.read("bias", [width])?)))
        };
        let qkv = Linear::fused(loader.device(), names.qkv.map(projection))?;
        let output = Linear::load(&loader.at(names.attention_output), [width, width])?;
        Ok(Self {
            attention: Attention::new(qkv, output, Heads::dividing(width, heads)),
            attention_norm: LayerNorm::load(&loader.at(names.attention_norm), width, eps)?,
            up: Linear::load(&loader.at(names.up), [hidden, width])?,
            down: Linear::load(&loader.at(names.down), [width, hidden])?,
            output_norm: LayerNorm::load(&loader.at(names.output_norm), width, eps)?,
        })
    }

    /// `[tokens, width]` to `[wanted, width]`. Past attention, no token needs another.
    fn forward<'g>(
        &self,
        g: Graph<'g>,
        x: Tensor<'g>,
        mask: Option<Mask<'g>>,
        wanted: Option<Index<'g>>,
    ) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(x);
        let attended = q.attend(k, v, mask, self.attention.heads.scale());
        let [x, attended] = [x, attended].map(|all| wanted.map_or(all, |wanted| all.gather(wanted)));
        let x = self.attention_norm.forward(g, self.attention.merge(attended) + x);
        self.output_norm.forward(g, self.down.forward(self.up.forward(x).gelu()) + x)
    }
}

/// A cross-encoder's head, on `[CLS]`. It is too small to be worth quantising.
struct Classifier {
    pooler: Linear,
    output: Linear,
}

impl Classifier {
    fn load(loader: &Loader, config: &Config, names: &Names) -> Result<Self> {
        let loader = loader.quantize(DType::F32);
        Ok(Self {
            pooler: Linear::load(&loader.at(names.pooler), [config.width, config.width])?,
            output: Linear::load(&loader.at(names.classifier), [1, config.width])?,
        })
    }

    /// `[sequences, width]` to `[sequences, 1]`.
    fn forward<'g>(&self, cls: Tensor<'g>) -> Tensor<'g> {
        self.output.forward(self.pooler.forward(cls).tanh())
    }
}
