//! Chats with, times, scores and converts language models, and embeds and reranks texts.

#![forbid(unsafe_code)]

mod bench;
mod cache;
mod convert;
mod embed;
mod info;
mod input;
mod model;
mod perplexity;
mod rerank;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// Runs Llama, Qwen, Gemma, gpt-oss, Mistral, Phi and SmolLM models, and BERT for embeddings and reranking.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Chat in the terminal, or answer one prompt
    Run(Box<run::Args>),
    /// Print a vector for each text, as a line of JSON
    Embed(embed::Args),
    /// Order documents by how well they answer a query
    Rerank(rerank::Args),
    /// Time a 512-token prompt and 128 tokens of decoding
    Bench(bench::Args),
    /// Score a text file, as llama-perplexity does
    Perplexity(perplexity::Args),
    /// Save a quantised GGUF that llama.cpp opens
    Convert(convert::Args),
    /// Say whether a model runs and what memory it needs, without fetching its weights
    Info(info::Args),
    /// List the downloaded models, with their sizes
    Cache(cache::Args),
    /// List the devices, best first
    Devices,
}

fn main() -> ExitCode {
    ggml_terminal::run_with(std::env::args_os(), |command| match command {
        Command::Run(args) => ggml_terminal::profiled(args.profile, "time by op", || run::run(&args)),
        Command::Embed(args) => embed::run(&args),
        Command::Rerank(args) => rerank::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Perplexity(args) => perplexity::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Info(args) => info::run(&args),
        Command::Cache(args) => cache::run(&args),
        Command::Devices => ggml_terminal::list_devices(),
    })
}
