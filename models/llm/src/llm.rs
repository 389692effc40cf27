//! A loaded model.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ggml_chat::{SamplingOptions, Tokenizer};
use ggml_common::{LoadOptions, Result};
use ggml_rs::{DType, Device};

use crate::cache::Geometry;
use crate::config::{Config, Depth};
use crate::decoder::Decoder;
use crate::options::DEFAULT_CONTEXT;
use crate::source::Source;
use crate::weights::Weights;
use crate::{ReplyOptions, RunOptions, mixture};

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

/// The bytes in the cache of a chat with a context of `tokens`.
pub(crate) fn cache_bytes(config: &Config, dtype: DType, tokens: usize) -> u64 {
    Geometry::new(config, dtype, [tokens, tokens, 1, RunOptions::default().step_tokens]).bytes(config, &config.layers)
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
        let source = Source::open(path.as_ref(), Depth::Tensors)?;
        let sampling = SamplingOptions::read(&source.checkpoint)?;
        source.warn_of_towers();
        if let Some(wanted) =
            options.quantization().filter(|wanted| source.is_quantized() && wanted.dtype().is_quantized())
        {
            let path = source.checkpoint.path().display();
            tracing::warn!("{path} is already quantised, so {wanted} is ignored for all but its float matrices");
        }
        let (decoder, device) = options.with_loader(&source.checkpoint, |loader| {
            let loader = &loader.mix(mixture::types(&source, options.quantization()));
            loader.check_room(|name| source.role(name))?;
            Ok((Decoder::load(&Weights::new(loader, &source.config, &source.naming))?, loader.device().clone()))
        })?;
        let (tokenizer, cache_dtype) = (source.tokenizer, cache_dtype(options.quantize));
        Ok(Self(Arc::new(Shared { decoder, tokenizer, sampling, device, cache_dtype })))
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

    /// The family's name in a GGUF, such as `llama`, `qwen35` or `gemma4`.
    pub fn architecture(&self) -> &'static str {
        self.config().settings.architecture.name
    }

    /// The logits in a row, which may outnumber the tokeniser's tokens.
    pub fn vocab_size(&self) -> usize {
        self.config().settings.vocab
    }

    /// The longest context that the model was made for.
    pub fn trained_context(&self) -> usize {
        self.config().trained_context
    }

    /// The context when none is asked for: 4,096 tokens, or the model's own if that is less.
    pub fn default_context(&self) -> usize {
        DEFAULT_CONTEXT.min(self.trained_context())
    }

    /// The bytes that one sequence of `tokens` takes in the cache.
    pub fn cache_bytes(&self, tokens: usize) -> u64 {
        cache_bytes(self.config(), self.cache_dtype(), tokens)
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
