//! VITS (Kim, Kong and Son, 2021), the parts that inference needs. Tensors are `[time, channels]`.

mod duration;
mod encoder;
mod flow;
mod layers;
mod spline;
mod vocoder;

use ggml_common::{Error, Result};
use ggml_rs::{Checkpoint, Device, HostTensor, Loader, Weight};

use duration::DurationPredictor;
use encoder::TextEncoder;
use flow::Flow;
use layers::{refuse, sizes};
use vocoder::Vocoder;

use crate::onnx::{EMBEDDING, SPEAKERS, Spacings};

#[derive(Debug)]
pub(crate) struct Vits {
    pub(crate) encoder: TextEncoder,
    pub(crate) durations: DurationPredictor,
    pub(crate) flow: Flow,
    pub(crate) vocoder: Vocoder,
    /// Each speaker's embedding. Empty if there is only one.
    speakers: Vec<Vec<f32>>,
}

impl Vits {
    /// The export has no settings, so every size comes from the weights.
    pub(crate) fn load(loader: &Loader, spacings: &Spacings) -> Result<Self> {
        if loader.shape(EMBEDDING).is_none() {
            return Err(refuse(loader, "this ONNX model is not a Piper voice: it has no phoneme table"));
        }
        let mut speakers = Vec::new();
        if loader.shape(SPEAKERS).or(loader.shape("dec.cond.weight")).is_some() {
            let [count, width] = sizes(loader, SPEAKERS)?;
            speakers.extend(loader.read(SPEAKERS, [count, width])?.to_f32()?.chunks(width).map(<[f32]>::to_vec));
        }
        let speaker = speakers.first().map(Vec::len);
        let encoder = TextEncoder::load(&loader.at("enc_p"))?;
        Ok(Self {
            durations: DurationPredictor::load(&loader.at("dp"), encoder.width(), speaker)?,
            flow: Flow::load(&loader.at("flow"), encoder.latents, speaker)?,
            vocoder: Vocoder::load(loader, spacings, encoder.latents, speaker)?,
            encoder,
            speakers,
        })
    }

    /// Such a voice has two convolutions in each residual step of its vocoder, where the others have one.
    pub(crate) fn is_high_quality(weights: &Checkpoint) -> bool {
        weights.tensor("dec.resblocks.0.convs1.0.weight").is_some()
    }

    pub(crate) fn speakers(&self) -> usize {
        self.speakers.len().max(1)
    }

    /// A speaker's embedding as `[1, width]`, or `None` if the voice has no others.
    pub(crate) fn speaker(&self, device: &Device, id: usize) -> Result<Option<Weight>> {
        if id >= self.speakers() {
            return Err(Error::Request(format!("there is no speaker {id}: this voice has {}", self.speakers())));
        }
        let upload = |row: &Vec<f32>| Weight::new(device, HostTensor::from_f32(SPEAKERS, [1, row.len()], row)?);
        Ok(self.speakers.get(id).map(upload).transpose()?)
    }
}
