//! What every family shares: an embedding, a stack of its blocks, a norm and a head.

use ggml_nn::{KvCache, RmsNorm};
use ggml_rs::{Graph, Matrix, Result, Role, Table, Tensor};

use crate::arch;
use crate::block::{Batch, Block, Context, Layer};
use crate::config::Config;
use crate::placement::Placement;
use crate::weights::{Name, Weights};

pub(crate) const EMBEDDING: Name = ["model.embed_tokens", "token_embd"];
pub(crate) const HEAD: Name = ["lm_head", "output"];

/// A whole model's weights.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub config: Config,
    pub placement: Placement,
    /// The distinct ones among the blocks', in order. Each needs a mask of its own.
    pub sliding_windows: Vec<Option<usize>>,
    embedding: Table,
    blocks: Vec<Box<dyn Block>>,
    norm: RmsNorm,
    head: Matrix,
}

/// What [`Decoder::load`] does with the tensor of that name.
pub(crate) fn role(name: &str, config: &Config) -> Role {
    let is = |names: Name| name.strip_suffix(".weight").is_some_and(|layer| names.contains(&layer));
    match (is(EMBEDDING), is(HEAD)) {
        (_, true) if config.tied && !config.stores_head_alone => Role::Unused,
        (false, false) => Role::Matrix,
        _ => Role::Table,
    }
}

impl Decoder {
    pub(crate) fn load(weights: &Weights, config: Config) -> Result<Self> {
        let placement = Placement::by_free_memory(weights.loader.device(), config.layers)?;
        // The largest tensors come first, while there is most room for their unconverted copies.
        let read =
            |name| weights.loader.finer().convert(weights.read(name, "weight", &[config.vocab, config.width])?);
        let embedding = read(if config.stores_head_alone { [HEAD[0], EMBEDDING[1]] } else { EMBEDDING })?;
        let (embedding, head) = if config.tied {
            Table::tied(placement.first(), embedding)?
        } else {
            (Table::new(placement.first(), embedding)?, Matrix::new(placement.last(), read(HEAD)?)?)
        };
        let mut blocks = Vec::new();
        for (device, layers) in placement.shares() {
            let ropes = &config.rope.load(device)?;
            for index in layers.clone() {
                let weights = weights.on(device).layer(index);
                blocks.push(arch::load_block(&Layer { index, config: &config, weights, ropes })?);
            }
        }
        let norm = weights.on(placement.last()).norm(["model.norm", "output_norm"], config.width, config.eps)?;
        let mut sliding_windows: Vec<_> = blocks.iter().map(|block| block.sliding_window()).collect();
        sliding_windows.sort();
        sliding_windows.dedup();
        Ok(Self { config, placement, sliding_windows, embedding, blocks, norm, head })
    }

    /// Adds the batch to the caches, and gives `[wanted, vocab]` logits.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, caches: &[KvCache], batch: &Batch<'g>) -> Option<Tensor<'g>> {
        let mut x = g.look_up(&self.embedding, batch.ids); // [tokens, width]
        for (layer, (block, cache)) in self.blocks.iter().zip(caches).enumerate() {
            let window = &batch.windows[self.sliding_windows.partition_point(|&own| own < block.sliding_window())];
            x = block.attend(x, &Context { batch, cache, window });
            if let Some(wanted) = batch.wanted.filter(|_| layer + 1 == self.blocks.len()) {
                x = x.gather(wanted); // no later layer reads the other tokens
            }
            x = block.feed_forward(x);
        }
        batch.wanted.map(|_| self.norm.forward(x).linear(&self.head))
    }
}
