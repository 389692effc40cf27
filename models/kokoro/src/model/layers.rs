//! Layers that several parts of the model share.

use std::f32::consts::FRAC_1_SQRT_2;

use ggml_common::Result;
use ggml_nn::{Conv1d, Linear};
use ggml_rs::{Loader, Tensor, Weight};

pub(super) const EPS: f32 = 1e-5;
pub(super) const SLOPE: f32 = 0.2;

/// A norm whose gain and bias come from the style.
#[derive(Debug)]
pub(super) struct AdaptiveNorm(Linear);

impl AdaptiveNorm {
    pub(super) fn load(loader: &Loader, style: usize, width: usize) -> Result<Self> {
        Ok(Self(Linear::load(&loader.at("fc"), [2 * width, style])?))
    }

    /// AdaLayerNorm: normalises each step.
    pub(super) fn over_channels<'g>(&self, x: Tensor<'g>, style: Tensor<'g>) -> Tensor<'g> {
        let [gamma, beta] = self.0.forward(style).split(-1, [x.dim(-1); 2]);
        x.layer_norm(EPS) * (gamma + 1.0) + beta
    }

    /// AdaIN: normalises each channel over the whole sentence. It ends in one scale and one shift, which a CPU's
    /// convolution absorbs along with a snake.
    pub(super) fn over_time<'g>(&self, x: Tensor<'g>, style: Tensor<'g>) -> Tensor<'g> {
        let [gamma, beta] = self.0.forward(style).split(-1, [x.dim(-1); 2]);
        let mean = x.mean(0);
        let variance = (x - mean).square().mean(0);
        let scale = (gamma + 1.0) / (variance + EPS).sqrt();
        x * scale + (beta - mean * scale)
    }
}

/// The residual block of the prosody predictor and the decoder.
#[derive(Debug)]
pub(super) struct Block {
    norms: [AdaptiveNorm; 2],
    convs: [Conv1d; 2],
    upsample: Option<Upsample>,
    shortcut: Option<Conv1d>,
}

impl Block {
    pub(super) fn load(loader: &Loader, style: usize, [inputs, outputs]: [usize; 2], doubles: bool) -> Result<Self> {
        let norm = |name, width| AdaptiveNorm::load(&loader.at(name), style, width);
        let conv = |name, inputs| Conv1d::load(&loader.at(name), [outputs, inputs, 3], Conv1d::same(3, 1));
        let shortcut = || Conv1d::load_unbiased(&loader.at("conv1x1"), [outputs, inputs, 1], Conv1d::same(1, 1));
        Ok(Self {
            norms: [norm("norm1", inputs)?, norm("norm2", outputs)?],
            convs: [conv("conv1", inputs)?, conv("conv2", outputs)?],
            upsample: doubles.then(|| Upsample::load(&loader.at("pool"), inputs)).transpose()?,
            shortcut: (inputs != outputs).then(shortcut).transpose()?,
        })
    }

    /// `[time, inputs]` to `[time, outputs]`, or to twice the time if the block doubles it.
    pub(super) fn forward<'g>(&self, x: Tensor<'g>, style: Tensor<'g>) -> Tensor<'g> {
        let mut y = self.norms[0].over_time(x, style).leaky_relu(SLOPE);
        let mut shortcut = self.shortcut.as_ref().map_or(x, |conv| conv.forward(x));
        if let Some(upsample) = &self.upsample {
            (y, shortcut) = (upsample.forward(y), interleave(shortcut, shortcut));
        }
        let y = self.norms[1].over_time(self.convs[0].forward(y), style).leaky_relu(SLOPE);
        (self.convs[1].forward(y) + shortcut) * FRAC_1_SQRT_2
    }
}

/// A transposed convolution of each channel by itself, with three taps and stride 2.
#[derive(Debug)]
struct Upsample {
    /// `[3, width]`.
    taps: Weight,
    bias: Weight,
}

impl Upsample {
    fn load(loader: &Loader, width: usize) -> Result<Self> {
        let taps = Weight::new(loader.device(), loader.read("weight", [width, 3])?.permute([1, 0])?)?;
        Ok(Self { taps, bias: loader.weight("bias", [width])? })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [first, middle, last] = x.graph().weight(&self.taps).split(0, [1; 3]);
        let next = x.pad(0, 0, 1).narrow(0, 1..x.dim(0) + 1);
        interleave(x * middle, x * last + next * first) + &self.bias
    }
}

fn interleave<'g>(even: Tensor<'g>, odd: Tensor<'g>) -> Tensor<'g> {
    even.concat(odd, -1).reshape([2 * even.dim(0), even.dim(1)])
}
