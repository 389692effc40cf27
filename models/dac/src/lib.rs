//! The decoder of the [Descript Audio Codec](https://arxiv.org/abs/2306.06546): frames of codes to audio.
//!
//! It decodes in overlapping windows, so its memory does not depend on the audio's length, and the result equals
//! decoding everything at once.

#![forbid(unsafe_code)]

mod layout;
mod model;
mod stream;

use std::path::Path;
use std::sync::Arc;

use ggml_common::{LoadOptions, Result};
use ggml_rs::{Checkpoint, Device};
pub use stream::{Decoder, Track};

use crate::layout::{Config, Layout};
use crate::model::Model;

/// A loaded codec. Clones share the weights.
#[derive(Clone, Debug)]
pub struct Dac {
    model: Arc<Model>,
    config: Config,
    device: Device,
}

impl Dac {
    /// Loads transformers' layout (a folder, or its safetensors file), or the codec inside one of TTS.cpp's GGUFs.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let layout = Layout::of(&checkpoint)?;
        let config = Config::read(&checkpoint, layout)?;
        options.with_loader(&checkpoint, |loader| {
            let model = Arc::new(Model::load(loader, layout, &config)?);
            Ok(Self { model, config, device: loader.device().clone() })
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

    /// Starts a stream of codes.
    pub fn track(&self) -> Track {
        Track::new(self)
    }

    /// Reserves all the memory that decoding needs.
    pub fn decoder(&self) -> Result<Decoder> {
        Decoder::new(self)
    }
}
