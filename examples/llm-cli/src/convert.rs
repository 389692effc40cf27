//! `convert`: a model as one GGUF.

use std::fs;

use anyhow::Result;
use ggml_models::llm::locate;
use ggml_terminal::OutputArgs;

use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let target = args.output.path();
    let options = args.model.options()?;
    let source = locate(&args.model.model, &options.progress)?;
    ggml_terminal::interruptible(|| Ok(ggml_models::llm::convert(&source, target, &options)?))?;
    ggml_terminal::clear_progress();
    ggml_terminal::note(format_args!("wrote {} MiB to {}", fs::metadata(target)?.len() >> 20, target.display()));
    Ok(())
}
