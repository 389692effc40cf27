//! The decoder. Signals are `[time, channels]`.

use ggml_nn::{Conv1d, ConvTranspose1d, Linear, Snake, concat_rows};
use ggml_rs::{DType, Graph, HostTensor, Index, Loader, Matrix, Result, Table, Tensor, Weight};

use crate::layers::{ResidualUnits, SnakeConv, TAPS, snake};
use crate::layout::{Config, Layout};

/// Sums each codebook's projected entry.
#[derive(Debug)]
struct Quantizer {
    /// All codebooks, one after the other.
    entries: Table,
    /// All projections side by side, so that one product also sums them.
    projection: Linear,
}

impl Quantizer {
    fn load(loader: &Loader, layout: Layout, config: &Config) -> Result<Self> {
        let &Config { codebook_size, code_width, latent_width, .. } = config;
        let stacked = |name: &str, shape: [usize; 2]| {
            let read = |index| loader.at(layout.quantizer(index)).read(name, shape)?.convert(DType::F32, 1);
            concat_rows((0..config.codebooks).map(read))
        };
        let projection = stacked("out_proj.weight", [latent_width, code_width])?
            .reshape([config.codebooks, latent_width, code_width])?
            .permute([1, 0, 2])?
            .reshape([latent_width, config.codebooks * code_width])?;
        let biases = stacked("out_proj.bias", [1, latent_width])?.to_f32()?;
        let bias: Vec<f32> = (0..latent_width).map(|at| biases[at..].iter().step_by(latent_width).sum()).collect();
        let bias = Weight::new(loader.device(), HostTensor::from_f32("out_proj.bias", [latent_width], &bias)?)?;
        Ok(Self {
            entries: Table::new(loader.device(), stacked("codebook.weight", [codebook_size, code_width])?)?,
            projection: Linear::new(Matrix::new(loader.device(), projection)?, Some(bias)),
        })
    }

    fn forward<'g>(&self, g: Graph<'g>, entries: Index<'g>, frames: usize) -> Tensor<'g> {
        let joined = entries.count() / frames * self.entries.shape()[1];
        self.projection.forward(g.look_up(&self.entries, entries).reshape([frames, joined]))
    }
}

/// Upsamples by `stride` into half the channels, then refines with three residual units.
#[derive(Debug)]
struct Block {
    snake: Snake,
    upsample: ConvTranspose1d,
    units: ResidualUnits,
    stride: usize,
}

impl Block {
    fn load(loader: &Loader, layout: Layout, index: usize, inputs: usize, stride: usize) -> Result<Self> {
        let (names, width) = (layout.upsampler(index), inputs / 2);
        Ok(Self {
            snake: snake(&loader.at(names.snake), inputs)?,
            upsample: ConvTranspose1d::load(&loader.at(names.conv), [inputs, width, 2 * stride], stride, stride / 2)?,
            units: ResidualUnits::load(loader, width, |unit| layout.unit(index, unit))?,
            stride,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.units.forward(self.upsample.forward(self.snake.forward(x)))
    }

    /// The input steps on each side that make `context` output steps on each side exact.
    fn context_for(&self, context: usize) -> usize {
        (context + ResidualUnits::REACH + self.stride / 2).div_ceil(self.stride)
    }
}

/// Steps to decode, between steps that only give them context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub(crate) before: usize,
    pub(crate) body: usize,
    pub(crate) after: usize,
}

impl Window {
    pub(crate) fn len(self) -> usize {
        self.before + self.body + self.after
    }

    fn times(self, stride: usize) -> Self {
        Self { before: self.before * stride, body: self.body * stride, after: self.after * stride }
    }

    /// Cuts `x`, which spans this window, down to at most `context` steps on each side.
    fn crop(self, x: Tensor<'_>, context: usize) -> (Self, Tensor<'_>) {
        let kept = Self { before: self.before.min(context), after: self.after.min(context), ..self };
        let start = self.before - kept.before;
        (kept, x.narrow(0, start..start + kept.len()))
    }
}

#[derive(Debug)]
pub(crate) struct Model {
    quantizer: Quantizer,
    first: Conv1d,
    blocks: Vec<Block>,
    last: SnakeConv,
}

impl Model {
    pub(crate) fn load(loader: &Loader, layout: Layout, config: &Config) -> Result<Self> {
        let block = |(index, &stride)| Block::load(loader, layout, index, config.width >> index, stride);
        let first_shape = [config.width, config.latent_width, TAPS];
        Ok(Self {
            quantizer: Quantizer::load(loader, layout, config)?,
            first: Conv1d::load(&loader.at(layout.first_conv()), first_shape, Conv1d::same(TAPS, 1))?,
            blocks: config.strides.iter().enumerate().map(block).collect::<Result<_>>()?,
            last: SnakeConv::load(loader, layout.last(), [1, config.width >> config.strides.len(), TAPS], 1)?,
        })
    }

    /// The frames on each side of a window that make it exact: 10 for the 44 kHz codec.
    pub(crate) fn context(&self) -> usize {
        self.context_into(0) + TAPS / 2
    }

    fn context_into(&self, block: usize) -> usize {
        self.blocks[block..].iter().rev().fold(TAPS / 2, |context, block| block.context_for(context))
    }

    /// The samples of the window's body. `entries` holds `codebook * codebook_size + code` for each frame in turn.
    ///
    /// Context is dropped as soon as it is used up, so the later and costlier blocks see almost none.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, entries: Index<'g>, mut window: Window) -> Tensor<'g> {
        let mut x = self.first.forward(self.quantizer.forward(g, entries, window.len()));
        for (index, block) in self.blocks.iter().enumerate() {
            (window, x) = window.crop(x, self.context_into(index));
            (window, x) = (window.times(block.stride), block.forward(x));
        }
        window.crop(self.last.forward(x), 0).1.tanh()
    }
}
