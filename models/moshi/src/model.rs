//! The network. Once a frame, the temporal transformer hears 17 tokens and predicts the next text token. The depformer
//! then predicts the frame's codes one after another, with other weights for each.

use ggml_nn::{GatedMlp, RmsNorm};
use ggml_rs::{
    DType, Device, Graph, HostTensor, Index, Loader, Mask, Matrix, Pairing, Result, Rope, State, Table, Tensor,
};

use crate::config::{Config, Stack};
use crate::layout::{Layout, Projection};
use crate::streams::{CODEBOOKS, STREAMS};

const NORM_EPS: f32 = 1e-8;

#[derive(Debug)]
struct Layer {
    attention_norm: RmsNorm,
    query_key_value: Matrix,
    output: Matrix,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
    sizes: Stack,
}

impl Layer {
    fn load(layer: &Loader, gating: &Loader, [query_key_value, output]: [Matrix; 2], sizes: Stack) -> Result<Self> {
        let Stack { width, hidden, .. } = sizes;
        Ok(Self {
            attention_norm: norm(&layer.at("norm1"), width)?,
            query_key_value,
            output,
            mlp_norm: norm(&layer.at("norm2"), width)?,
            mlp: GatedMlp::new(
                gating.matrix("linear_in.weight", [2 * hidden, width])?,
                gating.matrix("linear_out.weight", [width, hidden])?,
            ),
            sizes,
        })
    }

    /// `x` is `[rows, width]`. `attend` gets the heads of the queries, keys and values as `[rows, 3 * heads, size]`.
    fn forward<'g>(&self, x: Tensor<'g>, attend: impl FnOnce(Tensor<'g>) -> Tensor<'g>) -> Tensor<'g> {
        let heads = self.attention_norm.forward(x).linear(&self.query_key_value).split_last(self.sizes.head_size());
        let x = attend(heads).reshape(x.dims::<2>()).linear(&self.output) + x;
        self.mlp.forward(self.mlp_norm.forward(x)) + x
    }

    fn matrices(&self) -> [&Matrix; 4] {
        let [gate_up, down] = self.mlp.matrices();
        [&self.query_key_value, &self.output, gate_up, down]
    }
}

fn norm(loader: &Loader, width: usize) -> Result<RmsNorm> {
    Ok(RmsNorm::new(loader.weight("alpha", [width])?, NORM_EPS))
}

fn attention_scale(head_size: usize) -> f32 {
    (head_size as f32).sqrt().recip()
}

/// The calls that a graph computes: neighbouring slots of the caches, which attention reads in place as one batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lanes {
    pub(crate) first: usize,
    pub(crate) count: usize,
}

impl Lanes {
    pub(crate) fn slots(self) -> std::ops::Range<usize> {
        self.first..self.first + self.count
    }

    /// The first `used` rows of these slots, in a cache where each has `rows`: `[lanes, used, heads, size]`.
    fn window(self, cache: Tensor<'_>, rows: usize, used: usize) -> Tensor<'_> {
        let [all, heads, size] = cache.dims();
        cache.reshape([all / rows, rows, heads, size]).narrow(0, self.slots()).narrow(1, 0..used)
    }
}

/// Where the rows of a temporal step stand in time and in the ring.
#[derive(Clone, Copy)]
pub(crate) struct Places<'g> {
    pub(crate) lanes: Lanes,
    /// The rows of each slot's ring, and how many of them are read.
    pub(crate) ring: usize,
    pub(crate) window: usize,
    pub(crate) positions: Index<'g>,
    pub(crate) rows: Index<'g>,
    pub(crate) mask: Mask<'g>,
}

#[derive(Debug)]
pub(crate) struct Temporal {
    /// The tables of all streams, end to end.
    pub(crate) embeddings: Table,
    layers: Vec<Layer>,
    rope: Rope,
    norm: RmsNorm,
    text_head: Matrix,
    /// The input projections of all depformer steps.
    to_depth: Matrix,
}

