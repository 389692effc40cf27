//! Kyutai's [Moshi](https://github.com/kyutai-labs/moshi), which listens and speaks at once, and NVIDIA's PersonaPlex,
//! which is Moshi with a voice and a role of your choice.
//!
//! ```no_run
//! use ggml_moshi::{CallOptions, Moshi, MoshiOptions};
//!
//! let moshi = Moshi::load("moshiko-candle-q8", &MoshiOptions::default())?;
//! let mut call = moshi.call(&CallOptions::default())?;
//! for microphone in vec![0.0; 5 * 24_000].chunks(480) {
//!     let reply = call.push(microphone)?;
//!     print!("{}", reply.text); // and play `reply.samples`
//! }
//! # Ok::<(), ggml_common::Error>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod call;
mod calls;
mod config;
mod depformer;
mod files;
mod frame;
mod layout;
mod model;
mod options;
mod prompt;
mod runner;
mod sampler;
mod streams;
#[cfg(test)]
mod tests;
mod tokenizer;
mod voice;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use batch::{Batch, Reply, Status};
pub use call::Call;
pub use frame::{FRAME_SAMPLES, SAMPLE_RATE};
pub use ggml_common::RequestId;
use ggml_common::{Error, Reporter, Result};
use ggml_files::locate;
use ggml_mimi::Mimi;
use ggml_rs::{Checkpoint, DType, Device};
pub use ggml_sampling::Unset;
pub use options::{BatchOptions, CallOptions, MoshiOptions};
pub use voice::Voice;

use crate::config::Config;
use crate::files::Files;
use crate::frame::{CODEBOOKS, MAX_DELAY};
use crate::layout::Layout;
use crate::model::Model;
use crate::tokenizer::Tokenizer;
use crate::voice::Sound;

/// A loaded model with its codec and tokeniser. Clones share the weights.
#[derive(Clone)]
pub struct Moshi {
    model: Arc<Model>,
    mimi: Mimi,
    tokenizer: Arc<Tokenizer>,
    voice_archive: Option<PathBuf>,
}

impl Moshi {
    /// Loads Moshi or PersonaPlex from safetensors or a GGUF, in the `moshi` package's layout or candle's. `name` is the
    /// file, its folder, or a Hub id: see [`locate`].
    pub fn load(name: impl AsRef<Path>, options: &MoshiOptions) -> Result<Self> {
        options::within("the acoustic delay", options.acoustic_delay.unwrap_or(0), 0, MAX_DELAY)?;
        let files = Files::find(name.as_ref(), options)?;
        let checkpoint = Checkpoint::open(&files.weights)?;
        let layout = Layout::of(&checkpoint)?;
        let mut config = Config::read(&checkpoint, layout, &files.settings)?;
        config.delay = options.acoustic_delay.unwrap_or(config.delay);

        let tokenizer = Tokenizer::load(&files.tokenizer)?;
        if tokenizer.len() != config.text_tokens {
            let problem = format!("it has {} pieces, and the model {}", tokenizer.len(), config.text_tokens);
            return Err(Error::model(&files.tokenizer, problem));
        }
        // Calls are on one device, also if it is the first of a group.
        let load = options.load.clone().on(options.load.resolve_device()?.members().swap_remove(0));
        let mimi = Mimi::load(&files.mimi, &load)?;
        let found = (mimi.sample_rate(), mimi.hop(), mimi.codebooks().min(CODEBOOKS), mimi.codebook_size());
        let needed = (SAMPLE_RATE, FRAME_SAMPLES, CODEBOOKS, config.codes);
        if found != needed {
            let problem = format!("its rate, frame, codebooks and codes are {found:?}, and the model needs {needed:?}");
            return Err(Error::model(&files.mimi, problem));
        }
        let model = load.with_loader(&checkpoint, |loader| {
            loader.check_room(Layout::role)?;
            Ok(Model::load(loader, layout, config)?)
        })?;
        Ok(Self { model: Arc::new(model), mimi, tokenizer: Arc::new(tokenizer), voice_archive: files.voices })
    }

    /// Whether calls take text and voice prompts, as PersonaPlex's do.
    pub fn takes_prompts(&self) -> bool {
        self.model.config.is_personaplex
    }

    /// The voices in the `voices.tgz` beside the weights, in order of their file names, such as `NATF0.pt`. For a model
    /// from the Hub, that file is downloaded if it has to be. There are none for a model that could not use them.
    pub fn published_voices(&self) -> Result<Vec<(String, Voice)>> {
        match self.voice_archive.as_deref().filter(|_| self.takes_prompts() && self.model.config.delay == 1) {
            Some(archive) => voice::read_archive(&locate(archive, &Reporter::default())?),
            None => Ok(Vec::new()),
        }
    }

    /// A voice prompt from a mono recording of 0.4 to [`Voice::MAX_CLIP_SECONDS`] seconds, at any rate and loudness.
    pub fn clone_voice(&self, clip: &[f32], sample_rate: u32) -> Result<Voice> {
        let codes = self.mimi.encode(&voice::prepare(clip, sample_rate)?, CODEBOOKS)?;
        Ok(Voice::new(Sound::Codes(codes.as_chunks().0.to_vec())))
    }

    /// Where the weights are.
    pub fn device(&self) -> &Device {
        &self.model.device
    }

    /// The type of the language model's matrices.
    pub fn dtype(&self) -> DType {
        self.model.dtype()
    }

    /// The bytes of the language model's weights that a step reads, however many calls it has: as they are, or as they
    /// would be if unquantised files were loaded as `dtype`. Where memory's speed is the limit, time follows these.
    pub fn frame_bytes(&self, dtype: Option<DType>) -> Result<u64> {
        Ok(self.model.frame_bytes(dtype)?)
    }
}

impl fmt::Debug for Moshi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Moshi").field("config", &self.model.config).finish_non_exhaustive()
    }
}
