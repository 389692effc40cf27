//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use ggml_models::whisper::{Language, TranscribeOptions};
use ggml_models::{DEFAULT_STT, DType};
use ggml_terminal::DeviceArgs;

/// Prints what is said in a recording
#[derive(Parser)]
#[command(version, allow_negative_numbers = true)]
pub struct Args {
    /// WAV, FLAC, MP3, Ogg, M4A, WebM or AIFF, of any length and at any rate
    pub file: PathBuf,
    /// Whisper: a safetensors folder, one of whisper.cpp's ggml-*.bin, or a Hugging Face id
    #[arg(short, long, default_value = DEFAULT_STT)]
    pub model: PathBuf,
    /// The language that is spoken, as a code or an English name [default: detected]
    #[arg(short, long)]
    language: Option<Language>,
    /// Write English, whatever is spoken
    #[arg(long)]
    translate: bool,
    /// Text that suggests names, spelling and style
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// What to print
    #[arg(short, long, default_value = "text")]
    pub format: Format,
    /// That of the first attempt, from 0 to 1
    #[arg(short, long, default_value_t = 0.0)]
    temperature: f32,
    /// Keep the first attempt, even if it loops
    #[arg(long)]
    no_fallback: bool,
    /// Transcribe everything, with no voice activity detection. Whispering needs this
    #[arg(long)]
    no_vad: bool,
    /// Quantise while loading: Q8_0, Q4K, F16 and others [default: the stored types]
    #[arg(long, value_name = "TYPE")]
    pub isq: Option<DType>,
    #[command(flatten)]
    pub device: DeviceArgs,
    /// Print the time by op
    #[arg(long)]
    pub profile: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A line for each segment
    Text,
    /// SubRip subtitles
    Srt,
    /// WebVTT subtitles
    Vtt,
    /// OpenAI's verbose_json, with the times of segments and words
    Json,
}

impl Args {
    pub fn options(&self) -> TranscribeOptions {
        let mut options = TranscribeOptions::default();
        options.language = self.language;
        options.translate = self.translate;
        options.prompt = self.prompt.clone().unwrap_or_default();
        // Subtitles need them to divide long segments.
        options.word_times = self.format != Format::Text;
        options.temperature = self.temperature;
        options.fallback = !self.no_fallback;
        options.speech_only = !self.no_vad;
        options
    }
}
