//! StyleTTS 2 (Li and others, 2023) with an iSTFTNet decoder, as Kokoro has it. Tensors are `[time, channels]`.
//!
//! Time is counted in phoneme ids, then in frames of [`FRAME_SAMPLES`]. A style is `[1, style]`.

mod albert;
mod angles;
mod decoder;
mod generator;
mod layers;
mod lstm;
mod predictor;
mod sizes;
mod source;
mod text;

use ggml_common::Result;
use ggml_rs::Loader;

use albert::Albert;
use decoder::Decoder;
use generator::Generator;
use predictor::{Durations, Prosody};
use sizes::width;
pub(crate) use sizes::{FRAME_SAMPLES, SAMPLE_RATE, Sizes};
use source::Source;
pub(crate) use source::{BINS, HOP};
use text::TextEncoder;

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) sizes: Sizes,
    pub(crate) albert: Albert,
    pub(crate) text: TextEncoder,
    pub(crate) durations: Durations,
    pub(crate) prosody: Prosody,
    pub(crate) decoder: Decoder,
    pub(crate) source: Source,
    pub(crate) generator: Generator,
}

impl Model {
    pub(crate) fn load(loader: &Loader) -> Result<Self> {
        let sizes = Sizes {
            style: width(loader, "decoder.encode.norm1.fc.weight", 128, 1)?,
            hidden: width(loader, "bert_encoder.bias", 512, 2)?,
            latent: width(loader, "decoder.decode.3.conv2.bias", 512, 4)?,
        };
        Ok(Self {
            sizes,
            albert: Albert::load(loader, sizes.hidden)?,
            text: TextEncoder::load(&loader.at("text_encoder"), sizes.hidden)?,
            durations: Durations::load(&loader.at("predictor"), sizes)?,
            prosody: Prosody::load(&loader.at("predictor"), sizes)?,
            decoder: Decoder::load(loader, sizes)?,
            source: Source::load(&loader.at("decoder.generator.m_source.l_linear"))?,
            generator: Generator::load(&loader.at("decoder.generator"), sizes)?,
        })
    }
}
