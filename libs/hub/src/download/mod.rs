//! From a name to verified files in the cache.

mod api;
mod cache;
mod choose;
mod error;
mod hash;
mod http;
mod integrity;
mod observer;
mod repository;
mod retry;
mod settings;
mod transfer;

use std::path::{Path, PathBuf};

use crate::Name;
pub use error::Error;
use error::Result;
pub use observer::Observer;
use observer::POLL;
use repository::Repository;
pub use settings::Settings;

/// The file or folder in the cache that holds the model, after downloading whatever is missing or damaged.
///
/// A GGUF or ONNX file that is named by its path is served from the cache without the network. Anything else is checked
/// for updates, and a whole cached copy serves if that fails.
pub fn fetch(name: &Name, settings: &Settings, observer: &dyn Observer) -> Result<PathBuf> {
    Repository::new(name, settings, observer).fetch()
}

/// Gives a path inside one of the cache's snapshots the same guarantee, at that snapshot's commit. Any other is `None`.
pub fn verify(path: &Path, settings: &Settings, observer: &dyn Observer) -> Option<Result<PathBuf>> {
    let (name, commit) = cache::name_of(&settings.cache, path)?;
    let snapshot = Repository::new(&name, settings, observer).verify(&commit);
    Some(snapshot.map(|other| other.unwrap_or_else(|| path.to_owned())))
}
