//! `rerank`: documents in the order of how well they answer a query.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;

use anyhow::Result;
use ggml_models::bert::Ranked;
use ggml_models::load_reranker;
use serde_json::json;

use crate::input::TextsArgs;
use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// What the documents should answer
    #[arg(short, long, value_name = "TEXT")]
    query: String,
    #[command(flatten)]
    documents: TextsArgs,
    /// Print only the best
    #[arg(long, value_name = "N")]
    top_n: Option<NonZeroUsize>,
    /// Print a line of JSON for each document
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let documents = args.documents.read()?;
    let reranker = load_reranker(&args.model.model, &args.model.options()?)?;
    ggml_terminal::clear_progress();
    let ranking = reranker.rank(&args.query, &documents)?;
    let mut out = BufWriter::new(io::stdout().lock());
    for Ranked { index, score, .. } in ranking.into_iter().take(args.top_n.map_or(usize::MAX, NonZeroUsize::get)) {
        if args.json {
            writeln!(out, "{}", json!({"index": index, "score": score, "text": documents[index]}))?;
        } else {
            writeln!(out, "{score:.4}\t{index}\t{}", documents[index].replace('\n', " "))?;
        }
    }
    Ok(out.flush()?)
}
