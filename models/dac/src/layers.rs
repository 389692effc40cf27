//! What the encoder and the decoder are both made of. Signals are `[time, channels]`.

use ggml_nn::Conv1d;
use ggml_rs::{HostTensor, Loader, Result, Tensor, Weight};

use crate::layout::Pair;

pub(crate) const TAPS: usize = 7;
pub(crate) const DILATIONS: [usize; 3] = [1, 3, 9];

#[derive(Debug)]
pub(crate) struct Snake {
    alpha: Weight,
    inverse: Weight,
}

impl Snake {
    pub(crate) fn load(loader: &Loader, channels: usize) -> Result<Self> {
        let alpha = loader.read("alpha", [channels])?;
        let inverse: Vec<f32> = alpha.to_f32()?.iter().map(|alpha| (alpha + 1e-9).recip()).collect();
        let inverse = HostTensor::from_f32(alpha.name(), [channels], &inverse)?;
        Ok(Self { alpha: Weight::new(loader.device(), alpha)?, inverse: Weight::new(loader.device(), inverse)? })
    }

    pub(crate) fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x.snake(&self.alpha, &self.inverse)
    }
}

/// A snake, then a convolution that keeps the length.
#[derive(Debug)]
pub(crate) struct SnakeConv {
    snake: Snake,
    conv: Conv1d,
}

impl SnakeConv {
    pub(crate) fn load(loader: &Loader, names: Pair, shape: [usize; 3], dilation: usize) -> Result<Self> {
        let [_, inputs, taps] = shape;
        let conv = Conv1d::load(&loader.at(names.conv), shape, Conv1d::same(taps, dilation))?;
        Ok(Self { snake: Snake::load(&loader.at(names.snake), inputs)?, conv })
    }

    pub(crate) fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.conv.forward(self.snake.forward(x))
    }
}

/// Each adds a dilated convolution, and a pointwise one after it, to its input.
#[derive(Debug)]
pub(crate) struct ResidualUnits(Vec<[SnakeConv; 2]>);

impl ResidualUnits {
    /// The steps on each side that an output depends on.
    pub(crate) const REACH: usize = (DILATIONS[0] + DILATIONS[1] + DILATIONS[2]) * (TAPS / 2);

    pub(crate) fn load(loader: &Loader, width: usize, names: impl Fn(usize) -> [Pair; 2]) -> Result<Self> {
        let unit = |(unit, dilation)| {
            let [dilated, pointwise] = names(unit);
            let dilated = SnakeConv::load(loader, dilated, [width, width, TAPS], dilation)?;
            Ok([dilated, SnakeConv::load(loader, pointwise, [width, width, 1], 1)?])
        };
        DILATIONS.into_iter().enumerate().map(unit).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.0.iter().fold(x, |x, [dilated, pointwise]| x + pointwise.forward(dilated.forward(x)))
    }
}
