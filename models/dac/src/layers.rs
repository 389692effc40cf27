//! What the encoder and the decoder are both made of. Signals are `[time, channels]`.

use ggml_nn::{Conv1d, Snake};
use ggml_rs::{Loader, Result, Tensor};

use crate::layout::{DILATIONS, Pair};

pub(crate) const TAPS: usize = 7;

pub(crate) fn snake(loader: &Loader, channels: usize) -> Result<Snake> {
    Snake::load(loader, "alpha", channels, 1e-9)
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
        Ok(Self { snake: snake(&loader.at(names.snake), inputs)?, conv })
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
