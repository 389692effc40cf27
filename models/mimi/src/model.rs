//! The two halves of the codec.

use std::sync::Arc;

use ggml_nn::{StreamingConv1d, StreamingUpsample, Tails};
use ggml_rs::{Element, Input, Loader, Result, Tensor};

use crate::config::Config;
use crate::quantizer::Quantizer;
use crate::seanet::Seanet;
use crate::step::Step;
use crate::transformer::Transformer;

/// A graph's inputs, and its result.
type Recorded<'g, T> = (Vec<Input<T>>, Tensor<'g>);

/// What a runner needs of either half.
pub(crate) trait Half: Send + Sync + 'static {
    /// What it takes: samples or codes.
    type Value: Element + Default;

    fn tails(&self) -> &Tails;

    /// The values that it takes for one frame.
    fn frame(config: &Config, codebooks: usize) -> usize;

    /// Declares the inputs, to which `length` values of each lane are dealt in turn, and computes `[lanes, .., ..]`.
    fn forward<'g>(&self, step: &Step<'g, '_>, length: usize, codebooks: usize) -> Recorded<'g, Self::Value>;
}

/// Audio to codes.
#[derive(Debug)]
pub(crate) struct Analysis {
    seanet: Seanet,
    transformer: Transformer,
    downsample: StreamingConv1d,
    quantizer: Arc<Quantizer>,
    tails: Tails,
}

impl Analysis {
    pub(crate) fn load(loader: &Loader, config: &Config, quantizer: Arc<Quantizer>) -> Result<Self> {
        let mut tails = Tails::default();
        let downsample = loader.at(config.layout.downsample());
        let shape = [config.width, config.width, 2 * config.positions];
        Ok(Self {
            seanet: Seanet::encoder(loader, config, &mut tails)?,
            transformer: Transformer::load(loader, config, "encoder")?,
            downsample: StreamingConv1d::load_replicating(&downsample, &mut tails, shape, config.positions)?,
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

    fn forward<'g>(&self, step: &Step<'g, '_>, length: usize, codebooks: usize) -> Recorded<'g, f32> {
        let (input, audio) = step.graph.input([step.lanes, length, 1]);
        let x = self.transformer.forward(step, self.seanet.forward(audio, step.streams));
        (vec![input], self.quantizer.encode(self.downsample.forward(x, step.streams), codebooks))
    }
}

/// Codes to audio.
#[derive(Debug)]
pub(crate) struct Synthesis {
    quantizer: Arc<Quantizer>,
    upsample: StreamingUpsample,
    transformer: Transformer,
    seanet: Seanet,
    tails: Tails,
}

impl Synthesis {
    pub(crate) fn load(loader: &Loader, config: &Config, quantizer: Arc<Quantizer>) -> Result<Self> {
        let mut tails = Tails::default();
        let upsample = loader.at(config.layout.upsample());
        Ok(Self {
            quantizer,
            upsample: StreamingUpsample::load(&upsample, &mut tails, config.width, config.positions)?,
            transformer: Transformer::load(loader, config, "decoder")?,
            seanet: Seanet::decoder(loader, config, &mut tails)?,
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

    fn forward<'g>(&self, step: &Step<'g, '_>, length: usize, codebooks: usize) -> Recorded<'g, u32> {
        let (frames, size) = (length / codebooks, self.quantizer.codebook_size());
        let (inputs, codes) = (0..codebooks).map(|_| step.graph.indices(step.lanes * frames, size)).unzip();
        let latent = self.quantizer.decode(step.graph, codes);
        let x = self.upsample.forward(latent.reshape([step.lanes, frames, latent.dim(-1)]), step.streams);
        (inputs, self.seanet.forward(self.transformer.forward(step, x), step.streams))
    }
}
