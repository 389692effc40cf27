//! Tiny BERTs with seeded weights, and what transformers computes with them. `tests/oracles/make_bert_cases.py` makes the
//! fixtures.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::llm::{Gguf, Tensors, TypedMetadata, typed_values};
use crate::{fixture, read_json, seeded};

/// The embedding models, named for their pooling. `cls` is cased, takes 1,100 tokens, and does not normalise.
pub const EMBEDDERS: [&str; 3] = ["mean", "cls", "last"];

/// The cross-encoder.
pub const RERANKER: &str = "rerank";

/// What transformers computes in F32, for each text alone.
#[derive(Deserialize)]
pub struct Expected {
    /// What a reranker reads before each text.
    pub query: String,
    /// The last has as many tokens as the model takes.
    pub texts: Vec<String>,
    /// What the model reads for each.
    pub ids: Vec<Vec<u32>>,
    /// A vector or one score for each.
    pub outputs: Vec<Vec<f32>>,
}

fn file(model: &str, name: &str) -> PathBuf {
    fixture("bert").join(model).join(name)
}

/// The reference's answers for one of the models.
pub fn expected(model: &str) -> Expected {
    read_json(&file(model, "expected.json"))
}

/// The weights, under transformers' names.
pub fn weights(model: &str) -> Tensors {
    seeded::weights(&file(model, "weights.json"))
}

/// Writes a model into `folder`, as sentence-transformers would.
pub fn write_folder(model: &str, folder: &Path) {
    copy_tree(&file(model, "model"), folder);
    crate::write_safetensors(&folder.join("model.safetensors"), weights(model).values());
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path() {
            path if path.is_dir() => copy_tree(&path, &to.join(entry.file_name())),
            path => fs::write(to.join(entry.file_name()), fs::read(path).unwrap()).unwrap(),
        }
    }
}

/// A model in F32, as llama.cpp's converter laid it out. The reranker has its pooler, which that would have dropped.
pub fn gguf(model: &str) -> Gguf {
    #[derive(Deserialize)]
    struct Layout {
        metadata: TypedMetadata,
        /// The source and the shape of each.
        tensors: BTreeMap<String, (String, Vec<usize>)>,
    }
    let (Layout { metadata, tensors }, weights) = (read_json(&file(model, "gguf.json")), weights(model));
    let tensor = |(name, (source, shape)): (String, (String, Vec<usize>))| {
        (name.clone(), weights[&source].clone().renamed(name).reshape(shape).unwrap())
    };
    Gguf { metadata: typed_values(metadata).collect(), tensors: tensors.into_iter().map(tensor).collect() }
}
