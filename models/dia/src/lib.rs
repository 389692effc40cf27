//! [Dia](https://github.com/nari-labs/dia), which speaks dialogue marked with `[S1]` and `[S2]`.
//!
//! A byte-level encoder reads the text. A decoder then draws nine DAC codes a step, with classifier-free guidance, and
//! the codec turns them into audio while it goes on.

#![forbid(unsafe_code)]

mod batch;
mod codec;
mod config;
mod convert;
mod decoder;
mod delay;
mod encoder;
mod family;
mod generate;
mod layout;
mod model;
mod pieces;
mod reader;
mod runner;
mod sampler;
mod script;
mod splice;
#[cfg(test)]
mod tests;
mod text;
mod tts;
mod untrained;
mod voice;
mod weights;

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::thread;

pub use batch::{Batch, BatchOptions};
pub use config::{Release, Rules};
pub use convert::convert;
pub use family::Family;
use ggml_common::{LoadOptions, Result};
use ggml_dac::Dac;
use ggml_rs::{Checkpoint, DType};
use ggml_speech::TtsInfo;

use crate::config::Config;
use crate::layout::Layout;
use crate::model::Model;
use crate::runner::Extent;

/// A loaded model with its codec. Clones share the weights.
#[derive(Clone, Debug)]
pub struct Dia {
    model: Arc<Model>,
    dac: Dac,
    rules: Rules,
    info: TtsInfo,
    /// On a device where that is worth its memory.
    kept: Option<batch::Kept>,
}

fn is_all_f32(checkpoint: &Checkpoint) -> bool {
    checkpoint.tensors().all(|info| info.dtype == Some(DType::F32))
}

impl Dia {
    /// The longest clip that [`Tts::clone_voice`](ggml_speech::Tts::clone_voice) takes.
    pub const MAX_CLIP_SECONDS: usize = voice::MAX_SECONDS;

    /// Loads safetensors in transformers' or nari-labs' layout (a folder, or a file beside its `config.json`), one of
    /// TTS.cpp's GGUFs, or one from [`convert`].
    ///
    /// On a GPU, a file that is all F32 loads as F16 unless the options name a type. That halves its memory and its time.
    pub fn load(path: impl AsRef<Path>, dac: Dac, options: &LoadOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(&path)?;
        let (layout, config) = (Layout::of(&checkpoint)?, Config::read(&checkpoint)?);
        config.check_codec(&dac, path.as_ref())?;
        let model = options.with_loader(&checkpoint, |loader| {
            let halved =
                (is_all_f32(&checkpoint) && !loader.device().capabilities().uses_host_threads).then_some(DType::F16);
            Ok(Model::load(&loader.quantize(options.quantize.or(halved)), layout, config)?)
        })?;
        Ok(Self::new(model, dac))
    }

    /// Loads a GGUF that holds the codec too. With CPU threads to spare, the two load side by side.
    pub fn load_with_its_codec(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let (path, device) = (path.as_ref(), options.resolve_device()?);
        let options = &options.clone().on(device.clone());
        if !device.capabilities().uses_host_threads || device.threads() == 1 {
            return Self::load(path, Dac::load(path, options)?, options);
        }
        let checkpoint = Checkpoint::open(path)?;
        let (layout, config) = (Layout::of(&checkpoint)?, Config::read(&checkpoint)?);
        // Progress is reported only on the caller's thread.
        let load_codec = || Dac::load(path, &LoadOptions::default().on(device.clone()));
        thread::scope(|scope| {
            let codec = thread::Builder::new().spawn_scoped(scope, load_codec);
            let model = options.with_loader(&checkpoint, |loader| Ok(Model::load(loader, layout, config)?))?;
            let dac = codec
                .map_or_else(|_| load_codec(), |thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))?;
            model.config.check_codec(&dac, path).map(|()| Self::new(model, dac))
        })
    }

    fn new(model: Model, dac: Dac) -> Self {
        let mut info = TtsInfo::new("Dia", dac.sample_rate());
        (info.draws_tokens, info.follows_script) = (true, true);
        let kept = model.device.capabilities().starts_slowly.then(Default::default);
        Self { rules: model.config.rules, model: Arc::new(model), dac, info, kept }
    }

    /// The rules in use. At first they are those of the release that the files seem to come from.
    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// Overrides the rules, for weights that were converted from the other release's format.
    #[must_use]
    pub fn with_rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// The longest audio and text of one request.
    fn limits(&self) -> Extent {
        Extent { streams: 1, audio: self.model.config.decoder.positions, text: self.model.config.encoder.positions }
    }
}
