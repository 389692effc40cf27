//! The [Descript Audio Codec](https://arxiv.org/abs/2306.06546): frames of codes to audio, and back.
//!
//! It works in overlapping windows, so its memory does not depend on the audio's length, and the result equals
//! doing everything at once.

#![forbid(unsafe_code)]

mod encoder;
mod layers;
mod layout;
mod model;
mod stream;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ggml_common::{Error, LoadOptions, Result};
use ggml_rs::{Checkpoint, Device, HostTensor, Value};
pub use stream::{Decoder, Track};

use crate::layout::{Config, Layout, SAMPLE_RATE_KEY};
use crate::model::Model;

/// A loaded codec. Clones share the weights.
#[derive(Clone, Debug)]
pub struct Dac {
    model: Arc<Model>,
    config: Config,
    device: Device,
    /// For the encoder, which is loaded only while it works.
    checkpoint: Arc<Checkpoint>,
}

impl Dac {
    /// Loads transformers' layout (a folder, or its safetensors file), or the codec inside a GGUF of Dia.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::load_first(path, None, options)
    }

    /// As [`Dac::load`], with only the first `codebooks` if that is given: fewer codes in a frame, for coarser audio.
    pub fn load_first(path: impl AsRef<Path>, codebooks: Option<usize>, options: &LoadOptions) -> Result<Self> {
        let checkpoint = Arc::new(Checkpoint::open(path)?);
        let layout = Layout::of(&checkpoint)?;
        let mut config = Config::read(&checkpoint, layout)?;
        let (all, wanted) = (config.codebooks, codebooks.unwrap_or(config.codebooks));
        if !(1..=all).contains(&wanted) {
            return Err(Error::Request(format!("this codec takes from 1 to {all} codebooks, not {wanted}")));
        }
        config.codebooks = wanted;
        options.with_loader(&checkpoint, |loader| {
            let model = Arc::new(Model::load(loader, layout, &config)?);
            Ok(Self { model, config, device: loader.device().clone(), checkpoint: checkpoint.clone() })
        })
    }

    /// Whether `checkpoint` holds a codec that [`Dac::load`] can read.
    pub fn recognizes(checkpoint: &Checkpoint) -> bool {
        Layout::of(checkpoint).is_ok()
    }

    /// Samples a second.
    pub fn sample_rate(&self) -> u32 {
        self.config.sample_rate
    }

    /// Samples in one frame.
    pub fn hop(&self) -> usize {
        self.config.strides.iter().product()
    }

    /// Codes in one frame.
    pub fn codebooks(&self) -> usize {
        self.config.codebooks
    }

    /// Codes lie below this.
    pub fn codebook_size(&self) -> usize {
        self.config.codebook_size
    }

    /// Whether [`Dac::encode`] can work. TTS.cpp's GGUFs have only the decoder.
    pub fn has_encoder(&self) -> bool {
        self.checkpoint.tensor(&format!("{}.weight", encoder::FIRST_CONV)).is_some()
    }

    /// The codes of mono audio at [`Dac::sample_rate`], frame after frame. Zeros fill the last frame.
    pub fn encode(&self, audio: &[f32]) -> Result<Vec<u32>> {
        if !self.has_encoder() {
            let problem =
                "this file has no DAC encoder; name a whole codec, such as with --dac-path descript/dac_44khz";
            return Err(Error::model(self.checkpoint.path(), problem));
        }
        encoder::encode(&self.checkpoint.loader(&self.device), &self.config, audio)
    }

    /// The keys and tensors with which a GGUF holds this codec.
    pub fn export(&self) -> Result<(BTreeMap<String, Value>, Vec<HostTensor>)> {
        let names =
            [Layout::of(&self.checkpoint)?, Layout::Transformers].map(|layout| layout.decoder_tensors(&self.config));
        let encodes = |name: &&String| {
            name.starts_with("encoder.") || (name.starts_with("quantizer.") && name.contains(".in_proj."))
        };
        let encoder = self.checkpoint.tensors().map(|info| &info.name).filter(encodes).filter(|_| self.has_encoder());
        let pairs = names[0].iter().zip(&names[1]).chain(encoder.map(|name| (name, name)));
        let tensors =
            pairs.map(|(stored, name)| Ok(self.checkpoint.read(stored)?.renamed(name))).collect::<Result<_>>()?;
        Ok((BTreeMap::from([(SAMPLE_RATE_KEY.into(), Value::U32(self.sample_rate()))]), tensors))
    }
}
