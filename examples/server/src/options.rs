//! What a server is made with.

use std::path::PathBuf;
use std::time::Duration;

use ggml_models::Lexicon;

use crate::tls::Tls;

/// Who may call a server, and how long it waits for them.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// What clients must send as `Authorization: Bearer KEY`.
    pub api_key: Option<String>,
    /// The other sites whose pages may call it, such as `https://example.com`, or `*` for all.
    pub allowed_origins: Vec<String>,
    /// With a certificate, the server speaks only TLS.
    pub tls: Option<Tls>,
    /// How many requests may wait for each model, beyond those in its batch.
    pub queue: usize,
    /// The time for a request's headers, which is also how long an idle connection stays open.
    pub header_timeout: Duration,
    /// How long a client may take none of a response before it is cut off.
    pub stall_timeout: Duration,
    /// How long requests in progress get to finish once the server is told to stop.
    pub drain_timeout: Duration,
    /// How many conversations may be open at `/v1/realtime`.
    pub max_conversations: usize,
    /// How long a conversation's client may send nothing, and answer no ping, before it loses its place.
    pub idle_timeout: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            api_key: None,
            allowed_origins: Vec::new(),
            tls: None,
            queue: 64,
            header_timeout: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(120),
            drain_timeout: Duration::from_secs(60),
            max_conversations: 16,
            idle_timeout: Duration::from_secs(60),
        }
    }
}

/// How a speech model is served.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SpeechOptions {
    /// How many requests are spoken at once.
    pub slots: usize,
    /// More voices, as files or folders of them. Each is offered under its file stem.
    pub voices: Vec<PathBuf>,
    /// The voice, or mix, of a request that names none.
    pub default_voice: Option<String>,
    /// Pronunciations for every request.
    pub lexicon: Lexicon,
    /// In LUFS, for a request that names none.
    pub loudness: Option<f32>,
    /// The most characters that one request may have read.
    pub max_characters: usize,
}

impl Default for SpeechOptions {
    fn default() -> Self {
        Self {
            slots: 4,
            voices: Vec::new(),
            default_voice: None,
            lexicon: Lexicon::default(),
            loudness: None,
            max_characters: 4096,
        }
    }
}

/// How Whisper is served.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TranscriptionOptions {
    /// The longest recording. A second takes 64 kB, and all requests together may hold four times this many.
    pub max_seconds: usize,
}

impl Default for TranscriptionOptions {
    fn default() -> Self {
        Self { max_seconds: 3600 }
    }
}

/// How Moshi or PersonaPlex is served.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TalkOptions {
    /// How many calls may be open at once. `None` is as many as fit in half of the device's free memory, from 1 to 4.
    pub max_calls: Option<usize>,
    /// How long after its arrival a frame may be answered. Older input is dropped.
    pub max_lag: Duration,
    /// How long a call may send no audio before it loses its place.
    pub idle_timeout: Duration,
    /// PersonaPlex's voices, as `.pt` files, recordings, or folders of them. Each is offered under its file's name.
    /// With none, the model's published voices are offered.
    pub voice_prompts: Vec<PathBuf>,
}

impl Default for TalkOptions {
    fn default() -> Self {
        Self {
            max_calls: None,
            max_lag: Duration::from_secs(1),
            idle_timeout: Duration::from_secs(60),
            voice_prompts: Vec::new(),
        }
    }
}
