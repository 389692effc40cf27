//! The two halves of the codec.

use std::sync::Arc;

use ggml_rs::{Element, Graph, Input, Loader, Result, Tensor};

use crate::config::Config;
use crate::conv::{Conv, Upsample};
use crate::quantizer::Quantizer;
use crate::seanet::{SeanetDecoder, SeanetEncoder};
use crate::step::{Step, Tails};
use crate::transformer::Transformer;

/// What a runner needs of either half.
pub(crate) trait Half: Send + Sync + 'static {
    /// What it takes: samples or codes.
    type Value: Element + Default;

    fn tails(&self) -> &Tails;

    /// The values that it takes for one frame.
    fn frame(config: &Config, codebooks: usize) -> usize;

    /// Declares the inputs, to which `length` values of each lane are dealt in turn, and computes `[lanes, .., ..]`.
    fn forward<'g>(
        &self,
        g: Graph<'g>,
        step: &Step<'g, '_>,
        length: usize,
        codebooks: usize,
    ) -> (Vec<Input<Self::Value>>, Tensor<'g>);
}

/// Audio to codes.
#[derive(Debug)]
pub(crate) struct Analysis {
    seanet: SeanetEncoder,
    transformer: Transformer,
    downsample: Conv,
    quantizer: Arc<Quantizer>,
    tails: Tails,
}

impl Analysis {
    pub(crate) fn load(loader: &Loader, config: &Config, quantizer: Arc<Quantizer>) -> Result<Self> {
        let (mut tails, downsample) = (Tails::default(), loader.at(config.layout.downsample()));
        Ok(Self {
            seanet: SeanetEncoder::load(loader, config, &mut tails)?,
            transformer: Transformer::load(loader, config, "encoder")?,
            downsample: Conv::load_downsample(&downsample, &mut tails, config.width, config.positions)?,
            quantizer,
            tails,
        })
    }
}

impl Half for Analysis {
    type Value = f32;

    fn tails(&self) -> &Tails {
        &self.tails
    }

    fn frame(config: &Config, _: usize) -> usize {
        config.hop()
    }

    fn forward<'g>(
        &self,
        g: Graph<'g>,
        step: &Step<'g, '_>,
        length: usize,
        codebooks: usize,
    ) -> (Vec<Input<f32>>, Tensor<'g>) {
        let (input, audio) = g.input([step.lanes, length, 1]);
        let x = self.transformer.forward(step, self.seanet.forward(step, audio));
        (vec![input], self.quantizer.encode(self.downsample.forward(step, x), codebooks))
    }
}

/// Codes to audio.
#[derive(Debug)]
pub(crate) struct Synthesis {
    quantizer: Arc<Quantizer>,
    upsample: Upsample,
    transformer: Transformer,
    seanet: SeanetDecoder,
    tails: Tails,
}

impl Synthesis {
    pub(crate) fn load(loader: &Loader, config: &Config, quantizer: Arc<Quantizer>) -> Result<Self> {
        let mut tails = Tails::default();
        Ok(Self {
            quantizer,
            upsample: Upsample::load(&loader.at(config.layout.upsample()), &mut tails, config.width, config.positions)?,
            transformer: Transformer::load(loader, config, "decoder")?,
            seanet: SeanetDecoder::load(loader, config, &mut tails)?,
            tails,
        })
    }
}

impl Half for Synthesis {
    type Value = u32;

    fn tails(&self) -> &Tails {
        &self.tails
    }

    fn frame(_: &Config, codebooks: usize) -> usize {
        codebooks
    }

    fn forward<'g>(
        &self,
        g: Graph<'g>,
        step: &Step<'g, '_>,
        length: usize,
        codebooks: usize,
    ) -> (Vec<Input<u32>>, Tensor<'g>) {
        let (frames, size) = (length / codebooks, self.quantizer.codebook_size());
        let (inputs, codes) = (0..codebooks).map(|_| g.indices(step.lanes * frames, size)).unzip();
        let latent = self.quantizer.decode(g, codes);
        let x = self.upsample.forward(step, latent.reshape([step.lanes, frames, latent.dim(-1)]));
        (inputs, self.seanet.forward(step, self.transformer.forward(step, x)))
    }
}
