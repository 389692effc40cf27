//! The flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use clap::builder::RangedU64ValueParser;
use ggml_models::llm::RunOptions;
use ggml_models::{DType, Quantization};
use ggml_serve::{ServerOptions, SpeechOptions, TranscriptionOptions};
use ggml_terminal::DeviceArgs;

/// Serves chat, speech, transcription and embeddings through OpenAI's API, and calls through Moshi's, with a page to try them at /.
#[derive(clap::Parser)]
#[command(version, group(ArgGroup::new("language").args(["llm", "moshi"]).multiple(true)))]
#[command(group(ArgGroup::new("other").args(["llm", "moshi", "stt", "embed", "rerank"]).multiple(true)))]
pub struct Args {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// 0 picks a free port [default: 8080, or 8998 with --moshi]
    #[arg(long)]
    pub port: Option<u16>,
    /// Speak TLS, with this chain of certificates in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Speak TLS, with cert.pem and key.pem in this folder, which are made and self-signed if it has neither
    #[arg(long, value_name = "FOLDER", alias = "ssl", conflicts_with = "tls_cert")]
    pub cert_dir: Option<PathBuf>,
    /// Speak no TLS, though moshi-backend's configuration has a cert_dir
    #[arg(long, conflicts_with_all = ["tls_cert", "cert_dir"])]
    pub no_tls: bool,
    /// Require `Authorization: Bearer KEY` for all but /health and the page
    #[arg(long, value_name = "KEY", env = "GGML_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// Let another site's pages call the server, such as https://example.com, or * for all; may be repeated
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    pub allow_origin: Vec<String>,
    /// How many requests may wait for each model before more get 429
    #[arg(long, value_name = "N", default_value_t = ServerOptions::default().queue)]
    pub queue: usize,
    /// How long a request's headers may take, and an idle connection stays open
    #[arg(long, value_name = "SECONDS", value_parser = seconds(1), default_value_t = ServerOptions::default().header_timeout.as_secs())]
    pub header_timeout: u64,
    /// How long requests get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", value_parser = seconds(0), default_value_t = ServerOptions::default().drain_timeout.as_secs())]
    pub drain_timeout: u64,
    #[command(flatten)]
    pub device: DeviceArgs,

    /// A GGUF, a safetensors folder, or a Hugging Face id (owner/repo or owner/repo/file.gguf)
    #[arg(long, short = 'm', visible_alias = "model", value_name = "MODEL", help_heading = "Chat")]
    pub llm: Option<PathBuf>,
    /// Quantise it, and Moshi, while loading: Q4_K_M, Q4K, Q4_0, Q8_0, F16, F32 and others [default: the stored types]
    #[arg(long, value_name = "TYPE", requires = "language", help_heading = "Chat")]
    pub isq: Option<Quantization>,
    /// The most tokens in a request, prompt and reply together [default: 4096, or the model's own if less]
    #[arg(long, value_name = "TOKENS", requires = "llm", help_heading = "Chat")]
    pub context: Option<usize>,
    /// The KV cache that all requests share [default: twice the context]
    #[arg(long, value_name = "TOKENS", requires = "llm", help_heading = "Chat")]
    pub cache_tokens: Option<usize>,
    /// Its type: F32, F16, or Q8_0 for about half of F16's memory [default: F16, or F32 with --isq F32]
    #[arg(long, value_name = "TYPE", requires = "llm", help_heading = "Chat")]
    pub cache_type: Option<DType>,
    /// How many replies are generated at once
    #[arg(long, value_name = "N", default_value_t = RunOptions::default().max_sequences, help_heading = "Chat")]
    pub llm_slots: usize,

    /// A file, a folder, a Hugging Face id, dia, kokoro, or a Piper voice's name [default: a small English voice, or
    /// none with only --moshi, --stt, --embed or --rerank]
    #[arg(long, value_name = "MODEL", help_heading = "Speech")]
    pub tts: Option<PathBuf>,
    /// Serve no speech
    #[arg(long, requires = "other", conflicts_with = "tts", help_heading = "Speech")]
    pub no_tts: bool,
    /// Quantise it while loading
    #[arg(long, value_name = "TYPE", help_heading = "Speech")]
    pub tts_isq: Option<DType>,
    /// Its device [default: --device]
    #[arg(long, value_name = "DEVICE", help_heading = "Speech")]
    pub tts_device: Option<String>,
    /// Dia's codec [default: the one in its GGUF, or descript/dac_44khz]
    #[arg(long, value_name = "MODEL", help_heading = "Speech")]
    pub dac_path: Option<PathBuf>,
    /// Offer a voice file, or a folder of them, under the files' stems; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Speech")]
    pub voices: Vec<PathBuf>,
    /// The voice, or mix, for requests that name none. Without --tts, it chooses the model
    #[arg(long, value_name = "NAME", help_heading = "Speech")]
    pub default_voice: Option<String>,
    /// Pronunciations for every request. Each line has a word, a tab, and a respelling or /phonemes/
    #[arg(long, value_name = "FILE", help_heading = "Speech")]
    pub lexicon: Option<PathBuf>,
    /// The loudness for requests that name none, from -40 to -12 [default: the model's own level]
    #[arg(long, value_name = "LUFS", allow_negative_numbers = true, help_heading = "Speech")]
    pub loudness: Option<f32>,
    /// The most characters in one request. Each can leave about 7 kB of audio waiting for its client
    #[arg(long, value_name = "N", default_value_t = SpeechOptions::default().max_characters, help_heading = "Speech")]
    pub max_characters: usize,
    /// How many requests are spoken at once
    #[arg(long, value_name = "N", default_value_t = SpeechOptions::default().slots, help_heading = "Speech")]
    pub tts_slots: usize,

