//! The pre-norm decoder that every architecture is a case of.

use ggml_nn::RmsNorm;
use ggml_rs::{Graph, Index, Loader, Mask, Matrix, Result, Rope, Table, Tensor};

use crate::cache::LayerCache;
use crate::config::Config;
use crate::layout::{BlockLayout, EMBEDDING, FINAL_NORM, HEAD, stored_name};
use crate::projection::Projection;
use crate::rope::Positions;
use crate::spread::Spread;

/// The tokens of one run, which may belong to several sequences.
pub(crate) struct Batch<'g> {
    pub ids: Index<'g>,
    pub positions: Positions<'g>,
    /// The cache row of each token.
    pub slots: Index<'g>,
    /// How many leading rows of the cache attention reads, and which of them each token sees.
    pub window: usize,
    pub mask: Mask<'g>,
    /// The tokens whose logits are wanted. Without any, only what fills the cache is computed.
    pub wanted: Option<Index<'g>>,
}

#[derive(Debug)]
struct Attention {
    qkv: Projection,
    qk_norm: Option<[RmsNorm; 2]>,
    /// For short sequences, and for those past LongRoPE's switch.
    ropes: [Rope; 2],
    out: Projection,
}

impl Attention {
    fn forward<'g>(&self, x: Tensor<'g>, cache: &LayerCache, batch: &Batch<'g>, config: &Config) -> Tensor<'g> {
        // [tokens, heads, head_dim]
        let [q, k, v] = self.qkv.forward(x, config.qkv_widths()).map(|part| part.split_last(config.head_dim));
        let (q, k) = self.qk_norm.as_ref().map_or((q, k), |[q_norm, k_norm]| (q_norm.forward(q), k_norm.forward(k)));
        let [q, k] = [q, k].map(|x| batch.positions.rotate(x, &self.ropes));

        // [window, kv_heads, head_dim]
        let k = x.graph().write_rows(&cache.keys, batch.slots, k).narrow(0, 0..batch.window);
        let v = x.graph().write_rows(&cache.values, batch.slots, v).narrow(0, 0..batch.window);
        let mixed = q.attend(k, v, Some(batch.mask), (config.head_dim as f32).sqrt().recip());
        self.out.forward(mixed.merge_last(), [config.width])[0]
    }
}

#[derive(Debug)]
struct FeedForward {
    gate_up: Projection,
    down: Projection,
}

impl FeedForward {
    fn forward<'g>(&self, x: Tensor<'g>, config: &Config) -> Tensor<'g> {
        let [gate, up] = self.gate_up.forward(x, [config.hidden; 2]);
        self.down.forward(gate.swiglu(up), [config.width])[0]
    }
}

#[derive(Debug)]
struct Block {
    attention_norm: RmsNorm,
    attention: Attention,
    feed_forward_norm: RmsNorm,
    feed_forward: FeedForward,
}

impl Block {
    fn load(loader: &Loader, config: &Config, layer: usize, ropes: [Rope; 2]) -> Result<Self> {
        let BlockLayout { qkv, qk_norm, out, gate_up, down } = (config.architecture.block)(config);
        let scope = format!("model.layers.{layer}");
        let projection = |layers: &[_]| Projection::load(loader, &scope, layers);
        let norm = |name, width| load_norm(loader, &format!("{scope}.{name}.weight"), width, config.eps);
        let head_norms =
            || Result::Ok([norm("self_attn.q_norm", config.head_dim)?, norm("self_attn.k_norm", config.head_dim)?]);
        Ok(Self {
            attention_norm: norm("input_layernorm", config.width)?,
            attention: Attention {
                qkv: projection(&qkv)?,
                qk_norm: qk_norm.then(head_norms).transpose()?,
                ropes,
                out: projection(&[out])?,
            },
            feed_forward_norm: norm("post_attention_layernorm", config.width)?,
            feed_forward: FeedForward { gate_up: projection(&gate_up)?, down: projection(&[down])? },
        })
    }
}

fn load_norm(loader: &Loader, name: &str, width: usize, eps: f32) -> Result<RmsNorm> {
    Ok(RmsNorm::new(loader.weight(&stored_name(loader.checkpoint(), name), [width])?, eps))
}

/// A whole model's weights.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub config: Config,
    pub spread: Spread,
    embedding: Table,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Matrix,
}

impl Decoder {
    pub(crate) fn load(loader: &Loader, config: Config) -> Result<Self> {
        // The largest tensors come first, while there is most room for their unconverted copies.
        let (name, shape) = (|name| stored_name(loader.checkpoint(), name), [config.vocab, config.width]);
        let spread = Spread::by_free_memory(loader.device(), config.layers)?;
        let (first, last) = (loader.on(spread.first()), loader.on(spread.last()));
        let (embedding, head) = if config.tied {
            first.tied(&name(config.embedding), shape)?
        } else {
            (first.table(&name(EMBEDDING), shape)?, last.finer().matrix(&name(HEAD), shape)?)
        };
        let mut blocks = Vec::new();
        for (device, layers) in spread.shares() {
            let (loader, ropes) = (loader.on(device), config.rope.load(device)?);
            for layer in layers.clone() {
                blocks.push(Block::load(&loader, &config, layer, ropes.clone())?);
            }
        }
        let norm = load_norm(&last, FINAL_NORM, config.width, config.eps)?;
        Ok(Self { config, spread, embedding, blocks, norm, head })
    }

    /// Adds the batch to the cache, and gives `[wanted, vocab]` logits.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, cache: &[LayerCache], batch: &Batch<'g>) -> Option<Tensor<'g>> {
        let mut x = g.look_up(&self.embedding, batch.ids); // [tokens, width]
        for (layer, (block, cache)) in self.blocks.iter().zip(cache).enumerate() {
            x = x + block.attention.forward(block.attention_norm.forward(x), cache, batch, &self.config);
            if let Some(wanted) = batch.wanted.filter(|_| layer + 1 == self.blocks.len()) {
                x = x.gather(wanted); // no later layer reads the other tokens
            }
            x = x + block.feed_forward.forward(block.feed_forward_norm.forward(x), &self.config);
        }
        batch.wanted.map(|_| self.norm.forward(x).linear(&self.head))
    }
}
