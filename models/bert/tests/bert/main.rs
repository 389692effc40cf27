//! BERT against transformers, on small seeded models and on published ones.

mod bad_input;
mod batching;
mod parity;
mod published;

use std::fs;
use std::path::{Path, PathBuf};

use ggml_bert::{Embedder, Reranker};
use ggml_common::LoadOptions;
use ggml_test_support::bert::{self as tiny, RERANKER};
use ggml_test_support::{device, max_error, read_json, rounds_operands};
use serde_json::Value;
use tempfile::TempDir;

fn options() -> LoadOptions {
    LoadOptions::default().on(device())
}

/// A small model in both formats.
struct Files(TempDir);

impl Files {
    fn new(model: &str) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        tiny::write_folder(model, &files.folder());
        tiny::gguf(model).write(&files.gguf());
        files
    }

    fn folder(&self) -> PathBuf {
        self.0.path().join("model")
    }

    fn gguf(&self) -> PathBuf {
        self.0.path().join("model.gguf")
    }

    /// Changes one of the folder's JSON files, or starts it.
    fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let path = self.folder().join(name);
        let mut json = if path.exists() { read_json(&path) } else { Value::Null };
        change(&mut json);
        fs::write(path, json.to_string()).unwrap();
    }
}

fn load_embedder(path: &Path) -> Embedder {
    Embedder::load(path, &options()).unwrap()
}

fn embedder(model: &str) -> Embedder {
    load_embedder(&Files::new(model).folder())
}

fn reranker() -> Reranker {
    Reranker::load(Files::new(RERANKER).folder(), &options()).unwrap()
}

fn unit(vector: &[f32]) -> Vec<f32> {
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    vector.iter().map(|&value| (f64::from(value) / length) as f32).collect()
}

/// Gives the largest error.
#[track_caller]
fn assert_close(actual: &[Vec<f32>], expected: &[Vec<f32>]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let error = max_error(&actual.concat(), &expected.concat());
    assert!(error < if rounds_operands() { 2e-2 } else { 1e-4 }, "the error is {error}");
    error
}
