//! The normalising flow, run backwards: from a sample of the prior to the vocoder's latents.

use ggml_common::Result;
use ggml_nn::Conv1d;
use ggml_rs::{Loader, Tensor, Weight};

use super::layers::{MAX_REACH, SpeakerBias, conv, count, refuse, sizes};
use crate::windows::{Geometry, Local};

#[derive(Debug)]
pub(crate) struct Flow {
    couplings: Vec<Coupling>,
    latents: usize,
}

impl Flow {
    pub(super) fn load(loader: &Loader, latents: usize, speaker: Option<usize>) -> Result<Self> {
        // Odd flows only reverse the channels.
        let depth = count(loader, |index| format!("flows.{}.pre.weight", 2 * index))?;
        let couplings = (0..depth).map(|index| Coupling::load(&loader.at("flows").at(2 * index), latents / 2, speaker));
        let flow = Self { couplings: couplings.collect::<Result<_>>()?, latents };
        match flow.geometry().reach {
            ..=MAX_REACH => Ok(flow),
            reach => Err(refuse(loader, format!("the flow looks {reach} frames ahead; the limit is {MAX_REACH}"))),
        }
    }
}

impl Local for Flow {
    fn geometry(&self) -> Geometry {
        let reach = self.couplings.iter().map(Coupling::reach).sum();
        Geometry { inputs: self.latents, outputs: self.latents, stride: 1, reach }
    }

    fn forward<'g>(&self, z: Tensor<'g>, speaker: Option<&Weight>) -> Tensor<'g> {
        let reversed = z.graph().constant_indices((0..self.latents as u32).rev());
        let flip = |z: Tensor<'g>| z.transpose(0, 1).gather(reversed).transpose(0, 1);
        self.couplings.iter().rev().fold(z, |z, coupling| coupling.forward(flip(z), speaker))
    }
}

/// Shifts the second half of the channels by a WaveNet of the first.
#[derive(Debug)]
struct Coupling {
    pre: Conv1d,
    layers: Vec<GatedLayer>,
    /// For the gates of all layers, side by side.
    speaker: SpeakerBias,
    post: Conv1d,
}

impl Coupling {
    fn load(loader: &Loader, half: usize, speaker: Option<usize>) -> Result<Self> {
        let [width, _, _] = sizes(loader, "pre.weight")?;
        let depth = count(loader, |layer| format!("enc.in_layers.{layer}.weight"))?;
        let layers = (0..depth).map(|layer| GatedLayer::load(&loader.at("enc"), layer, width, layer + 1 == depth));
        Ok(Self {
            pre: conv(&loader.at("pre"), half, width)?,
            layers: layers.collect::<Result<_>>()?,
            speaker: SpeakerBias::load(&loader.at("enc.cond_layer"), speaker, 2 * width * depth)?,
            post: conv(&loader.at("post"), width, half)?,
        })
    }

    fn reach(&self) -> usize {
        let layers: usize = self.layers.iter().map(|layer| layer.gates.reach() + layer.output.reach()).sum();
        self.pre.reach() + layers + self.post.reach()
    }

    fn forward<'g>(&self, z: Tensor<'g>, speaker: Option<&Weight>) -> Tensor<'g> {
        let [kept, shifted] = z.split(-1, [z.dim(-1) / 2; 2]);
        let (x, biases) = (self.pre.forward(kept), self.speaker.forward(z.graph(), speaker));
        let gates = 2 * x.dim(-1);
        let bias = |layer: usize| biases.map(|all| all.narrow(-1, layer * gates..(layer + 1) * gates));
        let (mut x, mut skips) = self.layers[0].forward(x, bias(0));
        for (index, layer) in self.layers.iter().enumerate().skip(1) {
            let (next, skip) = layer.forward(x, bias(index));
            (x, skips) = (next, skips + skip);
        }
        kept.concat(shifted - self.post.forward(skips), -1)
    }
}

#[derive(Debug)]
struct GatedLayer {
    gates: Conv1d,
    output: Conv1d,
    is_last: bool,
}

impl GatedLayer {
    fn load(loader: &Loader, index: usize, width: usize, is_last: bool) -> Result<Self> {
        Ok(Self {
            gates: conv(&loader.at("in_layers").at(index), width, 2 * width)?,
            output: conv(&loader.at("res_skip_layers").at(index), width, if is_last { width } else { 2 * width })?,
            is_last,
        })
    }

    /// The next layer's input, and this layer's part of the result.
    fn forward<'g>(&self, x: Tensor<'g>, bias: Option<Tensor<'g>>) -> (Tensor<'g>, Tensor<'g>) {
        let (halves, gates) = ([x.dim(-1); 2], self.gates.forward(x));
        let [filter, gate] = bias.map_or(gates, |bias| gates + bias).split(-1, halves);
        let y = self.output.forward(filter.tanh() * gate.sigmoid());
        if self.is_last {
            return (x, y);
        }
        let [residual, skip] = y.split(-1, halves);
        (x + residual, skip)
    }
}
