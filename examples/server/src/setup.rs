//! From the flags to a server with its models.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ggml_models::llm::RunOptions;
use ggml_models::moshi::{Moshi, MoshiOptions};
use ggml_models::{
    DEFAULT_VOICE, Lexicon, TtsOptions, load_embedder, load_llm, load_reranker, load_stt, load_tts, model_for_voice,
    tts_hub_id,
};
use ggml_serve::{Server, ServerOptions, SpeechOptions, TalkOptions, Tls, TranscriptionOptions};

use crate::args::Args;
use crate::backend_config::BackendConfig;

const PORT: u16 = 8080;
/// Where Moshi's clients look.
const MOSHI_PORT: u16 = 8998;
/// A new request waits for the step in progress, and on a CPU larger steps save little time.
const CPU_STEP_TOKENS: usize = 128;

/// Flags come before the configuration.
pub struct Setup<'a> {
    args: &'a Args,
    config: Option<BackendConfig>,
}

impl<'a> Setup<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let json =
            args.moshi.as_deref().filter(|name| name.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")));
        Ok(Self { args, config: json.map(|path| BackendConfig::read(path, args)).transpose()? })
    }

    pub fn address(&self) -> (&str, u16) {
        let (args, config) = (self.args, self.config.as_ref());
        let host = args.host.as_deref().or_else(|| config?.addr.as_deref()).unwrap_or("127.0.0.1");
        let usual_port = if args.moshi.is_some() { MOSHI_PORT } else { PORT };
        (host.trim_matches(['[', ']']), args.port.or_else(|| config?.port).unwrap_or(usual_port))
    }

    pub fn options(&self) -> Result<ServerOptions> {
        let (args, mut options) = (self.args, ServerOptions::default());
        options.api_key.clone_from(&args.api_key);
        options.allowed_origins.clone_from(&args.allow_origin);
        options.tls = self.tls().transpose()?;
        options.queue = args.queue;
        options.max_conversations = args.max_calls.unwrap_or(options.max_conversations);
        options.header_timeout = Duration::from_secs(args.header_timeout);
        options.drain_timeout = Duration::from_secs(args.drain_timeout);
        Ok(options)
    }

    /// Calls come last, as they take their share of the memory that is left.
    pub fn load(&self, server: Server) -> Result<Server> {
        let server = self.add_stt(self.add_tts(self.add_llm(server)?)?)?;
        self.add_moshi(self.add_reranker(self.add_embedder(server)?)?)
    }

    fn tls(&self) -> Option<Result<Tls>> {
        let configured = || self.config.as_ref()?.cert_dir.as_deref().filter(|_| !self.args.no_tls).map(Path::new);
        match (&self.args.tls_cert, &self.args.tls_key) {
            (Some(certificate), Some(key)) => Some(Tls::from_files(certificate, key)),
            _ => self.args.cert_dir.as_deref().or_else(configured).map(Tls::in_folder),
        }
    }

    fn add_llm(&self, server: Server) -> Result<Server> {
        let (args, Some(name)) = (self.args, &self.args.llm) else { return Ok(server) };
        let is_speech = !name.exists() && name.to_str().and_then(tts_hub_id).is_some();
        ensure!(!is_speech, "{0} is a speech model: serve it with --tts {0}", name.display());
        let llm = load_llm(name, &args.device.load_options(None)?.quantized_as(args.isq))?;
        let context = args.context.unwrap_or_else(|| llm.default_context());
        let cache_tokens = args.cache_tokens.unwrap_or(context.saturating_mul(args.llm_slots.min(2)));
        let mut options =
            RunOptions::default().context(context).cache_tokens(cache_tokens).max_sequences(args.llm_slots);
        options.cache_type = args.cache_type;
        if !llm.device().capabilities().is_launch_bound {
            options.step_tokens = CPU_STEP_TOKENS.max(args.llm_slots.saturating_mul(2));
        }
        server.watching(llm.device()).with_llm(name, llm, &options)
    }

    fn add_tts(&self, server: Server) -> Result<Server> {
        let args = self.args;
        let has_other_task = [&args.moshi, &args.stt, &args.embed, &args.rerank].iter().any(|model| model.is_some());
        if args.no_tts || (has_other_task && args.llm.is_none() && args.tts.is_none()) {
            for flag in args.speech_flags() {
                ggml_terminal::warn(format_args!("{flag} is ignored: it is for --tts, and no speech is served"));
            }
            if args.moshi.is_some() && !args.voices.is_empty() {
                ggml_terminal::note("Calls take their voices from --voice-prompts");
            }
            return Ok(server);
        }
        let of_voice = args.default_voice.as_deref().and_then(model_for_voice).unwrap_or(DEFAULT_VOICE);
        let (name, mut loading) = (args.tts.clone().unwrap_or(of_voice.into()), TtsOptions::default());
        loading.load = args.device.on(args.tts_device.as_deref()).load_options(args.tts_isq)?;
        loading.dac.clone_from(&args.dac_path);
        let mut options = SpeechOptions::default();
        options.slots = args.tts_slots;
        options.voices.clone_from(&args.voices);
        options.default_voice.clone_from(&args.default_voice);
        options.lexicon = args.lexicon.as_ref().map(Lexicon::open).transpose()?.unwrap_or_default();
        (options.loudness, options.max_characters) = (args.loudness, args.max_characters);
        // Only a named device can be a worker's, and be lost.
        loading.load.device.iter().fold(server, Server::watching).with_tts(&name, load_tts(&name, &loading)?, &options)
    }

    fn add_stt(&self, server: Server) -> Result<Server> {
        let (args, Some(name)) = (self.args, &self.args.stt) else { return Ok(server) };
        let whisper = load_stt(name, &args.device.load_options(args.stt_isq)?)?;
        let mut options = TranscriptionOptions::default();
        options.max_seconds = args.stt_max_seconds;
        server.watching(whisper.device()).with_stt(name, whisper, &options)
    }

    fn add_embedder(&self, server: Server) -> Result<Server> {
        let (args, Some(name)) = (self.args, &self.args.embed) else { return Ok(server) };
        let embedder = load_embedder(name, &args.device.load_options(args.embed_isq)?)?;
        server.watching(embedder.device()).with_embedder(name, embedder)
    }

    fn add_reranker(&self, server: Server) -> Result<Server> {
        let (args, Some(name)) = (self.args, &self.args.rerank) else { return Ok(server) };
        let reranker = load_reranker(name, &args.device.load_options(args.rerank_isq)?)?;
        server.watching(reranker.device()).with_reranker(name, reranker)
    }

    fn add_moshi(&self, server: Server) -> Result<Server> {
        let (args, config, Some(name)) = (self.args, self.config.as_ref(), &self.args.moshi) else { return Ok(server) };
        let name = config.map_or(name.clone(), |config| PathBuf::from(&config.lm_model_file));
        let dtype = args.moshi_isq.or(args.isq.map(|asked| asked.dtype()));
        let mut loading = MoshiOptions::from(args.device.on(args.moshi_device.as_deref()).load_options(dtype)?);
        loading.mimi = args.mimi.clone().or(config.map(|config| config.mimi_model_file.clone().into()));
        loading.tokenizer =
            args.moshi_tokenizer.clone().or(config.map(|config| config.text_tokenizer_file.clone().into()));
        loading.acoustic_delay = args.acoustic_delay.or_else(|| config?.lm_config.as_ref()?.acoustic_delay);
        let mut options = TalkOptions::default();
        options.max_calls = args.max_calls;
        options.max_lag = args.max_lag.unwrap_or(options.max_lag);
        options.voice_prompts.clone_from(&args.voice_prompts);
        server.watching(&loading.load.resolve_device()?).with_moshi(&name, Moshi::load(&name, &loading)?, &options)
    }
}
