//! The flags that name a model and place it.

use std::path::PathBuf;

use anyhow::Result;
use ggml_models::llm::{DType, Llm, RunOptions};
use ggml_models::{LoadOptions, Quantization, load_llm};
use ggml_terminal::DeviceArgs;

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A GGUF, a safetensors folder, or a Hugging Face id (owner/repo or owner/repo/file.gguf)
    #[arg(short, long, alias = "model-id")]
    pub model: PathBuf,
    /// Quantise while loading: Q4_K_M, Q5_K_M, Q4K, Q4_0, Q8_0, F16, F32 and others [default: the stored types]
    #[arg(long, value_name = "TYPE")]
    isq: Option<Quantization>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl ModelArgs {
    pub fn options(&self) -> Result<LoadOptions> {
        Ok(self.device.load_options(None)?.quantized_as(self.isq))
    }

    pub fn load(&self) -> Result<Llm> {
        let llm = load_llm(&self.model, &self.options()?)?;
        ggml_terminal::clear_progress();
        if llm.device().members().len() > 1 {
            for (device, layers) in llm.placement() {
                ggml_terminal::note(format_args!(
                    "layers {} to {} are on {}",
                    layers.start,
                    layers.end - 1,
                    device.name()
                ));
            }
        }
        Ok(llm)
    }
}

#[derive(clap::Args)]
pub struct CacheArgs {
    /// The KV cache's type: F32, F16, or Q8_0 for about half of F16's memory [default: F16, or F32 with --isq F32]
    #[arg(long, value_name = "TYPE")]
    cache_type: Option<DType>,
}

impl CacheArgs {
    pub fn run_options(&self, context: impl Into<Option<usize>>) -> RunOptions {
        RunOptions::default().context(context).cache_type(self.cache_type)
    }
}
