//! StyleTTS 2 (Li and others, 2023) with an iSTFTNet decoder, as Kokoro has it. Tensors are `[time, channels]`.
//!
//! Time is counted in phoneme ids, then in frames of [`FRAME_SAMPLES`]. A style is `[1, style]`.

mod albert;
mod decoder;
mod generator;
mod layers;
mod lstm;
mod predictor;
mod source;
mod text;

use ggml_common::{Error, Result};
use ggml_rs::Loader;

use albert::Albert;
use decoder::Decoder;
use generator::Generator;
use predictor::{Durations, Prosody};
use source::Source;
pub(crate) use source::{BINS, HOP};
use text::TextEncoder;

pub(crate) const SAMPLE_RATE: u32 = 24_000;
pub(crate) const FRAME_SAMPLES: usize = 600;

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

/// The widths that several parts share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) style: usize,
    /// Of the text encoder and the predictors.
    pub(crate) hidden: usize,
    /// Between the decoder and the generator.
    pub(crate) latent: usize,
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

/// The last axis of a tensor. It may be less than in Kokoro-82M, which has `most`, but no more: that bounds the memory
/// that a file can ask for.
fn width(loader: &Loader, name: &str, most: usize, multiple: usize) -> Result<usize> {
    let problem = match loader.shape(name) {
        Some(&[.., size]) if (1..=most).contains(&size) && size.is_multiple_of(multiple) => return Ok(size),
        Some(shape) => format!("has shape {shape:?}, which must end in a multiple of {multiple} up to {most}"),
        None => "is missing".into(),
    };
    Err(Error::model(loader.checkpoint().path(), format!("tensor `{name}` {problem}")))
}
