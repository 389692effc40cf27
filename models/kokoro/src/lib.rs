//! [Kokoro-82M](https://huggingface.co/hexgrad/Kokoro-82M) on ggml-rs, read from its ONNX export or from TTS.cpp's GGUF.
//!
//! ```no_run
//! use ggml_common::LoadOptions;
//! use ggml_speech::{Request, Tts};
//! use ggml_kokoro::Kokoro;
//!
//! let kokoro = Kokoro::load("Kokoro-82M-v1.0-ONNX", &LoadOptions::default())?;
//! let mut request = Request::new("Hello from Rust.");
//! request.voice = Some(kokoro.voice("bf_emma")?);
//! let samples = kokoro.speak(&request)?.samples()?;
//! # Ok::<(), ggml_common::Error>(())
//! ```

#![forbid(unsafe_code)]

mod layout;
mod model;
mod names;
#[cfg(test)]
mod parity;
mod runner;
mod speaker;
mod symbols;
mod voices;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use ggml_common::{Error, LoadOptions, Reporter, Result, Spares};
use ggml_narrator::{Role, narrate};
use ggml_phonemes::Phonemizer;
use ggml_rs::{Checkpoint, Device, HostTensor};
use ggml_speech::{Request, Speech, SpeechFamily, Tts, TtsInfo, Voice, VoiceInfo};

use layout::Contents;
use model::{Model, SAMPLE_RATE};
pub use names::{VOICES, voice_info};
use speaker::Speaker;
use voices::{NAME, REPOSITORY, Voices};

/// A sentence keeps a GPU busy for a third of its time, and each that runs at once needs its own working memory.
const SPEECHES_ON_A_GPU: usize = 8;

/// A loaded Kokoro. Clones share its weights.
#[derive(Clone, Debug)]
pub struct Kokoro {
    info: TtsInfo,
    model: Arc<Model>,
    voices: Voices,
    device: Device,
    /// On a device where that is worth its memory, the graphs that requests leave for the next.
    kept: Option<Spares<runner::Graphs>>,
}

impl Kokoro {
    /// Loads the ONNX export, TTS.cpp's GGUF or our own, or a folder with one of them. No voice need be there.
    ///
    /// The weights keep their types, whatever [`LoadOptions::quantize`] is.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let Contents { weights, voices } = layout::read(path.as_ref())?;
        Self::new(&weights, voices, options)
    }

    fn new(weights: &Checkpoint, voices: Vec<(String, HostTensor)>, options: &LoadOptions) -> Result<Self> {
        let (model, device) = options
            .with_loader(weights, |loader| Ok((Model::load(&loader.quantize(None))?, loader.device().clone())))?;
        let voices = Voices::new(weights.path(), 2 * model.sizes.style, voices)?;
        let mut info = TtsInfo::new(NAME, SAMPLE_RATE);
        (info.takes_speed, info.follows_script) = (true, true);
        let kept = device.capabilities().starts_slowly.then(Spares::default);
        if kept.is_some() {
            info.speeches_at_once = device.threads().min(SPEECHES_ON_A_GPU);
        }
        Ok(Self { info, model: Arc::new(model), voices, device, kept })
    }

    /// Adds the published voices, each of which is downloaded from the Hub when it is first used.
    #[must_use]
    pub fn with_hub_voices(mut self, progress: Reporter) -> Self {
        self.voices.downloads = Some(progress);
        self
    }

    /// As [`Tts::speak`], for a request whose text is phonemes in misaki's notation. They may be of any language.
    pub fn speak_phonemes(&self, request: &Request) -> Result<Speech> {
        let (started, mut missing) = (Instant::now(), BTreeSet::new());
        let mut without_script = self.info.clone();
        without_script.follows_script = false;
        request.check_for(&without_script)?;
        let (voices, ids) = (self.voices_for(request)?, symbols::ids(&request.text, &mut missing));
        let warnings =
            missing.iter().map(|symbol| format!("{NAME} lacks the phoneme {symbol:?}, so it is left out")).collect();
        if !symbols::has_sound(&ids) {
            return Err(Error::NoWords { problem: format!("the prompt has nothing that {NAME} can say"), warnings });
        }
        let mut speaker = Speaker::new(self, voices, request);
        speaker.begin(&ids);
        Ok(Speech::new(speaker, &self.info, started, warnings))
    }

    /// The request's voices, of which the first may be the default.
    fn voices_for(&self, request: &Request) -> Result<Vec<Voice>> {
        let first = request.voice.clone().map_or_else(|| self.voice(&self.voices.default_name()?), Ok)?;
        let voices = [&[first], &request.other_voices[..]].concat();
        voices.iter().try_for_each(|voice| self.voices.check(voice)).map(|()| voices)
    }
}

