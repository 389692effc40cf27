//! The flags, and loading the models that they name.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use ggml_models::llm::RunOptions;
use ggml_models::{DEFAULT_VOICE, DType, LoadOptions, TtsOptions, load_llm, load_tts};
use ggml_serve::{Server, ServerOptions, SpeechOptions};

/// Serves chat and speech through OpenAI's API, with a page to try them at /.
#[derive(clap::Parser)]
#[command(version)]
pub struct Args {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// 0 picks a free port
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// Require `Authorization: Bearer KEY` for all but /health and the page
    #[arg(long, value_name = "KEY", env = "GGML_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// Let another site's pages call the server, such as https://example.com, or * for all; may be repeated
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// How many requests may wait for each model before more get 429
    #[arg(long, value_name = "N", default_value_t = ServerOptions::default().queue)]
    queue: usize,
    /// How long a request's headers may take, and an idle connection stays open
    #[arg(long, value_name = "SECONDS", value_parser = seconds(1), default_value_t = ServerOptions::default().header_timeout.as_secs())]
    header_timeout: u64,
    /// How long requests get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", value_parser = seconds(0), default_value_t = ServerOptions::default().drain_timeout.as_secs())]
    drain_timeout: u64,
    /// cuda, metal, vulkan, cpu, rpc:HOST:PORT or a name from `llm-cli devices`
    #[arg(long, default_value = "auto")]
    device: String,
    /// CPU threads for each model [default: the free cores, shared between them]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// A GGUF, a safetensors folder, or a Hugging Face id (owner/repo or owner/repo/file.gguf)
    #[arg(long, value_name = "MODEL", help_heading = "Chat")]
    llm: Option<PathBuf>,
    /// Quantise it while loading: Q4K, Q4_0, Q8_0, 4, F16, F32 and others [default: the stored types]
    #[arg(long, value_name = "TYPE", requires = "llm", help_heading = "Chat")]
    isq: Option<DType>,
    /// The most tokens in a request, prompt and reply together [default: 4096, or the model's own if less]
    #[arg(long, value_name = "TOKENS", requires = "llm", help_heading = "Chat")]
    context: Option<usize>,
    /// The KV cache that all requests share [default: twice the context]
    #[arg(long, value_name = "TOKENS", requires = "llm", help_heading = "Chat")]
    cache_tokens: Option<usize>,
    /// How many replies are generated at once
    #[arg(long, value_name = "N", default_value_t = RunOptions::default().max_sequences, help_heading = "Chat")]
    llm_slots: usize,

    /// A file, a folder, a Hugging Face id, dia, kokoro, or a Piper voice's name [default: a small English voice]
    #[arg(long, value_name = "MODEL", help_heading = "Speech")]
    tts: Option<PathBuf>,
    /// Serve no speech
    #[arg(long, requires = "llm", conflicts_with = "tts", help_heading = "Speech")]
    no_tts: bool,
    /// Quantise it while loading
    #[arg(long, value_name = "TYPE", help_heading = "Speech")]
    tts_isq: Option<DType>,
    /// Its device [default: --device]
    #[arg(long, value_name = "DEVICE", help_heading = "Speech")]
    tts_device: Option<String>,
    /// Dia's codec [default: the one in its GGUF, or descript/dac_44khz]
    #[arg(long, value_name = "MODEL", help_heading = "Speech")]
    dac_path: Option<PathBuf>,
    /// Offer a voice file, or a folder of them, under the files' stems; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Speech")]
    voices: Vec<PathBuf>,
    /// The voice, or mix, for requests that name none
    #[arg(long, value_name = "NAME", help_heading = "Speech")]
    default_voice: Option<String>,
    /// How many requests are spoken at once
    #[arg(long, value_name = "N", default_value_t = SpeechOptions::default().slots, help_heading = "Speech")]
    tts_slots: usize,
}

fn seconds(least: u64) -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(least..=86_400)
}

impl Args {
    pub fn server(&self) -> Result<Server> {
        let mut options = ServerOptions::default();
        options.api_key.clone_from(&self.api_key);
        options.allowed_origins.clone_from(&self.allow_origin);
        options.queue = self.queue;
        options.header_timeout = Duration::from_secs(self.header_timeout);
        options.drain_timeout = Duration::from_secs(self.drain_timeout);
        self.add_tts(self.add_llm(Server::new(options)?)?)
    }

    fn add_llm(&self, server: Server) -> Result<Server> {
        let Some(name) = &self.llm else { return Ok(server) };
        let llm = load_llm(name, &self.load_options(&self.device, self.isq)?)?;
        let context = self.context.unwrap_or_else(|| llm.default_context());
        let cache_tokens = self.cache_tokens.unwrap_or(context.saturating_mul(self.llm_slots.min(2)));
        let options = RunOptions::default().context(context).cache_tokens(cache_tokens).max_sequences(self.llm_slots);
        server.with_llm(name, llm, &options)
    }

    fn add_tts(&self, server: Server) -> Result<Server> {
        if self.no_tts {
            return Ok(server);
        }
        let (name, mut loading) = (self.tts.clone().unwrap_or(DEFAULT_VOICE.into()), TtsOptions::default());
        loading.load = self.load_options(self.tts_device.as_ref().unwrap_or(&self.device), self.tts_isq)?;
        loading.dac.clone_from(&self.dac_path);
        let mut options = SpeechOptions::default();
        options.slots = self.tts_slots;
        options.voices.clone_from(&self.voices);
        options.default_voice.clone_from(&self.default_voice);
        server.with_tts(&name, load_tts(&name, &loading)?, &options)
    }

    fn load_options(&self, device: &str, dtype: Option<DType>) -> Result<LoadOptions> {
        let mut options = LoadOptions::default().on(ggml_terminal::open_device(device, self.threads)?).quantized(dtype);
        options.progress = ggml_terminal::progress_bars();
        Ok(options)
    }
}
