//! Mimi, Kyutai's streaming audio codec: 24 kHz mono audio to a few codes for each 80 ms, and back.
//!
//! ```no_run
//! use ggml_common::LoadOptions;
//! use ggml_mimi::Mimi;
//!
//! let mimi = Mimi::load("mimi", &LoadOptions::default())?;
//! let (mut encoder, mut decoder) = (mimi.encoder(8)?, mimi.decoder(8)?);
//! for piece in vec![0.0; 24_000].chunks(1000) {
//!     let codes = encoder.push(piece)?;
//!     println!("{} samples", decoder.push(&codes)?.len());
//! }
//! # Ok::<(), ggml_common::Error>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod config;
mod layout;
mod model;
mod quantizer;
mod runner;
mod seanet;
mod step;
mod stream;
mod transformer;

use std::path::Path;
use std::sync::Arc;

use ggml_common::{Error, LoadOptions, Result};
use ggml_rs::{Checkpoint, Device};

pub use batch::{BatchDecoder, BatchEncoder};
use config::Config;
use layout::Layout;
use model::{Analysis, Synthesis};
use quantizer::Quantizer;
pub use stream::{Decoder, Encoder};

/// Far beyond any audio, whose full scale is 1, and far below where sums would overflow.
const MAX_SAMPLE: f32 = 65_536.0;

/// The codec's weights. Clones share them.
#[derive(Clone, Debug)]
pub struct Mimi {
    analysis: Arc<Analysis>,
    synthesis: Arc<Synthesis>,
    config: Arc<Config>,
    device: Device,
}

impl Mimi {
    /// Loads Kyutai's safetensors file, or transformers' folder or the file in it. Weights are always F32.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let config = Arc::new(Config::read(&checkpoint)?);
        options.with_loader(&checkpoint, |loader| {
            let loader = &loader.quantize(ggml_rs::DType::F32);
            let quantizer = Arc::new(Quantizer::load(loader, &config)?);
            Ok(Self {
                analysis: Arc::new(Analysis::load(loader, &config, quantizer.clone())?),
                synthesis: Arc::new(Synthesis::load(loader, &config, quantizer)?),
                config: config.clone(),
                device: loader.device().clone(),
            })
        })
    }

    /// Whether `checkpoint` is in a layout that [`Mimi::load`] reads.
    pub fn recognizes(checkpoint: &Checkpoint) -> bool {
        Layout::of(checkpoint).is_some()
    }

    /// Samples a second.
    pub fn sample_rate(&self) -> u32 {
        self.config.sample_rate
    }

    /// Samples in one frame.
    pub fn hop(&self) -> usize {
        self.config.hop()
    }

    /// The most codes in one frame. Encoders and decoders may use only the first few.
    pub fn codebooks(&self) -> usize {
        self.config.codebooks.iter().sum()
    }

    /// Codes lie below this.
    pub fn codebook_size(&self) -> usize {
        self.config.codebook_size
    }

    /// Where the weights are.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

/// `before` samples of the stream came before these.
fn check_samples(samples: &[f32], before: u64) -> Result<(), String> {
    let Some(at) = samples.iter().position(|sample| !(-MAX_SAMPLE..=MAX_SAMPLE).contains(sample)) else {
        return Ok(());
    };
    Err(format!("sample {} is {:e}, but audio lies between -1 and 1", before + at as u64, samples[at]))
}

/// `before` codes of the stream came before these.
fn check_codes(codes: &[u32], before: u64, codebooks: usize, size: usize) -> Result<(), String> {
    let Some(at) = codes.iter().position(|&code| code as usize >= size) else { return Ok(()) };
    let frame = (before + at as u64) / codebooks as u64;
    Err(format!("frame {frame} has the code {}, but codes lie below {size}", codes[at]))
}

fn refuse<T>(problem: String) -> Result<T> {
    Err(Error::Request(problem))
}
