//! The predictors: how long each phoneme lasts, and then the pitch and the energy of each half frame.

use ggml_common::Result;
use ggml_nn::Linear;
use ggml_rs::{Loader, Tensor};

use super::layers::{AdaptiveNorms, Block};
use super::lstm::Lstm;
use super::sizes::Sizes;

/// A duration is the sum of the chances that the phoneme lasts for 1, 2, 3… frames.
const LONGEST: usize = 50;

#[derive(Debug)]
pub(crate) struct Durations {
    encoder: [Lstm; 3],
    norms: AdaptiveNorms,
    lstm: Lstm,
    project: Linear,
}

impl Durations {
    pub(super) fn load(loader: &Loader, Sizes { style, hidden, .. }: Sizes) -> Result<Self> {
        // LSTMs and norms take turns in this list.
        let layers = loader.at("text_encoder.lstms");
        let lstm = |index| Lstm::load(&layers.at(index), hidden + style, hidden);
        Ok(Self {
            encoder: [lstm(0)?, lstm(2)?, lstm(4)?],
            norms: AdaptiveNorms::load(&layers, style, &[1, 3, 5].map(|index| (index, hidden)))?,
            lstm: Lstm::load(&loader.at("lstm"), hidden + style, hidden)?,
            project: Linear::load(&loader.at("duration_proj.linear_layer"), [LONGEST, hidden])?,
        })
    }

    /// From ALBERT's `[ids, hidden]` to the features `[ids, hidden + style]`, and durations in frames `[ids, 1]`.
    pub(crate) fn forward<'g>(&self, x: Tensor<'g>, style: Tensor<'g>) -> [Tensor<'g>; 2] {
        let styles = style.expand([x.dim(0), style.dim(-1)]);
        let features = self
            .encoder
            .iter()
            .zip(self.norms.of(style))
            .fold(x.concat(styles, -1), |x, (lstm, norm)| norm.over_channels(lstm.forward(x)).concat(styles, -1));
        [features, self.project.forward(self.lstm.forward(features)).sigmoid().sum(-1)]
    }
}

#[derive(Debug)]
pub(crate) struct Prosody {
    shared: Lstm,
    /// The pitch's and the energy's.
    curves: [([Block; 3], Linear); 2],
}

impl Prosody {
    pub(super) fn load(loader: &Loader, Sizes { style, hidden, .. }: Sizes) -> Result<Self> {
        let half = hidden / 2;
        let curve = |name: &str| -> Result<_> {
            let block = |index: usize, widths| Block::load(&loader.at(name).at(index), style, widths, index == 1);
            let blocks = [block(0, [hidden, hidden])?, block(1, [hidden, half])?, block(2, [half, half])?];
            Ok((blocks, Linear::load(&loader.at(format!("{name}_proj")), [1, half])?))
        };
        Ok(Self {
            shared: Lstm::load(&loader.at("shared"), hidden + style, hidden)?,
            curves: [curve("F0")?, curve("N")?],
        })
    }

    /// From the features of each frame to the pitch in hertz and the energy, each `[2 * frames, 1]`.
    pub(crate) fn forward<'g>(&self, features: Tensor<'g>, style: Tensor<'g>) -> [Tensor<'g>; 2] {
        let x = self.shared.forward(features);
        self.curves
            .each_ref()
            .map(|(blocks, project)| project.forward(blocks.iter().fold(x, |x, block| block.forward(x, style))))
    }
}
