//! A loaded model.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ggml_chat::{SamplingOptions, Tokenizer};
use ggml_common::{Error, LoadOptions, Result};
use ggml_nn::KvCache;
use ggml_rs::{Checkpoint, DType, Device};

use crate::config::{Config, Depth, gguf, json};
use crate::decoder::{Decoder, role};
use crate::options::DEFAULT_CONTEXT;
use crate::weights::Weights;
use crate::{ReplyOptions, arch, layout, mixture, tying};

/// A model's weights and tokeniser. It never changes, and clones share it.
#[derive(Clone)]
pub struct Llm(Arc<Shared>);

struct Shared {
    decoder: Decoder,
    tokenizer: Tokenizer,
    sampling: SamplingOptions,
    device: Device,
    cache_dtype: DType,
}

/// Opens a model's files, and checks them against each other. Of the matrices, at most a tied pair is read.
pub(crate) fn open(path: &Path, depth: Depth) -> Result<(Checkpoint, Config, Tokenizer)> {
    let checkpoint = Checkpoint::open(path)?;
    let mut config = read_config(&checkpoint, depth)?;
    tying::resolve(&checkpoint, &mut config, depth)?;
    layout::check(&checkpoint, &config)?;
    let tokenizer = if checkpoint.is_gguf() {
        Tokenizer::from_gguf(&checkpoint)?
    } else {
        Tokenizer::from_folder(folder_of(&checkpoint))?
    };
    Ok((checkpoint, config, tokenizer))
}

/// From a GGUF's own metadata, or the `config.json` beside safetensors.
fn read_config(checkpoint: &Checkpoint, depth: Depth) -> Result<Config> {
    if checkpoint.is_gguf() {
        return gguf::read(checkpoint, arch::named, depth).map_err(|problem| Error::model(checkpoint.path(), problem));
    }
    let path = folder_of(checkpoint).join("config.json");
    json::read(ggml_files::read_json(&path)?, arch::named).map_err(|problem| Error::model(&path, problem))
}

/// The folder that holds a checkpoint's other files.
fn folder_of(checkpoint: &Checkpoint) -> &Path {
    let path = checkpoint.path();
    if path.is_dir() { path } else { path.parent().unwrap_or(path) }
}

/// The KV cache's type, when the weights are asked for in `quantize`.
pub(crate) fn cache_dtype(quantize: Option<DType>) -> DType {
    if quantize == Some(DType::F32) { DType::F32 } else { DType::F16 }
}

impl Llm {
    /// Loads a folder as transformers writes it, or a GGUF as llama.cpp does (the first file, if it is split).
    ///
    /// The KV cache will be F16, unless the options ask for F32 weights. Weights that are already quantised are not
    /// quantised again: asking for that gives a warning.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let (checkpoint, config, tokenizer) = open(path.as_ref(), Depth::Tensors)?;
        let sampling = SamplingOptions::read(&checkpoint)?;
        let is_quantized = checkpoint.tensors().any(|info| info.dtype.is_some_and(DType::is_quantized));
        if let Some(wanted) = options.quantization().filter(|wanted| is_quantized && wanted.dtype().is_quantized()) {
            let path = checkpoint.path().display();
            tracing::warn!("{path} is already quantised, so {wanted} is ignored for all but its float matrices");
        }
        let cache_dtype = cache_dtype(options.quantize);
        options.with_loader(&checkpoint, |loader| {
            let loader = &loader.mix(mixture::types(&checkpoint, &config, options.quantization())?);
            loader.check_room(|name| role(name, &config))?;
            let decoder = Decoder::load(&Weights::new(loader, None), config)?;
            Ok(Self(Arc::new(Shared { decoder, tokenizer, sampling, device: loader.device().clone(), cache_dtype })))
        })
    }

    /// The vocabulary and the chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The sampling that the model's files ask for. It applies wherever a reply's options are unset.
    pub fn sampling(&self) -> &SamplingOptions {
        &self.0.sampling
    }

    /// `options` as they apply to this model, with none unset.
    pub(crate) fn resolve(&self, options: &ReplyOptions) -> ReplyOptions {
        ReplyOptions { sampling: options.sampling.or(self.sampling()).or(&SamplingOptions::OFF), ..options.clone() }
    }

    /// Where the weights are.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The devices that hold layers, and which. A [group](Device::group) shares them out by its members' free memory.
    pub fn placement(&self) -> &[(Device, Range<usize>)] {
        self.decoder().placement.shares()
    }

    /// `llama`, `qwen2`, `qwen3` or `phi3`.
    pub fn architecture(&self) -> &'static str {
        self.config().architecture.name
    }

    /// The logits in a row, which may outnumber the tokeniser's tokens.
    pub fn vocab_size(&self) -> usize {
        self.config().vocab
    }

    /// The longest context that the model was made for.
    pub fn trained_context(&self) -> usize {
        self.config().trained_context
    }

    /// The context when none is asked for: 4,096 tokens, or the model's own if that is less.
    pub fn default_context(&self) -> usize {
        DEFAULT_CONTEXT.min(self.trained_context())
    }

    /// The bytes that `tokens` take in the KV cache.
    pub fn cache_bytes(&self, tokens: usize) -> u64 {
        KvCache::bytes(self.cache_dtype(), tokens, self.config().heads, self.config().layers)
    }

    pub(crate) fn cache_dtype(&self) -> DType {
        self.0.cache_dtype
    }

    pub(crate) fn decoder(&self) -> &Decoder {
        &self.0.decoder
    }

    fn config(&self) -> &Config {
        &self.0.decoder.config
    }
}

impl fmt::Debug for Llm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut llm = f.debug_struct("Llm");
        llm.field("architecture", &self.architecture()).field("device", self.device()).finish_non_exhaustive()
    }
}
