//! VITS (Kim, Kong and Son, 2021), the parts that inference needs. Tensors are `[time, channels]`.

mod duration;
mod encoder;
mod flow;
mod layers;
mod spline;
mod vocoder;

use ggml_common::Result;
use ggml_rs::Loader;

use duration::DurationPredictor;
use encoder::TextEncoder;
use flow::Flow;
use layers::refuse;
use vocoder::Vocoder;

use crate::onnx::{EMBEDDING, Spacings};

#[derive(Debug)]
pub(crate) struct Vits {
    pub(crate) encoder: TextEncoder,
    pub(crate) durations: DurationPredictor,
    pub(crate) flow: Flow,
    pub(crate) vocoder: Vocoder,
}

impl Vits {
    /// The export has no settings, so every size comes from the weights.
    pub(crate) fn load(loader: &Loader, spacings: &Spacings) -> Result<Self> {
        if loader.shape(EMBEDDING).is_none() {
            return Err(refuse(loader, "this ONNX model is not a Piper voice: it has no phoneme table"));
        }
        if loader.shape("dec.cond.weight").is_some() {
            return Err(refuse(loader, "the voice has several speakers; only single-speaker voices are supported"));
        }
        let encoder = TextEncoder::load(&loader.at("enc_p"))?;
        Ok(Self {
            durations: DurationPredictor::load(&loader.at("dp"), encoder.width())?,
            flow: Flow::load(&loader.at("flow"), encoder.latents)?,
            vocoder: Vocoder::load(loader, spacings, encoder.latents)?,
            encoder,
        })
    }
}
