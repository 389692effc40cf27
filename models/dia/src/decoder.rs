//! The audio decoder. One step takes a row of codes and gives the next row's logits twice, for guidance: in batch row 0
//! with the text, and in batch row 1 with a blank text.

use ggml_nn::{GatedMlp, RmsNorm};
use ggml_rs::{Graph, Index, Mask, Matrix, Result, Rope, State, Table, Tensor, Weight};

use crate::config::{Config, Heads};
use crate::encoder::{SelfAttention, UNSCALED};
use crate::layout::{Attention, Weights};

/// The conditional row and the blank one.
pub(crate) const BATCH: usize = 2;

/// One layer's memory. Each state is `[rows, heads, head_size]`.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    /// The conditional row's past, then the blank row's.
    pub(crate) audio: [State; 2],
    pub(crate) text: [State; 2],
}

/// The inputs of one step.
#[derive(Clone, Copy)]
pub(crate) struct Step<'g> {
    /// `channel * vocabulary + code`, for each channel.
    pub(crate) codes: Index<'g>,
    pub(crate) position: Index<'g>,
    /// Where each batch row's key and value go in the cache.
    pub(crate) slots: Index<'g>,
    /// How much of the past is read. The mask hides what is not written yet.
    pub(crate) window: usize,
    pub(crate) audio_mask: Mask<'g>,
    pub(crate) text_mask: Mask<'g>,
    pub(crate) cross_rope: bool,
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
        Ok(Self {
            query: weights.inputs(Attention::Cross, "q", config.cross, config.decoder.width)?,
            key_value: weights.inputs(Attention::Cross, "kv", config.cross, config.encoder.width)?,
            output: weights.output(Attention::Cross, config.cross)?,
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

    fn forward<'g>(&self, x: Tensor<'g>, text: &[State; 2], step: Step<'g>) -> Tensor<'g> {
        let q = x.linear(&self.query).split_last(self.heads.size);
        let q = if step.cross_rope { q.rope(step.position, &self.rope) } else { q };
        let [k, v] = text.each_ref().map(|state| x.graph().state(state).reshape([&[1], state.shape()].concat()));
        q.attend(k, v, Some(step.text_mask), UNSCALED).merge_last().linear(&self.output)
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

    /// `x` is `[BATCH, 1, width]`. `blank` is what cross-attention gives for the blank text.
    fn forward<'g>(&self, x: Tensor<'g>, cache: &Cache, blank: &Weight, step: Step<'g>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(self.attention_norm.forward(x), step.position);
        let (k, v) = (remember(&cache.audio[0], k, step), remember(&cache.audio[1], v, step));
        let x = x + self.attention.merge(q.attend(k, v, Some(step.audio_mask), UNSCALED));

        let conditional = self.cross_norm.forward(x.narrow(0, 0..1));
        let x = x + self.cross.forward(conditional, &cache.text, step).concat(blank, 0);

        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}

/// Appends this step's keys or values to their past, and gives the window: `[BATCH, window, heads, head_size]`.
fn remember<'g>(past: &State, new: Tensor<'g>, step: Step<'g>) -> Tensor<'g> {
    let [_, _, heads, size] = new.dims();
    let all = new.graph().write_rows(past, step.slots, new.reshape([BATCH, heads, size]));
    all.reshape([BATCH, past.shape()[0] / BATCH, heads, size]).narrow(1, 0..step.window)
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
            embeddings: weights.code_embeddings(config.delays.len())?,
            layers: weights.layers().map(|layer| Layer::load(&layer, config)).collect::<Result<_>>()?,
            norm: weights.norm("norm")?,
            head: weights.head(config.delays.len())?,
        })
    }

    /// Whether the layers' matrices are unrounded, so that the caches should be too.
    pub(crate) fn is_f32(&self) -> bool {
        self.layers.iter().all(|layer| layer.cross.query.dtype() == ggml_rs::DType::F32)
    }

    /// `[BATCH, 1, channels * vocabulary]`.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, caches: &[Cache], blanks: &[Weight], step: Step<'g>) -> Tensor<'g> {
        let [_, width] = self.embeddings.shape();
        let mut x = g.look_up(&self.embeddings, step.codes).sum(0).expand([BATCH, 1, width]);
        for ((layer, cache), blank) in self.layers.iter().zip(caches).zip(blanks) {
            x = layer.forward(x, cache, blank, step);
        }
        self.norm.forward(x).linear(&self.head)
    }
}