impl Temporal {
    fn load(root: &Loader, layout: Layout, config: &Config) -> Result<Self> {
        let (sizes @ Stack { width, .. }, finer) = (config.temporal, root.finer());
        let table = |stream: usize| {
            let name = stream.checked_sub(1).map_or("text_emb.weight".into(), |at| format!("emb.{at}.weight"));
            finer.convert(root.read(&name, [config.start_token(stream) as usize + 1, width])?)
        };
        let layer = |index| {
            let layer = root.at("transformer.layers").at(index);
            let projection = |part: Projection| part.load(&layer.at("self_attn"), 0, width);
            Layer::load(&layer, &layer.at("gating"), [projection(Projection::In)?, projection(Projection::Out)?], sizes)
        };
        let to_depth = |step| root.convert(root.read(&layout.input(step), [config.depth.width, width])?);
        let mut rope = Rope::new(config.rope_base);
        rope.pairing = Pairing::Neighbours;
        Ok(Self {
            embeddings: Table::new(root.device(), joined((0..STREAMS).map(table))?)?,
            layers: (0..sizes.layers).map(layer).collect::<Result<_>>()?,
            rope,
            norm: norm(&root.at("out_norm"), width)?,
            text_head: finer.matrix("text_linear.weight", [config.text_tokens, width])?,
            to_depth: Matrix::new(root.device(), joined((0..CODEBOOKS).map(to_depth))?)?,
        })
    }

    /// Sums the embeddings of each row's 17 tokens: `[rows, width]`.
    pub(crate) fn embed<'g>(&self, g: Graph<'g>, ids: Index<'g>) -> Tensor<'g> {
        let ([_, width], rows) = (self.embeddings.shape(), ids.count() / STREAMS);
        g.look_up(&self.embeddings, ids).reshape([rows, STREAMS, width]).sum(1).reshape([rows, width])
    }

    /// `[lanes * frames, width]` to the same. `caches` has each layer's keys and values.
    pub(crate) fn forward<'g>(&self, x: Tensor<'g>, caches: &[[State; 2]], places: Places<'g>) -> Tensor<'g> {
        let (g, Places { lanes, ring, window, .. }) = (x.graph(), places);
        self.layers.iter().zip(caches).fold(x, |x, (layer, [keys, values])| {
            layer.forward(x, |all| {
                let (heads, [rows, _, size]) = (layer.sizes.heads, all.dims());
                let [query_key, v] = all.split(1, [2 * heads, heads]);
                let [q, k] = query_key.rope(places.positions, &self.rope).split(1, [heads, heads]);
                let remember = |cache, new| lanes.window(g.write_rows(cache, places.rows, new), ring, window);
                let (k, v) = (remember(keys, k), remember(values, v));
                let q = q.reshape([lanes.count, rows / lanes.count, heads, size]);
                q.attend(k, v, Some(places.mask), attention_scale(size))
            })
        })
    }

    /// The text's logits, and what the depformer's steps start from: `[lanes, codebooks, depformer's width]`.
    pub(crate) fn heads<'g>(&self, x: Tensor<'g>) -> [Tensor<'g>; 2] {
        let x = self.norm.forward(x);
        [x.linear(&self.text_head), x.linear(&self.to_depth).split_last(self.to_depth.shape()[0] / CODEBOOKS)]
    }
}

/// The depformer's weights for one codebook.
#[derive(Debug)]
pub(crate) struct DepthStep {
    step: usize,
    pub(crate) embedding: Table,
    layers: Vec<Layer>,
    head: Matrix,
}

