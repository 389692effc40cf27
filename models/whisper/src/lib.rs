//! [Whisper](https://arxiv.org/abs/2212.04356), OpenAI's speech recognition and translation model.
//!
//! ```no_run
//! use ggml_common::LoadOptions;
//! use ggml_whisper::{TranscribeOptions, Whisper};
//!
//! let whisper = Whisper::load("whisper-tiny", &LoadOptions::default())?;
//! let transcript = whisper.transcribe(&[0.0; 44_100], 44_100, &TranscribeOptions::default())?;
//! println!("{}", transcript.text());
//! # Ok::<(), ggml_common::Error>(())
//! ```
//!
//! A [`Transcriber`] takes audio of any length in pieces, and a [`WhisperBatch`] serves many recordings. Both rest on a
//! [`Recognizer`], which takes one utterance at a time, such as those that a [`SpeechDetector`] finds in a live stream.

#![forbid(unsafe_code)]

mod alignment;
mod batch;
mod config;
mod language;
mod layout;
mod mel;
mod model;
mod options;
mod recognizer;
mod runner;
mod search;
mod segments;
mod transcriber;
mod transcript;
mod vocabulary;
mod windows;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use batch::{Event, Request, WhisperBatch};
use config::Config;
use ggml_common::{Error, LoadOptions, Reporter, Result};
use ggml_rs::{Checkpoint, Device};
pub use ggml_signal::{SpeechDetector, SpeechEdge};
pub use language::Language;
use mel::MelFilters;
use model::Model;
pub use options::TranscribeOptions;
pub use recognizer::{Recognition, Recognizer};
pub use transcriber::Transcriber;
pub use transcript::{Segment, Transcript};
use vocabulary::Vocabulary;

/// The rate, in Hz, at which the model hears.
pub const SAMPLE_RATE: u32 = 16_000;

/// Far beyond any audio, whose full scale is 1, and far below where a spectrum would overflow.
const MAX_SAMPLE: f32 = 65_536.0;

/// A loaded model. Clones share the weights.
#[derive(Clone, Debug)]
pub struct Whisper {
    model: Arc<Model>,
    config: Arc<Config>,
    vocabulary: Arc<Vocabulary>,
    filters: Arc<MelFilters>,
    device: Device,
}

impl Whisper {
    /// Loads transformers' folder, the safetensors file in it, or one of whisper.cpp's `ggml-*.bin`.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let config = Config::read(&checkpoint)?;
        let vocabulary = Arc::new(Vocabulary::read(&checkpoint, &config)?);
        let (model, device) =
            options.with_loader(&checkpoint, |loader| Ok((Model::load(loader, &config)?, loader.device().clone())))?;
        let filters = Arc::new(MelFilters::new(config.mels));
        Ok(Self { model: Arc::new(model), config: Arc::new(config), vocabulary, filters, device })
    }

    /// The path of the model that `name` means, which is downloaded if it is on the Hub and is a Whisper.
    pub fn locate(name: impl AsRef<Path>, progress: &Reporter) -> Result<PathBuf> {
        // whisper.cpp's files have no header that could be fetched and read alone.
        if name.as_ref().extension().is_some_and(|ending| ending == "bin") {
            return ggml_files::locate(name.as_ref(), progress);
        }
        ggml_files::locate_if(name.as_ref(), progress, |path| Config::read(&Checkpoint::open(path)?).map(drop))
    }

    /// Transcribes a whole mono recording, whose samples lie in `[-1, 1]`.
    pub fn transcribe(&self, samples: &[f32], sample_rate: u32, options: &TranscribeOptions) -> Result<Transcript> {
        let mut transcriber = self.transcriber(sample_rate, options)?;
        let earlier = transcriber.push(samples)?;
        Ok(transcriber.finish()?.after(earlier))
    }

    /// The languages that it knows: English alone for the models whose names end in `.en`.
    pub fn languages(&self) -> impl Iterator<Item = Language> {
        Language::all().take(if self.config.is_multilingual { self.config.languages } else { 1 })
    }

    /// The most samples, at [`SAMPLE_RATE`], that it hears at once: 30 s for every published model.
    pub fn window(&self) -> usize {
        self.config.audio_positions * mel::SAMPLES_PER_POSITION
    }

    /// Where the weights are.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

fn duration_of(samples: u64) -> Duration {
    Duration::from_secs(samples) / SAMPLE_RATE
}

fn samples_in(time: Duration) -> u64 {
    (time * SAMPLE_RATE).as_secs()
}

/// `before` samples of the recording came before these.
fn check_samples(samples: &[f32], before: u64) -> Result<()> {
    let Some(at) = samples.iter().position(|sample| !(-MAX_SAMPLE..=MAX_SAMPLE).contains(sample)) else {
        return Ok(());
    };
    Err(Error::Request(format!("sample {} is {:e}, but audio lies between -1 and 1", before + at as u64, samples[at])))
}
