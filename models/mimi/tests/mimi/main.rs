//! Mimi against transformers', which takes each case's clip and codes in one piece.

mod bad_input;
mod batching;
mod parity;

use std::path::Path;

use ggml_common::{LoadOptions, Result};
use ggml_mimi::Mimi;
use ggml_test_support::device;
use ggml_test_support::mimi::Case;
use tempfile::TempDir;

fn load(path: &Path) -> Result<Mimi> {
    Mimi::load(path, &LoadOptions::default().on(device()))
}

/// A committed case, and its codec from transformers' layout.
fn open(name: &str) -> (TempDir, Case, Mimi) {
    let folder = tempfile::tempdir().unwrap();
    let case = Case::write(name, folder.path());
    let mimi = load(&case.transformers).unwrap();
    (folder, case, mimi)
}

/// Cuts `values` into pieces of these sizes, over and over.
fn pieces<'v, T>(mut values: &'v [T], sizes: &'v [usize]) -> impl Iterator<Item = &'v [T]> {
    sizes.iter().cycle().map_while(move |&size| {
        let (piece, rest) = (!values.is_empty()).then(|| values.split_at(size.min(values.len())))?;
        values = rest;
        Some(piece)
    })
}
