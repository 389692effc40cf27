//! `convert`: a model as one GGUF.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggml_models::locate;

use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The GGUF to write. It appears only once it is whole
    #[arg(value_name = "FILE", required_unless_present = "output")]
    target: Option<PathBuf>,
    /// The same, as a flag
    #[arg(short, long, value_name = "FILE", conflicts_with = "target")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let target = args.target.as_ref().or(args.output.as_ref()).context("name the file to write")?;
    let options = args.model.options()?;
    let source = locate(&args.model.model, &options.progress)?;
    ggml_terminal::interruptible(|| Ok(ggml_models::llm::convert(&source, target, &options)?))?;
    ggml_terminal::clear_progress();
    ggml_terminal::note(format_args!("wrote {} MiB to {}", fs::metadata(target)?.len() >> 20, target.display()));
    Ok(())
}
