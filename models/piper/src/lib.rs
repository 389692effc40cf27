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
mod vits;
mod windows;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use ggml_common::{Error, LoadOptions, Reporter, Result};
use ggml_rs::{Checkpoint, Device};
use ggml_speech::{Request, Speech, SpeechFamily, Tts, TtsInfo, Voice};

use config::Config;
pub use controls::{Controls, Noise};
use gguf::Files;
pub use names::{VOICES, hub_id};
use speaker::Speaker;
use vits::Vits;

/// A loaded Piper voice. Clones share its weights.
#[derive(Clone, Debug)]
pub struct Piper {
    info: TtsInfo,
    config: Arc<Config>,
    model: Arc<Vits>,
    device: Device,
}

impl Piper {
    /// The most phoneme ids in one sentence. Attention's memory grows with the square of their number.
    pub const MAX_IDS: usize = 2048;

    /// Loads an ONNX export, with the settings in the file of the same name with `.json` added, or our own GGUF, or a
    /// folder with one of them.
    ///
    /// The weights stay F32, whatever [`LoadOptions::quantize`] is.
    pub fn load(path: &Path, options: &LoadOptions) -> Result<Self> {
        Self::from_files(&Files::open(path)?, options)
    }

    fn from_files(files: &Files, options: &LoadOptions) -> Result<Self> {
        let (model, device) = options.with_loader(&files.weights, |loader| {
            Ok((Vits::load(&loader.quantize(None), &files.spacings)?, loader.device().clone()))
        })?;
        let config = Config::read(files, model.encoder.symbols(), model.speakers())?;
        let mut info = TtsInfo::new("Piper", config.audio.sample_rate);
        info.takes_speed = true;
        Ok(Self { info, config: Arc::new(config), model: Arc::new(model), device })
    }

    /// The voice's own settings, with fresh noise.
    pub fn controls(&self) -> Controls {
        self.config.controls()
    }

    /// The ids of one sentence of IPA, as espeak-ng writes it, and the symbols in it that the voice lacks.
    pub fn phoneme_ids(&self, phonemes: &str) -> (Vec<u32>, Vec<char>) {
        self.config.phoneme_ids(phonemes)
    }

    /// Speaks one sentence of phoneme ids, in any language. They are used as they are: see [`Piper::phoneme_ids`].
    pub fn speak_ids(&self, ids: &[u32], controls: &Controls) -> Result<Speech> {
        let started = Instant::now();
        let speaker = Speaker::new(self, vec![ids.to_vec()], controls, Reporter::default())?;
        Ok(Speech::new(speaker, &self.info, started, Vec::new()))
    }

    /// How many frames each id lasts, before it is rounded up. [`Piper::speak_ids`] agrees if the noise is the same.
    pub fn durations(&self, ids: &[u32], controls: &Controls) -> Result<Vec<f32>> {
        let mut speaker = Speaker::new(self, vec![ids.to_vec()], controls, Reporter::default())?;
        Ok(speaker.encode(ids)?.durations)
    }

    /// The number of samples in a frame.
    pub fn frame_samples(&self) -> usize {
        self.model.vocoder.frame_samples()
    }

    /// The id of the speaker that `voice` stands for. Another model's speaker of the same name seldom has the same id.
    fn speaker_of(&self, voice: &Voice) -> Result<usize> {
        let id = self.speaker_named(voice.text())?;
        if voice.values() != [id as f32] {
            return Err(Error::Request(format!("the speaker {:?} is from another Piper voice", voice.text())));
        }
        Ok(id)
    }

    fn speaker_named(&self, name: &str) -> Result<usize> {
        let id = self.config.speaker_id_map.get(name).copied();
        id.ok_or_else(|| self.info.unknown_voice(name, &self.voice_names()))
    }
}

impl Tts for Piper {
    fn info(&self) -> &TtsInfo {
        &self.info
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        let started = Instant::now();
        request.check_for(&self.info)?;
        let (sentences, warnings) = self.config.read_aloud(&request.text)?;

        let (mut controls, temperature) = (self.controls(), request.temperature.unwrap_or(1.0));
        controls.noise_scale *= temperature;
        controls.noise_w *= temperature;
        controls.length_scale /= request.speed.unwrap_or(1.0);
        controls.speaker = request.voice.as_ref().map_or(Ok(0), |voice| self.speaker_of(voice))?;
        controls.noise = request.seed.map_or(Noise::Fresh, Noise::Seeded);
        let speaker = Speaker::new(self, sentences, &controls, request.progress.clone())?;
        Ok(Speech::new(speaker, &self.info, started, warnings))
    }

    /// The speakers in the order of their ids, if the voice has several.
    fn voice_names(&self) -> Vec<String> {
        let mut speakers: Vec<_> = self.config.speaker_id_map.iter().collect();
        speakers.sort_by_key(|&(_, id)| id);
        speakers.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn voice(&self, name: &str) -> Result<Voice> {
        Voice::new(&self.info.name, name, 1, &[self.speaker_named(name)? as f32])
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
