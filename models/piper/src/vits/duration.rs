//! The stochastic duration predictor, run backwards: from two channels of noise to the duration of each id.

use ggml_common::Result;
use ggml_nn::{Conv1d, LayerNorm};
use ggml_rs::{Loader, Tensor, Weight};

use super::layers::{SpeakerBias, conv, norm, sizes};
use super::spline;

#[derive(Debug)]
pub(crate) struct DurationPredictor {
    condition: Network,
    speaker: SpeakerBias,
    flows: Vec<Network>,
    /// The last flow is affine, and only its first channel is used.
    shift: f32,
    scale: f32,
    /// The width of the condition.
    pub(crate) width: usize,
}

impl DurationPredictor {
    pub(super) fn load(loader: &Loader, hidden: usize, speaker: Option<usize>) -> Result<Self> {
        let [width, _, _] = sizes(loader, "pre.weight")?;
        // Even flows only swap the channels, and inference skips flow 1.
        let flows = [7, 5, 3].map(|flow| Network::load(&loader.at("flows").at(flow), [1, width, spline::PARAMETERS]));
        let affine = |name| loader.at("flows.0").read(name, [2])?.to_f32();
        Ok(Self {
            condition: Network::load(loader, [hidden, width, width])?,
            speaker: SpeakerBias::load(&loader.at("cond"), speaker, width)?,
            flows: flows.into_iter().collect::<Result<_>>()?,
            shift: affine("m")?[0],
            scale: affine("negated_logs")?[0].exp(),
            width,
        })
    }

    /// What the flows know of the text and the speaker: `[ids, hidden]` to `[ids, width]`.
    pub(crate) fn condition<'g>(&self, hidden: Tensor<'g>, speaker: Option<&Weight>) -> Tensor<'g> {
        self.condition.forward(hidden, self.speaker.forward(hidden.graph(), speaker))
    }

    /// One flow's splines, `[ids, spline::PARAMETERS]`, from the channel that it keeps, `[ids, 1]`.
    pub(crate) fn splines<'g>(&self, flow: usize, kept: Tensor<'g>, condition: Tensor<'g>) -> Tensor<'g> {
        self.flows[flow].forward(kept, Some(condition))
    }

    /// Turns noise into durations in frames. `splines` computes [`Self::splines`] for a flow and its kept channel.
    pub(crate) fn sample(
        &self,
        noise: [Vec<f32>; 2],
        mut splines: impl FnMut(usize, &[f32]) -> Result<Vec<f32>>,
    ) -> Result<Vec<f32>> {
        let [mut changed, mut kept] = noise;
        for flow in 0..self.flows.len() {
            for (value, parameters) in changed.iter_mut().zip(splines(flow, &kept)?.as_chunks().0) {
                *value = spline::invert(*value, parameters, self.width);
            }
            (changed, kept) = (kept, changed);
        }
        Ok(kept.iter().map(|value| ((value - self.shift) * self.scale).exp()).collect())
    }
}

/// Dilated depth-separable convolutions between two projections.
#[derive(Debug)]
struct Network {
    pre: Conv1d,
    layers: Vec<SeparableConv>,
    project: Conv1d,
}

impl Network {
    fn load(loader: &Loader, [inputs, width, outputs]: [usize; 3]) -> Result<Self> {
        Ok(Self {
            pre: conv(&loader.at("pre"), inputs, width)?,
            layers: (0..3)
                .map(|layer| SeparableConv::load(&loader.at("convs"), layer, width))
                .collect::<Result<_>>()?,
            project: conv(&loader.at("proj"), width, outputs)?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>, condition: Option<Tensor<'g>>) -> Tensor<'g> {
        let x = self.pre.forward(x);
        let x = condition.map_or(x, |condition| x + condition);
        self.project.forward(self.layers.iter().fold(x, |x, layer| layer.forward(x)))
    }
}

#[derive(Debug)]
struct SeparableConv {
    /// `[width, TAPS]`.
    depthwise: Weight,
    bias: Weight,
    dilation: usize,
    depthwise_norm: LayerNorm,
    pointwise: Conv1d,
    pointwise_norm: LayerNorm,
}

impl SeparableConv {
    const TAPS: usize = 3;

    fn load(loader: &Loader, index: u32, width: usize) -> Result<Self> {
        let part = |name| loader.at(name).at(index);
        Ok(Self {
            depthwise: part("convs_sep").weight("weight", [width, Self::TAPS])?,
            bias: part("convs_sep").weight("bias", [width])?,
            dilation: Self::TAPS.pow(index),
            depthwise_norm: norm(&part("norms_1"), width)?,
            pointwise: conv(&part("convs_1x1"), width, width)?,
            pointwise_norm: norm(&part("norms_2"), width)?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let y = x.grouped_conv1d(&self.depthwise, x.dim(-1), Conv1d::same(Self::TAPS, self.dilation));
        let y = self.depthwise_norm.forward(y + &self.bias).gelu();
        x + self.pointwise_norm.forward(self.pointwise.forward(y)).gelu()
    }
}
