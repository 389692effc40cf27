//! Layers that several parts of the model share.

use std::f32::consts::FRAC_1_SQRT_2;
use std::fmt::Display;

use ggml_common::Result;
use ggml_nn::{Conv1d, Linear};
use ggml_rs::{HostTensor, Loader, Tensor, Weight};

pub(super) const EPS: f32 = 1e-5;
pub(super) const SLOPE: f32 = 0.2;

/// Norms whose gains and biases all come from the style, in one product.
#[derive(Debug)]
pub(super) struct AdaptiveNorms {
    project: Linear,
    widths: Vec<usize>,
    is_launch_bound: bool,
}

impl AdaptiveNorms {
    /// Each is given by its name and its width.
    pub(super) fn load(loader: &Loader, style: usize, norms: &[(impl Display, usize)]) -> Result<Self> {
        let read = |(name, width): &(_, usize)| {
            let layer = loader.at(name).at("fc");
            // The gain is one more than the layer gives.
            let mut bias = layer.read("bias", [2 * width])?.to_f32()?;
            bias[..*width].iter_mut().for_each(|gain| *gain += 1.0);
            Ok((layer.read("weight", [2 * width, style])?, Some(HostTensor::from_f32("fc.bias", [2 * width], &bias)?)))
        };
        Ok(Self {
            project: Linear::fused(loader.device(), norms.iter().map(read))?,
            widths: norms.iter().map(|&(_, width)| width).collect(),
            is_launch_bound: loader.device().capabilities().is_launch_bound,
        })
    }

    pub(super) fn of<'g>(&self, style: Tensor<'g>) -> Vec<Norm<'g>> {
        let (all, mut end) = (self.project.forward(style), 0);
        let norm = |&width: &usize| {
            end += 2 * width;
            let [gain, bias] = all.narrow(-1, end - 2 * width..end).split(-1, [width; 2]);
            Norm { gain, bias, is_launch_bound: self.is_launch_bound }
        };
        self.widths.iter().map(norm).collect()
    }
}

/// One of those, for one style.
pub(super) struct Norm<'g> {
    gain: Tensor<'g>,
    bias: Tensor<'g>,
    is_launch_bound: bool,
}

impl<'g> Norm<'g> {
    /// AdaLayerNorm: normalises each step.
    pub(super) fn over_channels(&self, x: Tensor<'g>) -> Tensor<'g> {
        x.layer_norm(EPS) * self.gain + self.bias
    }

    /// AdaIN: normalises each channel over the whole sentence.
    pub(super) fn over_time(&self, x: Tensor<'g>) -> Tensor<'g> {
        if self.is_launch_bound {
            return x.transpose(0, 1).layer_norm(EPS).transpose(0, 1) * self.gain + self.bias;
        }
        // This ends in one scale and one shift, which a CPU's convolution absorbs along with a snake.
        let mean = x.mean(0);
        let scale = self.gain / ((x - mean).square().mean(0) + EPS).sqrt();
        x * scale + (self.bias - mean * scale)
    }
}

/// The residual block of the prosody predictor and the decoder.
#[derive(Debug)]
pub(super) struct Block {
    norms: AdaptiveNorms,
    convs: [Conv1d; 2],
    upsample: Option<Upsample>,
    shortcut: Option<Conv1d>,
}

impl Block {
    pub(super) fn load(loader: &Loader, style: usize, [inputs, outputs]: [usize; 2], doubles: bool) -> Result<Self> {
        let conv = |name, inputs| Conv1d::load(&loader.at(name), [outputs, inputs, 3], Conv1d::same(3, 1));
        let shortcut = || Conv1d::load_unbiased(&loader.at("conv1x1"), [outputs, inputs, 1], Conv1d::same(1, 1));
        Ok(Self {
            norms: AdaptiveNorms::load(loader, style, &[("norm1", inputs), ("norm2", outputs)])?,
            convs: [conv("conv1", inputs)?, conv("conv2", outputs)?],
            upsample: doubles.then(|| Upsample::load(&loader.at("pool"), inputs)).transpose()?,
            shortcut: (inputs != outputs).then(shortcut).transpose()?,
        })
    }

    /// `[time, inputs]` to `[time, outputs]`, or to twice the time if the block doubles it.
    pub(super) fn forward<'g>(&self, x: Tensor<'g>, style: Tensor<'g>) -> Tensor<'g> {
        let norms = self.norms.of(style);
        let mut y = norms[0].over_time(x).leaky_relu(SLOPE);
        let mut shortcut = self.shortcut.as_ref().map_or(x, |conv| conv.forward(x));
        if let Some(upsample) = &self.upsample {
            (y, shortcut) = (upsample.forward(y), interleave(shortcut, shortcut));
        }
        let y = norms[1].over_time(self.convs[0].forward(y)).leaky_relu(SLOPE);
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
