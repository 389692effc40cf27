//! Connects the Hub's client to our progress reports, cancelling and errors.

use std::path::{Path, PathBuf};

use ggml_common::{Error, Reporter, Result, Stage};
use ggml_hub::{Name, Observer, Settings};

use crate::locate::download_error;

/// Downloads `name`, which the user wrote as `given`.
pub(crate) fn fetch(given: &Path, name: &Name, progress: &Reporter) -> Result<PathBuf> {
    ggml_hub::fetch(name, &Settings::from_env(), &Watcher(progress)).map_err(|error| convert(given, error))
}

/// `None` unless `path` is inside the Hub's cache.
pub(crate) fn verify(path: &Path, progress: &Reporter) -> Option<Result<PathBuf>> {
    Some(ggml_hub::verify(path, &Settings::from_env(), &Watcher(progress))?.map_err(|error| convert(path, error)))
}

fn convert(given: &Path, error: ggml_hub::Error) -> Error {
    match error {
        ggml_hub::Error::Cancelled => ggml_rs::Error::Cancelled.into(),
        ggml_hub::Error::Damaged { .. } => Error::download(given.display().to_string(), error.to_string()),
        other => download_error(given, other.to_string()),
    }
}

struct Watcher<'r>(&'r Reporter);

impl Observer for Watcher<'_> {
    fn progress(&self, done: u64, total: u64) {
        self.0.report(Stage::Download, done, total);
    }

    fn is_cancelled(&self) -> bool {
        ggml_rs::Cancel::check().is_err()
    }
}