impl Tts for Kokoro {
    fn info(&self) -> &TtsInfo {
        &self.info
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        let started = Instant::now();
        request.check_for(&self.info)?;
        let voices = self.voices_for(request)?;
        let role =
            |voice: &Voice| Role { name: voice.name().into(), phonemizer: Phonemizer::new(voices::accent(voice)) };
        let (roles, warnings) = (voices.iter().map(role).collect(), voices.iter().flat_map(names::warnings).collect());
        narrate(Speaker::new(self, voices, request), roles, request, &self.info, started, warnings)
    }

    fn voice_names(&self) -> Vec<String> {
        self.voices.names()
    }

    fn voice_info(&self, name: &str) -> VoiceInfo {
        voice_info(name)
    }

    fn voice(&self, name: &str) -> Result<Voice> {
        let voice = self.voices.named(name)?.ok_or_else(|| self.info.unknown_voice(name, &self.voice_names()))?;
        Ok(voice.with_name(name))
    }

    fn open_voice(&self, path: &Path) -> Result<Voice> {
        self.voices.open(path)
    }

    fn mix_voices(&self, voices: &[(Voice, f32)]) -> Result<Voice> {
        self.voices.mix(voices)
    }
}

/// Kokoro as a [`SpeechFamily`]. A model from the Hub has the published voices too, and so has its GGUF.
#[derive(Debug)]
pub struct Family;

impl SpeechFamily for Family {
    fn name(&self) -> &str {
        NAME
    }

    fn hub_id(&self, short_name: &str) -> Option<String> {
        short_name.eq_ignore_ascii_case(NAME).then(|| format!("{REPOSITORY}/onnx/model.onnx"))
    }

    fn recognizes(&self, path: &Path) -> bool {
        layout::recognizes(path)
    }

    fn load(&self, path: &Path, is_from_hub: bool, options: &LoadOptions) -> Result<Box<dyn Tts>> {
        let kokoro = Kokoro::load(path, options)?;
        Ok(Box::new(if is_from_hub { kokoro.with_hub_voices(options.progress.clone()) } else { kokoro }))
    }

    fn convert(&self, path: &Path, is_from_hub: bool, target: &Path, options: &LoadOptions) -> Result<Vec<String>> {
        let Contents { weights, voices } = layout::read(path)?;
        let mut from = Kokoro::new(&weights, voices, options)?.voices;
        from.downloads = is_from_hub.then(|| options.progress.clone());
        let mut voices = Vec::new();
        let mut warnings =
            Vec::from_iter(options.quantize.map(|to| format!("{NAME} is never quantised, so {to} has no effect")));
        for name in from.names() {
            match from.named(&name) {
                Err(error @ Error::Download { .. }) => {
                    warnings.push(format!("the file lacks the voices that are not here yet: {error}"));
                    from.downloads = None;
                }
                voice => voices.extend(voice?.map(|voice| (name, voice))),
            }
        }
        layout::own::write(&weights, &voices, target).map(|()| warnings)
    }
}