    /// Whisper, for /v1/audio/transcriptions: a safetensors folder, one of whisper.cpp's files, or a Hugging Face id
    #[arg(long, value_name = "MODEL", help_heading = "Transcription")]
    pub stt: Option<PathBuf>,
    /// Quantise it while loading
    #[arg(long, value_name = "TYPE", requires = "stt", help_heading = "Transcription")]
    pub stt_isq: Option<DType>,
    /// The longest recording. All requests together may hold four times as much, at 64 kB a second
    #[arg(long, value_name = "SECONDS", default_value_t = TranscriptionOptions::default().max_seconds, help_heading = "Transcription")]
    pub stt_max_seconds: usize,

    /// A BERT for /v1/embeddings: a GGUF, a sentence-transformers folder, or a Hugging Face id
    #[arg(long, value_name = "MODEL", help_heading = "Retrieval")]
    pub embed: Option<PathBuf>,
    /// Quantise it while loading
    #[arg(long, value_name = "TYPE", requires = "embed", help_heading = "Retrieval")]
    pub embed_isq: Option<DType>,
    /// A cross-encoder for /v1/rerank: a GGUF, a safetensors folder, or a Hugging Face id
    #[arg(long, value_name = "MODEL", help_heading = "Retrieval")]
    pub rerank: Option<PathBuf>,
    /// Quantise it while loading
    #[arg(long, value_name = "TYPE", requires = "rerank", help_heading = "Retrieval")]
    pub rerank_isq: Option<DType>,

    /// Moshi or PersonaPlex: its weights, their folder, a Hugging Face id, or a JSON such as moshi-backend's config-q8.json
    #[arg(long, value_name = "MODEL", visible_alias = "config", help_heading = "Calls")]
    pub moshi: Option<PathBuf>,
    /// Quantise it while loading [default: --isq]
    #[arg(long, value_name = "TYPE", requires = "moshi", help_heading = "Calls")]
    pub moshi_isq: Option<DType>,
    /// Its device [default: --device]
    #[arg(long, value_name = "DEVICE", requires = "moshi", help_heading = "Calls")]
    pub moshi_device: Option<String>,
    /// Mimi's weights [default: those that come with the model]
    #[arg(long, value_name = "FILE", requires = "moshi", help_heading = "Calls")]
    pub mimi: Option<PathBuf>,
    /// Its SentencePiece model [default: the one that comes with the model]
    #[arg(long, value_name = "FILE", requires = "moshi", help_heading = "Calls")]
    pub moshi_tokenizer: Option<PathBuf>,
    /// Frames by which the other codebooks lag the first [default: the model's, or 1]
    #[arg(long, value_name = "FRAMES", requires = "moshi", help_heading = "Calls")]
    pub acoustic_delay: Option<usize>,
    /// Offer PersonaPlex a .pt file, a recording, or a folder of them, under the files' names; may be repeated
    /// [default: those in the model's voices.tgz]
    #[arg(long, value_name = "PATH", alias = "voice-prompt-dir", requires = "moshi", help_heading = "Calls")]
    pub voice_prompts: Vec<PathBuf>,
    /// How many calls may be open at once, with Moshi and at /v1/realtime each [default: for Moshi, as many as fit in
    /// half of the free memory, from 1 to 4; at /v1/realtime, 16]
    #[arg(long, value_name = "N", requires = "other", help_heading = "Calls")]
    pub max_calls: Option<usize>,
    /// Drop the oldest input to answer within this time [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = lag, requires = "moshi", help_heading = "Calls")]
    pub max_lag: Option<Duration>,
}

impl Args {
    /// The flags that were given for the speech model.
    pub fn speech_flags(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--tts-isq", self.tts_isq.is_some()),
            ("--tts-device", self.tts_device.is_some()),
            ("--dac-path", self.dac_path.is_some()),
            ("--voices", !self.voices.is_empty()),
            ("--default-voice", self.default_voice.is_some()),
            ("--lexicon", self.lexicon.is_some()),
            ("--loudness", self.loudness.is_some()),
            ("--max-characters", self.max_characters != SpeechOptions::default().max_characters),
            ("--tts-slots", self.tts_slots != SpeechOptions::default().slots),
        ];
        flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

fn lag(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.strip_suffix('s').unwrap_or(text).parse().ok().filter(|seconds| (0.08..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("it must be from 0.08 to 3600 seconds")
}

fn seconds(least: u64) -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(least..=86_400)
}
