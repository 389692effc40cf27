//! `perplexity`: how well a model predicts a text file.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggml_models::llm::Perplexity;

use crate::input;
use crate::model::{CacheArgs, ModelArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// A text of at least one context
    #[arg(value_name = "FILE", required_unless_present = "file")]
    text: Option<PathBuf>,
    /// The same, as llama-perplexity names it
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The text is cut into chunks of this many tokens, and the second half of each is scored
    #[arg(long, value_name = "TOKENS", default_value_t = 512)]
    context: usize,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let path = args.text.as_ref().or(args.file.as_ref()).context("name a text file")?;
    let text = input::read_file(path, u64::MAX)?;
    let mut evaluator = args.model.load()?.evaluator(&args.cache.run_options(args.context))?;
    let Perplexity { value, error, chunks, tokens, .. } =
        evaluator.perplexity(&text, &ggml_terminal::progress_bars())?;
    ggml_terminal::clear_progress();

    let report = if args.json {
        serde_json::json!({"perplexity": value, "error": error, "chunks": chunks, "tokens": tokens}).to_string()
    } else {
        format!("perplexity {value:.4} +/- {error:.4}, over {tokens} tokens in {chunks} chunks")
    };
    Ok(writeln!(io::stdout(), "{report}")?)
}