impl DepthStep {
    fn load_all(root: &Loader, layout: Layout, config: &Config) -> Result<Vec<Self>> {
        let sizes @ Stack { width, .. } = config.depth;
        let without_layers = |step| {
            let embedding = root.table(&layout.embedding(step), [config.start_token(step) as usize + 1, width])?;
            let head = root.finer().matrix(&layout.head(step), [config.codes, width])?;
            Ok(Self { step, embedding, layers: Vec::new(), head })
        };
        let mut steps = (0..CODEBOOKS).map(without_layers).collect::<Result<Vec<_>>>()?;
        for layer in 0..sizes.layers {
            let by_step = |part| layout.by_step(root, layer, part, width);
            let projections = by_step(Projection::In)?.into_iter().zip(by_step(Projection::Out)?);
            for (Self { step, layers, .. }, projections) in steps.iter_mut().zip(projections) {
                let (scope, gating) = (root.at(layout.layer(*step, layer)), root.at(layout.gating(*step, layer)));
                layers.push(Layer::load(&scope, &gating, projections.into(), sizes)?);
            }
        }
        Ok(steps)
    }

    /// The logits of this codebook, `[lanes, codes]`, given the token that each lane drew last. `starts` is from
    /// [`Temporal::heads`]. A cache holds the heads of the keys and then those of the values, for this frame's steps.
    pub(crate) fn forward<'g>(
        &self,
        starts: Tensor<'g>,
        drawn: Index<'g>,
        caches: &[State],
        lanes: Lanes,
    ) -> Tensor<'g> {
        let (g, step) = (starts.graph(), self.step);
        let rows = g.constant_indices(lanes.slots().map(|slot| (slot * CODEBOOKS + step) as u32));
        let x = g.look_up(&self.embedding, drawn) + starts.narrow(1, step..step + 1).merge_last();
        let x = self.layers.iter().zip(caches).fold(x, |x, (layer, cache)| {
            layer.forward(x, |all| {
                let (heads, size) = (layer.sizes.heads, layer.sizes.head_size());
                let [q, key_value] = all.split(1, [heads, 2 * heads]);
                let past = lanes.window(g.write_rows(cache, rows, key_value), CODEBOOKS, step + 1);
                let [k, v] = past.split(2, [heads, heads]);
                q.reshape([lanes.count, 1, heads, size]).attend(k, v, None, attention_scale(size))
            })
        });
        x.linear(&self.head)
    }
}

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) config: Config,
    pub(crate) device: Device,
    pub(crate) temporal: Temporal,
    pub(crate) depth: Vec<DepthStep>,
}

impl Model {
    pub(crate) fn load(root: &Loader, layout: Layout, config: Config) -> Result<Self> {
        let (temporal, depth) = (Temporal::load(root, layout, &config)?, DepthStep::load_all(root, layout, &config)?);
        Ok(Self { config, device: root.device().clone(), temporal, depth })
    }

    /// The type of most matrices.
    pub(crate) fn dtype(&self) -> DType {
        self.temporal.layers[0].query_key_value.dtype()
    }

    /// The bytes of the matrices that a frame reads, as they are or as they would be if loaded as `dtype`.
    pub(crate) fn frame_bytes(&self, dtype: Option<DType>) -> Result<u64> {
        let layers = self.temporal.layers.iter().chain(self.depth.iter().flat_map(|step| &step.layers));
        let body = layers.flat_map(Layer::matrices).chain([&self.temporal.to_depth]).map(|matrix| (matrix, dtype));
        let heads = self.depth.iter().map(|step| &step.head).chain([&self.temporal.text_head]);
        let bytes = |(matrix, dtype): (&Matrix, Option<DType>)| {
            let [rows, width] = matrix.shape();
            let dtype = dtype.map_or(matrix.dtype(), |dtype| dtype.fitting(width));
            let row = HostTensor::from_f32("a row", [width], &vec![0.0; width])?.convert(dtype, 1)?;
            Ok(rows as u64 * row.bytes().len() as u64)
        };
        body.chain(heads.map(|matrix| (matrix, dtype.map(DType::finer)))).map(bytes).sum()
    }
}

fn joined(parts: impl Iterator<Item = Result<HostTensor>>) -> Result<HostTensor> {
    HostTensor::concat(parts.collect::<Result<Vec<_>>>()?)
}
