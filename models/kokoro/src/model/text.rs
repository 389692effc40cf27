//! The text encoder: what the decoder knows of each phoneme.

use ggml_common::Result;
use ggml_nn::{Conv1d, LayerNorm};
use ggml_rs::{Graph, Index, Loader, Table, Tensor};

use super::layers::{EPS, SLOPE};
use super::lstm::Lstm;
use crate::symbols::SYMBOLS;

#[derive(Debug)]
pub(crate) struct TextEncoder {
    symbols: Table,
    layers: Vec<(Conv1d, LayerNorm)>,
    lstm: Lstm,
}

impl TextEncoder {
    pub(super) fn load(loader: &Loader, hidden: usize) -> Result<Self> {
        let layer = |index| {
            let loader = loader.at("cnn").at(index);
            let conv = Conv1d::load(&loader.at(0), [hidden, hidden, 5], Conv1d::same(5, 1))?;
            Ok((conv, LayerNorm::load_gamma_beta(&loader.at(1), hidden, EPS)?))
        };
        Ok(Self {
            symbols: loader.table("embedding.weight", [SYMBOLS, hidden])?,
            layers: (0..3).map(layer).collect::<Result<_>>()?,
            lstm: Lstm::load(&loader.at("lstm"), hidden, hidden)?,
        })
    }

    /// `[ids, hidden]`.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, ids: Index<'g>) -> Tensor<'g> {
        let x = g.look_up(&self.symbols, ids);
        self.lstm.forward(self.layers.iter().fold(x, |x, (conv, norm)| norm.forward(conv.forward(x)).leaky_relu(SLOPE)))
    }
}
