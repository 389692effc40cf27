//! The command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use ggml_models::DType;
use ggml_models::moshi::{CallOptions, MoshiOptions};
use ggml_terminal::{DeviceArgs, OutputArgs};

/// Plays a recording to Moshi or PersonaPlex, writes what it says meanwhile at 24 kHz, and prints its words
#[derive(Parser)]
#[command(version, allow_negative_numbers = true)]
pub struct Args {
    /// The user's side: a recording at any rate
    pub input: PathBuf,
    #[command(flatten)]
    pub output: OutputArgs,
    /// A safetensors file, a GGUF, their folder, or a Hugging Face id such as kyutai/moshiko-candle-q8
    #[arg(short, long)]
    pub model: PathBuf,
    /// Seconds of silence to play after the input, in which the model can answer
    #[arg(long, default_value_t = 5.0, value_name = "SECONDS")]
    pub tail: f64,
    /// PersonaPlex's role
    #[arg(long, value_name = "TEXT")]
    text_prompt: Option<String>,
    /// PersonaPlex's voice: one of its .pt files, or a recording
    #[arg(long, value_name = "FILE")]
    pub voice_prompt: Option<PathBuf>,

    /// Always take the likeliest tokens
    #[arg(long, conflicts_with_all = ["text_temperature", "audio_temperature"])]
    greedy: bool,
    /// The same seed gives the same output on the same device and build
    #[arg(long)]
    seed: Option<u64>,
    /// How much randomness the words have [default: the model's, or 0.7]
    #[arg(long)]
    text_temperature: Option<f32>,
    /// Draw among this many text tokens; 0 is all [default: the model's, or 25]
    #[arg(long)]
    text_topk: Option<usize>,
    /// How much randomness the sound has [default: the model's, or 0.8]
    #[arg(long)]
    audio_temperature: Option<f32>,
    /// Draw among this many codes; 0 is all [default: the model's, or 250]
    #[arg(long)]
    audio_topk: Option<usize>,
    /// Above 0, the model speaks less
    #[arg(long, default_value_t = CallOptions::default().pad_mult)]
    pad_mult: f32,
    /// Above 1, recent text tokens are less likely
    #[arg(long, default_value_t = CallOptions::default().repetition_penalty)]
    repetition_penalty: f32,
    /// How many text tokens are recent
    #[arg(long, default_value_t = CallOptions::default().repetition_penalty_context)]
    repetition_penalty_context: usize,

    /// Mimi's weights [default: those that come with the model]
    #[arg(long, value_name = "FILE")]
    mimi: Option<PathBuf>,
    /// The SentencePiece model [default: the one that comes with the model]
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// Frames by which the other codebooks lag the first [default: the model's, or 1]
    #[arg(long, value_name = "FRAMES")]
    acoustic_delay: Option<usize>,
    /// Quantise while loading: Q4K, Q8_0, F16 and others [default: the stored types]
    #[arg(long, value_name = "TYPE")]
    isq: Option<DType>,
    #[command(flatten)]
    device: DeviceArgs,
    /// Print the time by op
    #[arg(long)]
    pub profile: bool,
}

impl Args {
    /// All but the voice.
    pub fn call_options(&self) -> Result<CallOptions> {
        ensure!((0.0..=3600.0).contains(&self.tail), "--tail must be from 0 to 3600 seconds, not {}", self.tail);
        let mut options = if self.greedy { CallOptions::greedy() } else { CallOptions::default() };
        options.text_temperature = self.text_temperature.unwrap_or(options.text_temperature);
        options.text_topk = self.text_topk.unwrap_or(options.text_topk);
        options.audio_temperature = self.audio_temperature.unwrap_or(options.audio_temperature);
        options.audio_topk = self.audio_topk.unwrap_or(options.audio_topk);
        options.pad_mult = self.pad_mult;
        (options.text_seed, options.audio_seed) = (self.seed, self.seed.map(|seed| !seed));
        options.repetition_penalty = self.repetition_penalty;
        options.repetition_penalty_context = self.repetition_penalty_context;
        options.text_prompt = self.text_prompt.clone().unwrap_or_default();
        options.check()?;
        Ok(options)
    }

    pub fn model_options(&self) -> Result<MoshiOptions> {
        let mut options = MoshiOptions::from(self.device.load_options(self.isq)?);
        (options.mimi, options.tokenizer) = (self.mimi.clone(), self.tokenizer.clone());
        options.acoustic_delay = self.acoustic_delay;
        Ok(options)
    }
}
