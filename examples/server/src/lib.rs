//! A server for chat, speech, transcription, live conversations and embeddings through OpenAI's API, and for calls through Moshi's. docs/server.md is its manual.

#![forbid(unsafe_code)]

mod access;
mod body;
mod chat;
mod clock;
mod connections;
mod error;
mod fields;
mod files;
mod json;
mod markdown;
mod metrics;
mod name;
mod options;
mod page;
mod queue;
mod realtime;
mod retrieval;
mod routes;
mod speech;
mod sse;
mod talk;
mod tls;
mod transcription;
mod websocket;
mod worker;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use ggml_models::bert::{Embedder, Reranker};
use ggml_models::llm::{Llm, RunOptions};
use ggml_models::moshi::Moshi;
use ggml_models::whisper::Whisper;
use ggml_models::{Device, Tts};
use tokio::net::TcpListener;

use crate::access::Access;
use crate::chat::ChatService;
use crate::connections::Drain;
use crate::metrics::Metrics;
use crate::name::Name;
pub use crate::options::{ServerOptions, SpeechOptions, TalkOptions, TranscriptionOptions};
use crate::realtime::Conversations;
use crate::retrieval::BertService;
use crate::routes::App;
use crate::speech::SpeechService;
use crate::talk::CallService;
pub use crate::tls::Tls;
use crate::transcription::TranscriptionService;

/// Some loaded models, and the rules for serving them.
pub struct Server {
    app: App,
    access: Access,
    options: ServerOptions,
}

impl Server {
    /// A server with no models yet.
    pub fn new(options: ServerOptions) -> Result<Self> {
        Ok(Self { app: App::new(Metrics::new()?), access: Access::new(&options)?, options })
    }

    /// Serves the language model that was loaded by `name`. Its batch has [`RunOptions::max_sequences`] slots.
    pub fn with_llm(mut self, name: impl AsRef<Path>, llm: Llm, options: &RunOptions) -> Result<Self> {
        let name = Name::of(name.as_ref()).in_family(llm.architecture());
        self.app.chat = Some(Arc::new(ChatService::start(name, llm, options, self.options.queue, &self.app.metrics)?));
        Ok(self)
    }

    /// Serves the speech model that was loaded by `name`. All its voices are read, or downloaded, now.
    pub fn with_tts(mut self, name: impl AsRef<Path>, tts: Box<dyn Tts>, options: &SpeechOptions) -> Result<Self> {
        let name =
            Name::of_tts(name.as_ref()).in_family(&tts.info().name).standing_in_for(&["tts-1", "gpt-4o-mini-tts"]);
        self.app.speech =
            Some(Arc::new(SpeechService::start(name, tts.into(), options, self.options.queue, &self.app.metrics)?));
        Ok(self)
    }

    /// Serves at `/v1/audio/transcriptions` and `/v1/audio/translations` the Whisper that was loaded by `name`.
    pub fn with_stt(
        mut self,
        name: impl AsRef<Path>,
        whisper: Whisper,
        options: &TranscriptionOptions,
    ) -> Result<Self> {
        let name = Name::of(name.as_ref()).in_family("whisper").standing_in_for(&[
            "whisper-1",
            "gpt-4o-transcribe",
            "gpt-4o-mini-transcribe",
        ]);
        let service =
            TranscriptionService::start(name, whisper, options, self.options.queue, self.app.metrics.of("transcribe"))?;
        self.app.transcription = Some(Arc::new(service));
        Ok(self)
    }

    /// Serves at `/v1/embeddings` the model that was loaded by `name`.
    pub fn with_embedder(mut self, name: impl AsRef<Path>, embedder: Embedder) -> Result<Self> {
        let (name, metrics) = (Name::of(name.as_ref()).in_family("bert"), self.app.metrics.of("embed"));
        self.app.embedder =
            Some(Arc::new(BertService::start(name, embedder, Embedder::batch, self.options.queue, metrics)?));
        Ok(self)
    }

    /// Serves at `/v1/rerank` the model that was loaded by `name`.
    pub fn with_reranker(mut self, name: impl AsRef<Path>, reranker: Reranker) -> Result<Self> {
        let (name, metrics) = (Name::of(name.as_ref()).in_family("cross-encoder"), self.app.metrics.of("rerank"));
        self.app.reranker =
            Some(Arc::new(BertService::start(name, reranker, Reranker::batch, self.options.queue, metrics)?));
        Ok(self)
    }

    /// Takes calls at `/api/chat` with the model that was loaded by `name`. Their memory is reserved and timed now.
    pub fn with_moshi(mut self, name: impl AsRef<Path>, moshi: Moshi, options: &TalkOptions) -> Result<Self> {
        self.app.calls =
            Some(Arc::new(CallService::start(Name::of(name.as_ref()), moshi, options, &self.app.metrics)?));
        Ok(self)
    }

    /// Has `/health` fail once `device` is lost.
    pub fn watching(mut self, device: &Device) -> Self {
        self.app.devices.push(device.clone());
        self
    }

    /// A few sentences on whether this machine keeps up with calls, and which quantisation would.
    pub fn pace(&self) -> Option<String> {
        self.app.calls.as_ref().map(|calls| calls.pace.to_string())
    }

    /// Serves until `stop` completes, and then until the requests in progress have ended or their time is up.
    /// Calls have no end of their own, so they are ended at once.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
        let drain = Drain::default();
        let conversations = Conversations::new(&self.app, &self.options)?;
        let access = self.access.listening_on(listener.local_addr()?);
        let router = routes::router(self.app, conversations, access, drain.clone());
        connections::serve(listener, router, &self.options, drain, stop).await
    }
}
