//! `embed`: a vector for each text.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use ggml_models::bert::EmbedOptions;
use ggml_models::load_embedder;

use crate::input::TextsArgs;
use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    texts: TextsArgs,
    /// Keep only the first values of each vector, for a model that was trained for that
    #[arg(long, value_name = "N")]
    dimensions: Option<usize>,
}

pub fn run(args: &Args) -> Result<()> {
    let texts = args.texts.read()?;
    let embedder = load_embedder(&args.model.model, &args.model.options()?)?;
    ggml_terminal::clear_progress();
    let request = embedder.request(&texts, &EmbedOptions::default().dimensions(args.dimensions))?;
    let mut out = BufWriter::new(io::stdout().lock());
    for vector in embedder.run(&request)? {
        writeln!(out, "{}", serde_json::to_string(&vector)?)?;
    }
    Ok(out.flush()?)
}
