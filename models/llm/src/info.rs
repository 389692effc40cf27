//! What a model is and needs, from its headers alone.

use std::path::{Path, PathBuf};

use ggml_chat::SamplingOptions;
use ggml_common::{Error, LoadOptions, Quantization, Reporter, Result};
use ggml_rs::{DType, Device, Role};

use crate::cache::WINDOW_STEP;
use crate::config::Depth;
use crate::llm::{cache_bytes, cache_dtype};
use crate::mixture;
use crate::options::DEFAULT_CONTEXT;
use crate::source::Source;

/// What float weights are commonly quantised to, finest first.
const COMMON: [Quantization; 9] = [
    Quantization::Uniform(DType::Q8_0),
    Quantization::Uniform(DType::Q6_K),
    Quantization::Q5_K_M,
    Quantization::Uniform(DType::Q5_K),
    Quantization::Q4_K_M,
    Quantization::Uniform(DType::Q4_K),
    Quantization::Uniform(DType::Q4_0),
    Quantization::Uniform(DType::Q3_K),
    Quantization::Uniform(DType::Q2_K),
];

/// A model that this crate runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// As [`Llm::architecture`](crate::Llm::architecture).
    pub architecture: &'static str,
    /// The values in its weights. A tied head counts once.
    pub parameters: u64,
    /// The longest context that the model was made for.
    pub trained_context: usize,
    /// Whether it can chat.
    pub has_template: bool,
    /// What is left to download.
    pub download_bytes: u64,
    /// The context that the footprints are for.
    pub context: usize,
    /// As stored, then in the common types and the one that was asked for. A quantised model is not quantised again.
    pub footprints: Vec<Footprint>,
}

/// The memory that a model takes in one type. A step's working buffers come on top.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// `None` is the stored types.
    pub quantization: Option<Quantization>,
    /// Of the weights.
    pub weight_bytes: u64,
    /// Of the KV cache.
    pub cache_bytes: u64,
}

/// [`ggml_files::locate`] for a language model. One that cannot be run is refused before its weights are downloaded.
pub fn locate(name: impl AsRef<Path>, progress: &Reporter) -> Result<PathBuf> {
    ggml_files::locate_if(name.as_ref(), progress, |path| Source::open(path, Depth::Headers).map(drop))
}

impl Info {
    /// Describes a file, a folder or a model on the Hub without reading or downloading its weights. If it cannot be
    /// run, the error is the one that loading would give. `context` is as in [`RunOptions`](crate::RunOptions).
    pub fn read(name: impl AsRef<Path>, context: Option<usize>, options: &LoadOptions) -> Result<Self> {
        if context == Some(0) {
            return Err(Error::Request("`context` must be at least 1".into()));
        }
        let read = |path: &Path| Self::of_files(path, context, options.quantization());
        let (info, download_bytes) = ggml_files::inspect(name.as_ref(), &options.progress, read)?;
        Ok(Self { download_bytes, ..info })
    }

    fn of_files(path: &Path, context: Option<usize>, asked: Option<Quantization>) -> Result<Self> {
        let source = Source::open(path, Depth::Headers)?;
        let Source { checkpoint, config, tokenizer, .. } = &source;
        SamplingOptions::read(checkpoint)?;
        let context = context.unwrap_or(DEFAULT_CONTEXT.min(config.trained_context));
        let cache_tokens = context.checked_next_multiple_of(WINDOW_STEP).unwrap_or(context);
        let loader = checkpoint.loader(&Device::cpu()?);
        let footprint = |quantization: Option<Quantization>| {
            let dtype = quantization.map(Quantization::dtype);
            let loader = loader.quantize(dtype).mix(mixture::types(&source, quantization));
            Footprint {
                quantization,
                weight_bytes: loader.weight_bytes(|name| source.role(name)),
                cache_bytes: cache_bytes(config, cache_dtype(dtype), cache_tokens),
            }
        };
        let is_quantized = checkpoint.is_gguf() && source.is_quantized();
        let types = COMMON.into_iter().chain(asked.filter(|asked| !COMMON.contains(asked)));
        let types = types.filter(|wanted| !(is_quantized && wanted.dtype().is_quantized()));
        let used = checkpoint.tensors().filter(|info| source.role(&info.name) != Role::Unused);
        Ok(Self {
            architecture: config.settings.architecture.name,
            parameters: used.map(|info| info.shape.iter().product::<usize>() as u64).sum(),
            trained_context: config.trained_context,
            has_template: tokenizer.has_template(),
            download_bytes: 0,
            context,
            footprints: [None].into_iter().chain(types.map(Some)).map(footprint).collect(),
        })
    }
}
