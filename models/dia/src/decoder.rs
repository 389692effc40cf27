//! The audio decoder. One step takes a row of codes for each stream, and gives the next row's logits twice, for guidance:
//! with the text, and with a blank text. A step may also take many rows, to hear an audio prompt.

use ggml_nn::{Attention, CacheWindow, EmbeddingBag, GatedMlp, Heads, KvCache, RmsNorm};
use ggml_rs::{Graph, Index, Matrix, Result, Rope, Table, Tensor, Weight};

use crate::config::Config;
use crate::encoder::UNSCALED;
use crate::weights::{AttentionKind, Weights};

/// The rows of one stream: the conditional one and the blank one.
pub(crate) const GUIDANCE: usize = 2;

/// One layer's caches.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    /// For each stream, the conditional row's past and then the blank row's.
    pub(crate) audio: KvCache,
    pub(crate) text: KvCache,
}

/// The inputs of one step.
pub(crate) struct Step<'g> {
    /// The rows of codes that each stream feeds.
    pub(crate) tokens: usize,
    /// `channel * vocabulary + code`, for each stream, token and channel.
    pub(crate) codes: Index<'g>,
    /// For each stream, guidance row and token, as are the rows, where its key and value go in the cache.
    pub(crate) positions: Index<'g>,
    pub(crate) rows: Index<'g>,
    /// For each stream and token, if cross-attention has RoPE.
    pub(crate) cross_positions: Option<Index<'g>>,
    pub(crate) audio: CacheWindow<'g>,
    pub(crate) text: CacheWindow<'g>,
}

#[derive(Debug)]
pub(crate) struct CrossAttention {
    query: Matrix,
    key_value: Matrix,
    output: Matrix,
    heads: Heads,
    rope: Rope,
}

impl CrossAttention {
    fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let input = |part, width| weights.input(AttentionKind::Cross, part, config.cross, width);
        Ok(Self {
            query: weights.matrix([input('q', config.decoder.width)])?,
            key_value: weights.matrix(['k', 'v'].map(|part| input(part, config.encoder.width)))?,
            output: weights.matrix([weights.output(AttentionKind::Cross, config.cross)])?,
            heads: config.cross,
            rope: Rope::new(config.decoder.rope_base),
        })
    }

    /// The keys and values of an encoded text, each `[bytes, heads, head_size]`.
    pub(crate) fn read<'g>(&self, text: Tensor<'g>, rotate_by: Option<Index<'g>>) -> [Tensor<'g>; 2] {
        let [k, v] = text.linear(&self.key_value).split_last(self.heads.size).split(-2, [self.heads.kv; 2]);
        [rotate_by.map_or(k, |positions| k.rope(positions, &self.rope)), v]
    }

    /// The layer's output for an encoded text of one byte, which no query can change.
    pub(crate) fn output_for_one<'g>(&self, text: Tensor<'g>) -> Tensor<'g> {
        let (Heads { query, kv, size }, [_, v]) = (self.heads, self.read(text, None));
        v.reshape([kv, 1, size]).expand([kv, query / kv, size]).reshape([1, 1, query * size]).linear(&self.output)
    }

    /// `[streams * tokens, width]` to the same.
    fn forward<'g>(&self, x: Tensor<'g>, text: &KvCache, step: &Step<'g>) -> Tensor<'g> {
        let q = x.linear(&self.query).split_last(self.heads.size);
        let q = step.cross_positions.map_or(q, |positions| q.rope(positions, &self.rope));
        step.text.attend(q, text.read(x.graph()), UNSCALED).merge_last().linear(&self.output)
    }
}

#[derive(Debug)]
pub(crate) struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    rope: Rope,
    cross_norm: RmsNorm,
    pub(crate) cross: CrossAttention,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
}

impl Layer {
    fn load(weights: &Weights, config: &Config) -> Result<Self> {
        Ok(Self {
            attention_norm: weights.norm("pre_sa_norm")?,
            attention: weights.self_attention(AttentionKind::Decoder)?,
            rope: Rope::new(config.decoder.rope_base),
            cross_norm: weights.norm("pre_ca_norm")?,
            cross: CrossAttention::load(weights, config)?,
            mlp_norm: weights.norm("pre_mlp_norm")?,
            mlp: weights.mlp()?,
        })
    }

    /// `x` is `[streams, GUIDANCE * tokens, width]`. `blank` is what cross-attention gives for the blank text.
    fn forward<'g>(&self, x: Tensor<'g>, cache: &Cache, blank: &Weight, step: &Step<'g>) -> Tensor<'g> {
        let shape @ [streams, rows, width] = x.dims();
        let normed = self.attention_norm.forward(x).reshape([streams * rows, width]);
        let [q, k, v] = self.attention.project_rotated(normed, step.positions, &self.rope);
        let attended = step.audio.attend(q, cache.audio.write(step.rows, [k, v]), UNSCALED);
        let x = x + self.attention.merge(attended).reshape(shape);

        let [conditional, unguided] = x.split(1, [step.tokens; 2]);
        let normed = self.cross_norm.forward(conditional.reshape([streams * step.tokens, width]));
        let conditional = conditional + self.cross.forward(normed, &cache.text, step).reshape(conditional.shape());
        let x = conditional.merge_last().concat((unguided + blank).merge_last(), -1).reshape(shape);

        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}

#[derive(Debug)]
pub(crate) struct Decoder {
    embeddings: EmbeddingBag,
    pub(crate) layers: Vec<Layer>,
    norm: RmsNorm,
    head: Matrix,
}

impl Decoder {
    pub(crate) fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let table = Table::new(weights.device(), weights.code_embeddings(config.delays.len())?)?;
        Ok(Self {
            embeddings: EmbeddingBag { table, size: config.delays.len() },
            layers: weights.layers().map(|layer| Layer::load(&layer, config)).collect::<Result<_>>()?,
            norm: weights.norm("norm")?,
            head: weights.matrix([weights.head(config.delays.len())])?,
        })
    }

    /// Whether the layers' matrices are unrounded, so that the caches should be too.
    pub(crate) fn is_f32(&self) -> bool {
        self.layers.iter().all(|layer| layer.cross.query.dtype() == ggml_rs::DType::F32)
    }

    /// `[streams, GUIDANCE * tokens, channels * vocabulary]`.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, caches: &[Cache], blanks: &[Weight], step: &Step<'g>) -> Tensor<'g> {
        let summed = self.embeddings.forward(g, step.codes);
        let [streams, tokens, width] = [step.text.slots.len(), step.tokens, summed.dim(-1)];
        let summed = summed.reshape([streams, 1, tokens, width]);
        let mut x = summed.expand([streams, GUIDANCE, tokens, width]).reshape([streams, GUIDANCE * tokens, width]);
        for ((layer, cache), blank) in self.layers.iter().zip(caches).zip(blanks) {
            x = layer.forward(x, cache, blank, step);
        }
        self.norm.forward(x).linear(&self.head)
    }
}
