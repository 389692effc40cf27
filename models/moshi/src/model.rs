//! The network. Once a frame, the temporal transformer hears 17 tokens and predicts the next text token. The depformer
//! then predicts the frame's codes one after another, with other weights for each.

use ggml_nn::{Attention, CacheWindow, EmbeddingBag, GatedMlp, KvCache, RmsNorm, concat_rows};
use ggml_rs::{DType, Device, HostTensor, Index, Loader, Matrix, Pairing, Result, Rope, State, Table, Tensor};

use crate::config::{Config, Stack};
use crate::frame::{CODEBOOKS, STREAMS};
use crate::layout::{Layout, Projection};

const NORM_EPS: f32 = 1e-8;

#[derive(Debug)]
struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
}

impl Layer {
    fn load(layer: &Loader, gating: &Loader, [qkv, output]: [Matrix; 2], sizes: Stack) -> Result<Self> {
        let Stack { width, hidden, .. } = sizes;
        Ok(Self {
            attention_norm: norm(&layer.at("norm1"), width)?,
            attention: Attention::new(qkv, output, sizes.heads),
            mlp_norm: norm(&layer.at("norm2"), width)?,
            mlp: GatedMlp::new(
                gating.matrix("linear_in.weight", [2 * hidden, width])?,
                gating.matrix("linear_out.weight", [width, hidden])?,
            ),
        })
    }

    /// `x` is `[rows, width]`. `attend` takes it normalised, and gives `[rows, heads, head_size]`.
    fn forward<'g>(&self, x: Tensor<'g>, attend: impl FnOnce(&Attention, Tensor<'g>) -> Tensor<'g>) -> Tensor<'g> {
        let x = self.attention.merge(attend(&self.attention, self.attention_norm.forward(x))) + x;
        self.mlp.forward(self.mlp_norm.forward(x)) + x
    }

    fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.attention.matrices().chain(self.mlp.matrices())
    }
}

fn norm(loader: &Loader, width: usize) -> Result<RmsNorm> {
    Ok(RmsNorm::new(loader.weight("alpha", [width])?, NORM_EPS))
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
}

/// The inputs of a temporal step: each token's position and its row in the caches, and what it attends to.
pub(crate) struct Step<'g> {
    pub(crate) positions: Index<'g>,
    pub(crate) rows: Index<'g>,
    pub(crate) window: CacheWindow<'g>,
}

#[derive(Debug)]
pub(crate) struct Temporal {
    /// Sums the embeddings of a frame's 17 tokens.
    pub(crate) embeddings: EmbeddingBag,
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
            let load = |part: Projection| part.load(&layer.at("self_attn"), 0, width);
            Layer::load(&layer, &layer.at("gating"), [load(Projection::QKV)?, load(Projection::OUTPUT)?], sizes)
        };
        let to_depth = |step| root.convert(root.read(&layout.input(step), [config.depth.width, width])?);
        let table = Table::new(root.device(), concat_rows((0..STREAMS).map(table))?)?;
        let mut rope = Rope::new(config.rope_base);
        rope.pairing = Pairing::Neighbours;
        Ok(Self {
            embeddings: EmbeddingBag { table, size: STREAMS },
            layers: (0..sizes.layers).map(layer).collect::<Result<_>>()?,
            rope,
            norm: norm(&root.at("out_norm"), width)?,
            text_head: finer.matrix("text_linear.weight", [config.text_tokens, width])?,
            to_depth: Matrix::new(root.device(), concat_rows((0..CODEBOOKS).map(to_depth))?)?,
        })
    }

    /// `[lanes * frames, width]` to the same.
    pub(crate) fn forward<'g>(&self, x: Tensor<'g>, caches: &[KvCache], step: &Step<'g>) -> Tensor<'g> {
        self.layers.iter().zip(caches).fold(x, |x, (layer, cache)| {
            layer.forward(x, |attention, x| {
                let [q, k, v] = attention.project_rotated(x, step.positions, &self.rope);
                step.window.attend(q, cache.write(step.rows, [k, v]), attention.heads.scale())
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
            let projections = by_step(Projection::QKV)?.into_iter().zip(by_step(Projection::OUTPUT)?);
            for (Self { step, layers, .. }, projections) in steps.iter_mut().zip(projections) {
                let (scope, gating) = (root.at(layout.layer(*step, layer)), root.at(layout.gating(*step, layer)));
                layers.push(Layer::load(&scope, &gating, projections.into(), sizes)?);
            }
        }
        Ok(steps)
    }

    /// The logits of this codebook, `[lanes, codes]`, given the token that each lane drew last. `starts` is from
    /// [`Temporal::heads`]. A cache holds this frame's keys and values side by side, so that one op writes both.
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
        let window = CacheWindow { slots: lanes.slots(), capacity: CODEBOOKS, length: step + 1, mask: None };
        let x = self.layers.iter().zip(caches).fold(x, |x, (layer, cache)| {
            layer.forward(x, |Attention { qkv, heads, .. }, x| {
                let [q, key_value] = qkv.forward(x).split_last(heads.size).split(1, [heads.query, 2 * heads.kv]);
                window.attend(q, g.write_rows(cache, rows, key_value).split(1, [heads.kv; 2]), heads.scale())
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
        self.temporal.layers[0].matrices().next().map_or(DType::F32, Matrix::dtype)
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
