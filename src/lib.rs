//! Open speech and language models on [`ggml_rs`], in one import. Each model is a feature, and `hub` adds downloads.
//!
//! ```no_run
//! # #[cfg(any(feature = "dia", feature = "kokoro", feature = "piper"))] {
//! use ggml_models::{DEFAULT_VOICE, Request, TtsOptions, load_tts};
//!
//! let voice = load_tts(DEFAULT_VOICE, &TtsOptions::default())?;
//! for chunk in voice.speak(&Request::new("Hello from Rust."))? {
//!     println!("{} samples at {} Hz", chunk?.len(), voice.info().sample_rate);
//! }
//! # }
//! # Ok::<(), ggml_models::Error>(())
//! ```

#![cfg_attr(not(feature = "capi"), forbid(unsafe_code))]
#![deny(unsafe_code)]

#[cfg(feature = "capi")]
#[allow(unsafe_code)]
mod capi;
#[cfg(any(feature = "dia", feature = "kokoro", feature = "piper"))]
mod tts;
mod voices;

use std::path::Path;

pub use ggml_common::{Error, LoadOptions, Progress, Reporter, Result, Stage};
#[cfg(feature = "dac")]
pub use ggml_dac as dac;
#[cfg(feature = "dia")]
pub use ggml_dia as dia;
pub use ggml_files::{HubName, locate};
#[cfg(feature = "kokoro")]
pub use ggml_kokoro as kokoro;
#[cfg(feature = "llm")]
pub use ggml_llm as llm;
#[cfg(feature = "mimi")]
pub use ggml_mimi as mimi;
#[cfg(feature = "moshi")]
pub use ggml_moshi as moshi;
#[cfg(feature = "piper")]
pub use ggml_piper as piper;
pub use ggml_rs::{self, Cancel, DType, Device, DeviceKind};
pub use ggml_speech::{
    Request, Speech, SpeechBatch, SpeechEvent, SpeechId, SpeechStats, SpeechSummary, Tts, TtsInfo, Voice,
};
pub use ggml_text as text;
#[cfg(any(feature = "dia", feature = "kokoro", feature = "piper"))]
pub use tts::{DEFAULT_VOICE, TtsOptions, convert_tts, hub_id as tts_hub_id, load_tts};
pub use voices::{find_voice, list_voices, save_voice, saved_voices, voice_target};
#[cfg(feature = "piper")]
pub use {ggml_piper::VOICES as PIPER_VOICES, tts::is_piper_voice};

/// Loads the language model that `name` holds. It is a GGUF, a safetensors folder or a Hub id: see [`locate`].
#[cfg(feature = "llm")]
pub fn load_llm(name: impl AsRef<Path>, options: &LoadOptions) -> Result<llm::Llm> {
    llm::Llm::load(locate(name.as_ref(), &options.progress)?, options)
}

/// Fails if the folder that `target` would be written in is missing.
fn check_folder_of(target: &Path) -> Result<()> {
    Path::new(".").join(target.with_file_name("")).metadata().map(drop).map_err(Error::io(target))
}

/// Compiles the README's examples.
#[cfg(all(doctest, feature = "llm", feature = "piper"))]
#[doc = include_str!("../README.md")]
struct Readme;
