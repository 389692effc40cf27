//! [Piper](https://github.com/rhasspy/piper)'s VITS voices on ggml-rs, read from their ONNX files.
//!
//! ```no_run
//! use ggml_common::LoadOptions;
//! use ggml_speech::{Request, Tts};
//! use ggml_piper::Piper;
//!
//! let voice = Piper::load("en_US-ljspeech-medium.onnx".as_ref(), &LoadOptions::default())?;
//! let samples = voice.speak(&Request::new("Hello from Rust."))?.samples()?;
//! # Ok::<(), ggml_common::Error>(())
//! ```

#![forbid(unsafe_code)]

mod config;
mod controls;
mod gguf;
mod names;
mod onnx;
mod speaker;
mod tts;
mod vits;
mod windows;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ggml_common::{LoadOptions, Result};
use ggml_rs::{Checkpoint, Device};
use ggml_speech::{SpeechFamily, Tts, TtsInfo};

use config::{Config, PhonemeIds};
pub use controls::{Controls, Noise};
use gguf::Files;
pub use names::{VOICES, hub_id, voice_info};
use vits::Vits;

/// A loaded Piper voice. Clones share its weights.
#[derive(Clone, Debug)]
pub struct Piper {
    info: TtsInfo,
    config: Arc<Config>,
    model: Arc<Vits>,
    device: Device,
    file: PathBuf,
    /// For the other models that it is asked for as voices.
    options: LoadOptions,
}

impl Piper {
    /// The most phoneme ids in one sentence. Attention's memory grows with the square of their number.
    pub const MAX_IDS: usize = 2048;

    /// Loads an ONNX export, with the settings in the file of the same name with `.json` added, or our own GGUF, or a
    /// folder with one of them.
    ///
    /// The weights stay F32, whatever [`LoadOptions::quantize`] is. Unless a device is chosen, only a high-quality voice
    /// goes to a GPU: the others speak a sentence on the CPU in less time than a GPU takes to start.
    pub fn load(path: &Path, options: &LoadOptions) -> Result<Self> {
        Self::from_files(&Files::open(path)?, options)
    }

    fn from_files(files: &Files, asked: &LoadOptions) -> Result<Self> {
        let mut options = asked.clone();
        if options.device.is_none() && !Vits::is_high_quality(&files.weights) {
            options.device = Some(Device::cpu()?);
        }
        let (model, device) = options.with_loader(&files.weights, |loader| {
            Ok((Vits::load(&loader.quantize(None), &files.spacings)?, loader.device().clone()))
        })?;
        let config = Config::read(files, model.encoder.symbols(), model.speakers())?;
        let mut info = TtsInfo::new("Piper", config.audio.sample_rate);
        (info.takes_speed, info.follows_script) = (true, true);
        let file = files.weights.path().to_owned();
        Ok(Self { info, config: Arc::new(config), model: Arc::new(model), device, file, options: asked.clone() })
    }

    fn name(&self) -> String {
        self.file.file_stem().unwrap_or_default().to_string_lossy().into()
    }

    /// The voice's own settings, with fresh noise.
    pub fn controls(&self) -> Controls {
        self.config.controls()
    }

    /// The ids of one sentence of IPA, as espeak-ng writes it, and the symbols in it that the voice lacks.
    pub fn phoneme_ids(&self, phonemes: &str) -> (Vec<u32>, Vec<char>) {
        let PhonemeIds { ids, missing, .. } = self.config.phoneme_ids(phonemes);
        (ids, missing)
    }

    /// The number of samples in a frame.
    pub fn frame_samples(&self) -> usize {
        self.model.vocoder.frame_samples()
    }
}

/// Piper as a [`SpeechFamily`]. It takes any ONNX file for a voice.
#[derive(Debug)]
pub struct Family;

impl SpeechFamily for Family {
    fn name(&self) -> &str {
        "Piper"
    }

    fn hub_id(&self, short_name: &str) -> Option<String> {
        hub_id(short_name).filter(|_| !Path::new(short_name).exists())
    }

    fn recognizes(&self, path: &Path) -> bool {
        !ggml_onnx::models_at(path).is_empty() || Checkpoint::open(path).is_ok_and(|file| gguf::FORMAT.is_of(&file))
    }

    fn load(&self, path: &Path, _: bool, options: &LoadOptions) -> Result<Box<dyn Tts>> {
        Ok(Box::new(Piper::load(path, options)?))
    }

    fn convert(&self, path: &Path, _: bool, target: &Path, options: &LoadOptions) -> Result<Vec<String>> {
        let files = Files::open(path)?;
        Piper::from_files(&files, options).and_then(|_| files.write(target))?;
        Ok(Vec::from_iter(options.quantize.map(|to| format!("Piper is never quantised, so {to} has no effect"))))
    }
}
