//! Open speech and language models on [`ggml_rs`], in one import. Each model is a feature, and `hub` adds downloads.
//!
//! ```no_run
//! use ggml_models::{DEFAULT_VOICE, Request, TtsOptions, load_tts};
//!
//! let voice = load_tts(DEFAULT_VOICE, &TtsOptions::default())?;
//! for chunk in voice.speak(&Request::new("Hello from Rust."))? {
//!     println!("{} samples at {} Hz", chunk?.len(), voice.info().sample_rate);
//! }
//! # Ok::<(), ggml_models::Error>(())
//! ```
//!
//! A speech model of your own needs no other import: build it from [`nn`], [`files`] and [`sampling`], implement [`Tts`] and
//! [`SpeechSource`], and put its [`SpeechFamily`] in [`TtsOptions::families`].

#![cfg_attr(not(feature = "capi"), forbid(unsafe_code))]
#![deny(unsafe_code)]

#[cfg(feature = "capi")]
#[allow(unsafe_code)]
mod capi;
mod tts;
mod voice_names;
mod voices;

#[cfg(feature = "bert")]
pub use ggml_bert as bert;
pub use ggml_common::{Batch, Error, LoadOptions, Progress, Quantization, Reporter, RequestId, Result, Stage};
#[cfg(feature = "dac")]
pub use ggml_dac as dac;
#[cfg(feature = "dia")]
pub use ggml_dia as dia;
pub use ggml_document::{self as document, Lexicon};
pub use ggml_files::{self as files, HubName, locate};
#[cfg(feature = "kokoro")]
pub use ggml_kokoro as kokoro;
#[cfg(feature = "llm")]
pub use ggml_llm as llm;
#[cfg(feature = "mimi")]
pub use ggml_mimi as mimi;
#[cfg(feature = "moshi")]
pub use ggml_moshi as moshi;
pub use ggml_nn as nn;
#[cfg(feature = "phonemes")]
pub use ggml_phonemes as phonemes;
#[cfg(feature = "piper")]
pub use ggml_piper::{self as piper, VOICES as PIPER_VOICES};
pub use ggml_rs::{self, Cancel, DType, Device, DeviceKind};
pub use ggml_sampling as sampling;
pub use ggml_speech::{
    Mark, Request, Sentence, Speech, SpeechBatch, SpeechEvent, SpeechFamily, SpeechSource, SpeechStats, SpeechSummary,
    SubtitleFormat, Subtitles, Timeline, Tts, TtsInfo, Voice, VoiceInfo, Word,
};
pub use ggml_text as text;
#[cfg(feature = "whisper")]
pub use ggml_whisper as whisper;
pub use tts::{DEFAULT_VOICE, TtsOptions, convert_tts, load_tts, tts_hub_id};
pub use voice_names::{model_for_voice, published_voices, split_cast, split_mix};
pub use voices::{find_voice, find_voices, list_voices, save_voice, saved_voices, voice_target};

/// Loads the language model that `name` holds. It is a GGUF, a safetensors folder or a Hub id: see [`llm::locate`].
#[cfg(feature = "llm")]
pub fn load_llm(name: impl AsRef<std::path::Path>, options: &LoadOptions) -> Result<llm::Llm> {
    llm::Llm::load(llm::locate(name, &options.progress)?, options)
}

/// Loads the embedding model that `name` holds. It is a GGUF, a sentence-transformers folder or a Hub id.
#[cfg(feature = "bert")]
pub fn load_embedder(name: impl AsRef<std::path::Path>, options: &LoadOptions) -> Result<bert::Embedder> {
    bert::Embedder::load(bert::Embedder::locate(name, &options.progress)?, options)
}

/// Loads the cross-encoder that `name` holds. It is a GGUF, a safetensors folder or a Hub id.
#[cfg(feature = "bert")]
pub fn load_reranker(name: impl AsRef<std::path::Path>, options: &LoadOptions) -> Result<bert::Reranker> {
    bert::Reranker::load(bert::Reranker::locate(name, &options.progress)?, options)
}

/// A small multilingual Whisper on the Hugging Face Hub.
#[cfg(feature = "whisper")]
pub const DEFAULT_STT: &str = "openai/whisper-base";

/// Loads the speech recognition model that `name` holds: Whisper's safetensors folder, one of whisper.cpp's files, or a Hub id.
#[cfg(feature = "whisper")]
pub fn load_stt(name: impl AsRef<std::path::Path>, options: &LoadOptions) -> Result<whisper::Whisper> {
    whisper::Whisper::load(whisper::Whisper::locate(name, &options.progress)?, options)
}

/// Compiles the README's examples.
#[cfg(all(doctest, feature = "llm", feature = "piper"))]
#[doc = include_str!("../README.md")]
struct Readme;
