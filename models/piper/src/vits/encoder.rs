//! The text encoder: a transformer with relative positions, from phoneme ids to a normal distribution for each.

use ggml_common::Result;
use ggml_nn::{Conv1d, LayerNorm};
use ggml_rs::{Graph, Index, Loader, Table, Tensor, Weight};

use super::layers::{conv, count, norm, refuse_tensor, sizes};

const MAX_HEADS: usize = 4;
const MAX_OFFSETS: usize = 65;

#[derive(Debug)]
pub(crate) struct TextEncoder {
    embedding: Table,
    layers: Vec<Layer>,
    project: Conv1d,
    /// The number of latent channels.
    pub(crate) latents: usize,
}

impl TextEncoder {
    pub(super) fn load(loader: &Loader) -> Result<Self> {
        let [symbols, width] = sizes(loader, "emb.weight")?;
        let latents = sizes::<3>(loader, "proj.weight")?[0].div_ceil(4) * 2;
        let depth = count(loader, |layer| format!("encoder.attn_layers.{layer}.emb_rel_k"))?;
        Ok(Self {
            embedding: loader.table("emb.weight", [symbols, width])?,
            layers: (0..depth).map(|layer| Layer::load(&loader.at("encoder"), layer, width)).collect::<Result<_>>()?,
            project: conv(&loader.at("proj"), width, 2 * latents)?,
            latents,
        })
    }

    pub(crate) fn symbols(&self) -> usize {
        self.embedding.shape()[0]
    }

    pub(super) fn width(&self) -> usize {
        self.embedding.shape()[1]
    }

    /// The hidden states `[ids, width]`, and the prior's means and deviations, both `[ids, latents]`.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, ids: Index<'g>) -> [Tensor<'g>; 3] {
        let x = g.look_up(&self.embedding, ids) * (self.width() as f32).sqrt();
        let x = self.layers.iter().fold(x, |x, layer| layer.forward(x));
        let [means, log_deviations] = self.project.forward(x).split(-1, [self.latents; 2]);
        [x, means, log_deviations.exp()]
    }
}

#[derive(Debug)]
struct Layer {
    attention: Attention,
    attention_norm: LayerNorm,
    up: Conv1d,
    down: Conv1d,
    output_norm: LayerNorm,
}

impl Layer {
    fn load(loader: &Loader, index: usize, width: usize) -> Result<Self> {
        let part = |name| loader.at(name).at(index);
        let [inner, _, _] = sizes(&part("ffn_layers"), "conv_1.weight")?;
        Ok(Self {
            attention: Attention::load(&part("attn_layers"), width)?,
            attention_norm: norm(&part("norm_layers_1"), width)?,
            up: conv(&part("ffn_layers").at("conv_1"), width, inner)?,
            down: conv(&part("ffn_layers").at("conv_2"), inner, width)?,
            output_norm: norm(&part("norm_layers_2"), width)?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let x = self.attention_norm.forward(x + self.attention.forward(x));
        self.output_norm.forward(x + self.down.forward(self.up.forward(x).relu()))
    }
}

/// Self-attention with a learned key and value for each nearby offset (Shaw et al., 2018).
#[derive(Debug)]
struct Attention {
    query: Conv1d,
    key: Conv1d,
    value: Conv1d,
    output: Conv1d,
    /// `[offsets, head_dim]`, as is the next. The heads share them.
    offset_keys: Weight,
    offset_values: Weight,
}

impl Attention {
    fn load(loader: &Loader, width: usize) -> Result<Self> {
        let [_, offsets, head_dim] = sizes(loader, "emb_rel_k")?;
        let heads_fit = width.is_multiple_of(head_dim) && width / head_dim <= MAX_HEADS;
        if !heads_fit || offsets.is_multiple_of(2) || offsets > MAX_OFFSETS {
            return Err(refuse_tensor(loader, "emb_rel_k", &format!("does not suit attention of width {width}")));
        }
        let projection = |name| conv(&loader.at(name), width, width);
        Ok(Self {
            query: projection("conv_q")?,
            key: projection("conv_k")?,
            value: projection("conv_v")?,
            output: projection("conv_o")?,
            offset_keys: loader.weight("emb_rel_k", [offsets, head_dim])?,
            offset_values: loader.weight("emb_rel_v", [offsets, head_dim])?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let offset_keys = x.graph().weight(&self.offset_keys);
        let [offsets, head_dim] = offset_keys.dims();
        let by_head = |conv: &Conv1d| conv.forward(x).split_last(head_dim).transpose(0, 1); // [heads, ids, head_dim]
        let (q, k, v) = (by_head(&self.query) / (head_dim as f32).sqrt(), by_head(&self.key), by_head(&self.value));

        let scores = q.matmul(k.transpose(1, 2)) + onto_band(q.matmul(offset_keys.transpose(0, 1)));
        let weights = scores.softmax(); // [heads, ids, ids]
        let mixed = weights.matmul(v) + band_of(weights, offsets).matmul(&self.offset_values);
        self.output.forward(mixed.transpose(0, 1).merge_last())
    }
}

/// Lays `[heads, ids, offsets]` along the diagonal of `[heads, ids, ids]`, with zeros elsewhere.
///
/// Reading rows back one shorter than they were written moves row `i` to the right by `i`.
fn onto_band(x: Tensor<'_>) -> Tensor<'_> {
    let [heads, ids, offsets] = x.dims();
    let (side, row) = (offsets / 2, ids + offsets - 1);
    let flat = x.pad(-1, 0, ids).merge_last().narrow(-1, 0..ids * row);
    flat.reshape([heads, ids, row]).narrow(-1, side..side + ids)
}

/// The reverse of [`onto_band`].
fn band_of(x: Tensor<'_>, offsets: usize) -> Tensor<'_> {
    let [heads, ids, _] = x.dims();
    let flat = x.pad(-1, offsets / 2, offsets / 2).merge_last().pad(-1, 0, ids);
    flat.reshape([heads, ids, ids + offsets]).narrow(-1, 0..offsets)
}
