//! What every family shares: an embedding, a stack of its blocks, a norm and a head.

use ggml_common::Result;
use ggml_nn::RmsNorm;
use ggml_rs::{Graph, Matrix, Role, Rope, Table, Tensor};

use crate::arch;
use crate::block::{Batch, Block, Context, Layer};
use crate::cache::LayerCache;
use crate::config::{Config, Memory};
use crate::per_layer::PerLayerEmbedding;
use crate::placement::Placement;
use crate::weights::Weights;

/// A whole model's weights.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub config: Config,
    pub placement: Placement,
    embedding: Table,
    per_layer: Option<PerLayerEmbedding>,
    /// Each with its RoPE.
    blocks: Vec<(Box<dyn Block>, [Rope; 2])>,
    norm: RmsNorm,
    head: Matrix,
}

impl Decoder {
    pub(crate) fn load(weights: &Weights) -> Result<Self> {
        let (config, width) = (weights.config, weights.config.width);
        let placement = Placement::by_free_memory(weights.device(), config.layers.len())?;
        // The largest tensors come first, while there is most room for their unconverted copies.
        let per_layer = PerLayerEmbedding::load(&weights.on(placement.first()).body())?;
        let table = |name| weights.take_one(weights.recipe(name, Role::Table, &[config.settings.vocab, width]));
        let embedding = table([&weights.naming.embedding, "token_embd.weight"])?;
        let (embedding, head) = if config.settings.tied {
            Table::tied(placement.first(), embedding)?
        } else {
            let embedding = Table::new(placement.first(), embedding)?;
            (embedding, Matrix::new(placement.last(), table([&weights.naming.head, "output.weight"])?)?)
        };
        let mut blocks = Vec::new();
        for (device, layers) in placement.shares() {
            let ropes = [config.ropes[0].load(device)?, config.ropes[1].load(device)?];
            for index in layers.clone() {
                let layer =
                    Layer { index, width, config: config.layers[index], weights: weights.on(device).layer(index) };
                blocks.push((
                    arch::load_block(&layer)?,
                    ropes[usize::from(layer.config.memory == Memory::Local)].clone(),
                ));
            }
        }
        let norm = weights.on(placement.last()).body().norm(["norm", "output_norm"], width)?;
        // Layers that predict further tokens are not used.
        weights.pass_over(["mtp."; 2]);
        let stored: usize = weights.settings(|settings| settings.required("block_count"))?;
        (blocks.len()..stored).for_each(|index| weights.layer(index).pass_over(["", ""]));
        Ok(Self { config: config.clone(), placement, embedding, per_layer, blocks, norm, head })
    }

    /// Adds the batch to the caches, and gives `[wanted, vocab]` logits.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, caches: &[LayerCache], batch: &Batch<'g>) -> Option<Tensor<'g>> {
        let Config { embedding_scale, logit_cap, ref layers, .. } = self.config;
        let mut x = g.look_up(&self.embedding, batch.ids); // [tokens, width]
        if embedding_scale != 1.0 {
            x = x * embedding_scale;
        }
        let mut per_layer = self.per_layer.as_ref().map(|per_layer| per_layer.forward(x, batch.ids));
        let (wants_logits, mut batch) = (batch.wanted.is_some(), batch);
        for (index, ((block, ropes), cache)) in self.blocks.iter().zip(caches).enumerate() {
            if let (Some(_), Some(wanted), Some(fewer)) = (layers[index].borrows_from, batch.wanted, &batch.only_wanted)
            {
                (x, per_layer, batch) = (x.gather(wanted), per_layer.map(|all| all.gather(wanted)), fewer);
            }
            let view = batch.views[usize::from(layers[index].memory == Memory::Local)].as_ref();
            x = block.mix(x, &Context { batch, cache, view, ropes });
            let mut own = per_layer.map(|all| all.narrow(1, index..index + 1).merge_last());
            if let Some(wanted) = batch.wanted.filter(|_| index + 1 == layers.len()) {
                (x, own) = (x.gather(wanted), own.map(|own| own.gather(wanted))); // no later layer reads the others
            }
            x = block.finish(block.feed_forward(x), own);
        }
        let logits = wants_logits.then(|| self.norm.forward(x).linear(&self.head))?;
        Some(logit_cap.map_or(logits, |cap| (logits * cap.recip()).tanh() * cap))
    }
}
