//! The kinds of file, each brought to the names and shapes that the weights have in PyTorch.

mod contents;
mod gguf;
mod onnx;
pub(crate) mod own;

use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use ggml_rs::Checkpoint;

pub(crate) use contents::Contents;

pub(crate) fn recognizes(path: &Path) -> bool {
    match find_export(path) {
        Some(export) => ggml_onnx::initializers(&export).is_ok_and(|tensors| onnx::recognizes(&tensors)),
        None => Checkpoint::open(path).is_ok_and(|file| gguf::recognizes(&file) || own::FORMAT.is_of(&file)),
    }
}

pub(crate) fn read(path: &Path) -> Result<Contents> {
    if let Some(export) = find_export(path) {
        return Ok(Contents { weights: Checkpoint::from_tensors(&export, onnx::read(&export)?)?, voices: Vec::new() });
    }
    let file = Checkpoint::open(path)?;
    if own::FORMAT.is_of(&file) {
        return own::read(file);
    }
    if !gguf::recognizes(&file) {
        return Err(Error::model(path, "this is neither Kokoro's ONNX export nor its GGUF"));
    }
    gguf::read(&file)
}

/// `path` if it is an ONNX file. In a folder, the file that the Hub's layout names, or else the only `.onnx`.
fn find_export(path: &Path) -> Option<PathBuf> {
    let usual = ["onnx/model.onnx", "model.onnx"].map(|name| path.join(name));
    let mut exports = ggml_onnx::models_at(path);
    usual.into_iter().find(|file| file.is_file()).or(exports.pop().filter(|_| exports.is_empty()))
}
