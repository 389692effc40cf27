//! The audio decoder. One step takes a row of codes for each stream, and gives the next row's logits twice, for guidance:
//! with the text, and with a blank text. A step may also take many rows, to hear an audio prompt.

use ggml_nn::{GatedMlp, RmsNorm};
use ggml_rs::{Graph, Index, Mask, Matrix, Result, Rope, State, Table, Tensor, Weight};

use crate::config::{Config, Heads};
use crate::encoder::{SelfAttention, UNSCALED};
use crate::layout::{Attention, Weights};
use crate::runner::{Extent, Pass};

/// The rows of one stream: the conditional one and the blank one.
pub(crate) const GUIDANCE: usize = 2;

/// One layer's keys and values, each `[rows, heads, head_size]`.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    /// For each stream, the conditional row's past and then the blank row's.
    pub(crate) audio: [State; 2],
    pub(crate) text: [State; 2],
}

/// The inputs of one step.
#[derive(Clone, Copy)]
pub(crate) struct Step<'g> {
    pub(crate) pass: Pass,
    pub(crate) capacity: Extent,
    /// `channel * vocabulary + code`, for each stream, token and channel.
    pub(crate) codes: Index<'g>,
    /// For each stream, guidance row and token, as are the slots, where its key and value go in the cache.
    pub(crate) positions: Index<'g>,
    pub(crate) slots: Index<'g>,
    /// For each stream and token, if cross-attention has RoPE.
    pub(crate) cross_positions: Option<Index<'g>>,
    pub(crate) audio_mask: Mask<'g>,
    pub(crate) text_mask: Mask<'g>,
}

impl<'g> Step<'g> {
    /// What it reads of a cache in which each stream has `each` sequences, with room for `capacity` rows:
    /// `[sequences, window, heads, head_size]`.
    fn window(self, cache: Tensor<'g>, each: usize, window: usize, capacity: usize) -> Tensor<'g> {
        let ([rows, heads, size], Pass { first, used, .. }) = (cache.dims(), self.pass);
        let sequences = cache.reshape([rows / capacity, capacity, heads, size]);
        sequences.narrow(0, first * each..(first + used.streams) * each).narrow(1, 0..window)
    }

    /// `[sequences * tokens, heads, head_size]`, by sequence.
    fn queries(self, q: Tensor<'g>) -> Tensor<'g> {
        let [count, heads, size] = q.dims();
        q.reshape([count / self.pass.tokens, self.pass.tokens, heads, size])
    }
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
        let input = |part, width| weights.input(Attention::Cross, part, config.cross, width);
        Ok(Self {
            query: weights.matrix([input('q', config.decoder.width)])?,
            key_value: weights.matrix(['k', 'v'].map(|part| input(part, config.encoder.width)))?,
            output: weights.matrix([weights.output(Attention::Cross, config.cross)])?,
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

    /// `[streams * tokens, width]` to `[streams, tokens, width]`.
    fn forward<'g>(&self, x: Tensor<'g>, text: &[State; 2], step: Step<'g>) -> Tensor<'g> {
        let q = x.linear(&self.query).split_last(self.heads.size);
        let q = step.cross_positions.map_or(q, |positions| q.rope(positions, &self.rope));
        let [k, v] = text
            .each_ref()
            .map(|state| step.window(x.graph().state(state), 1, step.pass.used.text, step.capacity.text));
        step.queries(q).attend(k, v, Some(step.text_mask), UNSCALED).merge_last().linear(&self.output)
    }
}

#[derive(Debug)]
pub(crate) struct Layer {
    attention_norm: RmsNorm,
    attention: SelfAttention,
    cross_norm: RmsNorm,
    pub(crate) cross: CrossAttention,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
}

impl Layer {
    fn load(weights: &Weights, config: &Config) -> Result<Self> {
        Ok(Self {
            attention_norm: weights.norm("pre_sa_norm")?,
            attention: SelfAttention::load(weights, Attention::Decoder, config.decoder)?,
            cross_norm: weights.norm("pre_ca_norm")?,
            cross: CrossAttention::load(weights, config)?,
            mlp_norm: weights.norm("pre_mlp_norm")?,
            mlp: weights.mlp()?,
        })
    }

    /// `x` is `[streams, GUIDANCE * tokens, width]`. `blank` is what cross-attention gives for the blank text.
    fn forward<'g>(&self, x: Tensor<'g>, cache: &Cache, blank: &Weight, step: Step<'g>) -> Tensor<'g> {
        let (g, shape @ [streams, rows, width], tokens) = (x.graph(), x.dims(), step.pass.tokens);
        let normed = self.attention_norm.forward(x).reshape([streams * rows, width]);
        let [q, k, v] = self.attention.project(normed, step.positions);
        let remember = |past, new| {
            step.window(g.write_rows(past, step.slots, new), GUIDANCE, step.pass.used.audio, step.capacity.audio)
        };
        let (k, v) = (remember(&cache.audio[0], k), remember(&cache.audio[1], v));
        let x = x + self.attention.merge(step.queries(q).attend(k, v, Some(step.audio_mask), UNSCALED)).reshape(shape);

        let conditional = self.cross_norm.forward(x.narrow(1, 0..tokens).reshape([streams * tokens, width]));
        let blank = g.weight(blank).expand([streams, tokens, width]);
        let x = x + self.cross.forward(conditional, &cache.text, step).concat(blank, 1);

        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}

#[derive(Debug)]
pub(crate) struct Decoder {
    embeddings: Table,
    pub(crate) layers: Vec<Layer>,
    norm: RmsNorm,
    head: Matrix,
}

impl Decoder {
    pub(crate) fn load(weights: &Weights, config: &Config) -> Result<Self> {
        Ok(Self {
            embeddings: Table::new(weights.device(), weights.code_embeddings(config.delays.len())?)?,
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
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, caches: &[Cache], blanks: &[Weight], step: Step<'g>) -> Tensor<'g> {
        let ([_, width], streams, tokens) = (self.embeddings.shape(), step.pass.used.streams, step.pass.tokens);
        let by_channel = [streams * tokens, step.codes.count() / (streams * tokens), width];
        let summed =
            g.look_up(&self.embeddings, step.codes).reshape(by_channel).sum(1).reshape([streams, 1, tokens, width]);
        let mut x = summed.expand([streams, GUIDANCE, tokens, width]).reshape([streams, GUIDANCE * tokens, width]);
        for ((layer, cache), blank) in self.layers.iter().zip(caches).zip(blanks) {
            x = layer.forward(x, cache, blank, step);
        }
        self.norm.forward(x).linear(&self.head)
    }
}
