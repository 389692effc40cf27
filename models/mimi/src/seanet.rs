//! SEANet: the convolutions between audio and the transformers. Signals are `[lanes, time, channels]`.

use ggml_rs::{Loader, Result, Tensor};

use crate::config::Config;
use crate::conv::{Conv, TransposedConv};
use crate::step::{Step, Tails};

#[derive(Debug)]
struct ResidualBlock {
    narrow: Conv,
    widen: Conv,
}

impl ResidualBlock {
    fn load(loader: &Loader, config: &Config, tails: &mut Tails, names: [String; 2], width: usize) -> Result<Self> {
        let inner = width / config.compression;
        Ok(Self {
            narrow: Conv::load(&loader.at(&names[0]), tails, [inner, width, config.residual_taps], 1)?,
            widen: Conv::load(&loader.at(&names[1]), tails, [width, inner, 1], 1)?,
        })
    }

    fn forward<'g>(&self, step: &Step<'g, '_>, x: Tensor<'g>) -> Tensor<'g> {
        x + self.widen.forward(step, self.narrow.forward(step, x.elu()).elu())
    }
}

#[derive(Debug)]
pub(crate) struct SeanetEncoder {
    first: Conv,
    /// Each downsamples into twice the channels.
    stages: Vec<(ResidualBlock, Conv)>,
    last: Conv,
}

impl SeanetEncoder {
    pub(crate) fn load(loader: &Loader, config: &Config, tails: &mut Tails) -> Result<Self> {
        let (conv, count) = (|index| loader.at(config.layout.conv("encoder", index)), config.strides.len());
        let first = Conv::load(&conv(0), tails, [config.filters, 1, config.first_taps], 1)?;
        let stage = |(at, &stride): (usize, &usize)| {
            let (width, names) = (config.filters << at, config.layout.residual_convs("encoder", 3 * at + 1));
            let block = ResidualBlock::load(loader, config, tails, names, width)?;
            Ok((block, Conv::load(&conv(3 * at + 3), tails, [2 * width, width, 2 * stride], stride)?))
        };
        let stages = config.strides.iter().enumerate().map(stage).collect::<Result<_>>()?;
        let last_shape = [config.width, config.filters << count, config.last_taps];
        Ok(Self { first, stages, last: Conv::load(&conv(3 * count + 2), tails, last_shape, 1)? })
    }

    pub(crate) fn forward<'g>(&self, step: &Step<'g, '_>, audio: Tensor<'g>) -> Tensor<'g> {
        let mut x = self.first.forward(step, audio);
        for (block, downsample) in &self.stages {
            x = downsample.forward(step, block.forward(step, x).elu());
        }
        self.last.forward(step, x.elu())
    }
}

#[derive(Debug)]
pub(crate) struct SeanetDecoder {
    first: Conv,
    /// Each upsamples into half the channels.
    stages: Vec<(TransposedConv, ResidualBlock)>,
    last: Conv,
}

impl SeanetDecoder {
    pub(crate) fn load(loader: &Loader, config: &Config, tails: &mut Tails) -> Result<Self> {
        let (layout, count) = (config.layout, config.strides.len());
        let (conv, widest) = (|index| loader.at(layout.conv("decoder", index)), config.filters << count);
        let first = Conv::load(&conv(0), tails, [widest, config.width, config.first_taps], 1)?;
        let stage = |(at, &stride): (usize, &usize)| {
            let (width, names) = (widest >> (at + 1), layout.residual_convs("decoder", 3 * at + 3));
            let upsample = loader.at(layout.transposed_conv(3 * at + 2));
            let upsample = TransposedConv::load(&upsample, tails, [2 * width, width], stride)?;
            Ok((upsample, ResidualBlock::load(loader, config, tails, names, width)?))
        };
        let stages = config.strides.iter().rev().enumerate().map(stage).collect::<Result<_>>()?;
        let last = Conv::load(&conv(3 * count + 2), tails, [1, config.filters, config.last_taps], 1)?;
        Ok(Self { first, stages, last })
    }

    pub(crate) fn forward<'g>(&self, step: &Step<'g, '_>, latent: Tensor<'g>) -> Tensor<'g> {
        let mut x = self.first.forward(step, latent);
        for (upsample, block) in &self.stages {
            x = block.forward(step, upsample.forward(step, x.elu()));
        }
        self.last.forward(step, x.elu())
    }
}
