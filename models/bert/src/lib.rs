//! BERT, for sentence embeddings and for reranking. docs/embeddings.md is its manual.
//!
//! ```no_run
//! use ggml_bert::{Embedder, Reranker};
//! use ggml_common::LoadOptions;
//!
//! let embedder = Embedder::load("all-MiniLM-L6-v2", &LoadOptions::default())?;
//! let vectors = embedder.embed(&["A cat sleeps.", "The kitten is having a nap."])?;
//! let cosine: f32 = vectors[0].iter().zip(&vectors[1]).map(|(a, b)| a * b).sum();
//!
//! let reranker = Reranker::load("ms-marco-MiniLM-L6-v2", &LoadOptions::default())?;
//! let ranking = reranker.rank("Who sleeps?", &["It is raining.", "A cat sleeps."])?;
//! println!("{cosine}, and the best document is number {}", ranking[0].index);
//! # Ok::<(), ggml_common::Error>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod config;
mod embedder;
mod encoder;
mod model;
mod modules;
mod names;
mod norm;
mod pooling;
mod request;
mod reranker;
mod runner;
mod source;

pub use batch::{BertBatch, Event};
pub use embedder::{EmbedOptions, Embedder, Input};
pub use pooling::Pooling;
pub use request::{MAX_TEXT_BYTES, Request};
pub use reranker::{Ranked, Reranker};
