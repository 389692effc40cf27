//! Per-layer embeddings, as Gemma 4's small models have them: every layer gets a narrow one of its own of each token.

use std::f32::consts::FRAC_1_SQRT_2;

use ggml_common::Result;
use ggml_nn::{Linear, RmsNorm};
use ggml_rs::{Index, Role, Table, Tensor};

use crate::weights::Weights;

#[derive(Debug)]
pub(crate) struct PerLayerEmbedding {
    /// Each has the columns of several layers, as the whole has more values than a device can number.
    tables: Vec<Table>,
    projection: Linear,
    norm: RmsNorm,
    width: usize,
}

impl PerLayerEmbedding {
    pub(crate) fn load(weights: &Weights) -> Result<Option<Self>> {
        let config = weights.config;
        let (width, layers, vocab) = (config.per_layer_width, config.layers.len(), config.settings.vocab);
        if width == 0 {
            return Ok(None);
        }
        let name = ["embed_tokens_per_layer.weight", "per_layer_token_embd.weight"];
        let whole = weights.take_one(weights.recipe(name, Role::Table, &[vocab, layers * width]))?;
        let (columns, most) = (whole.shape()[1], (i32::MAX as usize / vocab / width).max(1) * width);
        let sizes: Vec<_> = (0..columns).step_by(most).map(|start| most.min(columns - start)).collect();
        let tables = whole.split(1, &sizes)?.into_iter().map(|part| Table::new(weights.device(), part));
        let projection = [(["per_layer_model_projection", "per_layer_model_proj"], layers * width)];
        Ok(Some(Self {
            tables: tables.collect::<ggml_rs::Result<_>>()?,
            projection: weights.linear(&projection, config.width, false)?,
            norm: weights.norm(["per_layer_projection_norm", "per_layer_proj_norm"], width)?,
            width,
        }))
    }

    /// The ids and their `[tokens, model width]` embeddings give `[tokens, layers, width]`.
    pub(crate) fn forward<'g>(&self, x: Tensor<'g>, ids: Index<'g>) -> Tensor<'g> {
        let parts = self.tables.iter().map(|table| x.graph().look_up(table, ids));
        let own = parts.reduce(|earlier, later| earlier.concat(later, -1)).expect("there is a layer");
        let projected = self.projection.forward(x) * (x.dim(-1) as f32).sqrt().recip();
        let sum = self.norm.forward(projected.split_last(self.width))
            + own.split_last(self.width) * (self.width as f32).sqrt();
        sum * FRAC_1_SQRT_2
    }
}
