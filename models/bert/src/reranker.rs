//! A score for how well each document answers a query.

use std::path::{Path, PathBuf};

use ggml_common::{LoadOptions, Reporter, Result};
use ggml_rs::Device;

use crate::batch::BertBatch;
use crate::encoder::Encoder;
use crate::request::{Place, Request};
use crate::source::{self, Task};

/// A cross-encoder, which reads a query and a document together. Any threads may use it at once, and clones share it.
#[derive(Clone, Debug)]
pub struct Reranker(Encoder);

/// One document of a ranking.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ranked {
    /// Its place among the documents as they were given.
    pub index: usize,
    /// The model's logit. Higher is better, and its sigmoid lies between 0 and 1.
    pub score: f32,
}

impl Ranked {
    /// The ranking that `scores` give, best first. Equal ones keep their order.
    pub fn by_score(scores: impl IntoIterator<Item = f32>) -> Vec<Self> {
        let mut ranking: Vec<_> = scores.into_iter().enumerate().map(|(index, score)| Self { index, score }).collect();
        ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
        ranking
    }
}

impl Reranker {
    /// [`ggml_files::locate`] for a reranker. One that cannot be run is refused before its weights are downloaded.
    pub fn locate(name: impl AsRef<Path>, progress: &Reporter) -> Result<PathBuf> {
        source::locate(name.as_ref(), Task::Rerank, progress)
    }

    /// Loads a `BertForSequenceClassification` with one label, from its folder or from a GGUF that has its pooler.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Encoder::load(path.as_ref(), Task::Rerank, options).map(Self)
    }

    /// The documents, best first.
    pub fn rank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Ranked>> {
        self.score(query, documents).map(Ranked::by_score)
    }

    /// Each document's logit. One that with the query has more than [`Reranker::max_tokens`] is
    /// [`Error::TooLong`](ggml_common::Error::TooLong).
    pub fn score(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<f32>> {
        Ok(self.0.run(&self.request(query, documents)?)?.concat())
    }

    /// Tokenises and checks a query with each document, for a batch.
    pub fn request(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Request> {
        let encoder = &self.0;
        let query = encoder.pieces(query, Place { what: "the query", index: 0 })?;
        let sequence = |(index, document)| {
            let place = Place { what: &format!("the query with the document at index {index}"), index };
            encoder.sequence(&query, Some(&encoder.pieces(document, place)?), place)
        };
        let sequences = documents.iter().map(AsRef::as_ref).enumerate().map(sequence).collect::<Result<_>>()?;
        Ok(Request { encoder: encoder.clone(), sequences, dimensions: 1 })
    }

    /// An empty batch, with working memory of its own.
    pub fn batch(&self) -> Result<BertBatch> {
        BertBatch::new(&self.0)
    }

    /// The most tokens in the query and one document together, with `[CLS]` and both `[SEP]`.
    pub fn max_tokens(&self) -> usize {
        self.0.settings().max_tokens
    }

    /// Where the weights are.
    pub fn device(&self) -> &Device {
        self.0.device()
    }
}
