//! From a name to verified files in the cache.

mod api;
mod cache;
mod choose;
mod error;
mod hash;
mod header;
mod http;
mod integrity;
mod inventory;
mod observer;
mod preview;
mod repository;
mod retry;
mod settings;
mod transfer;

use std::path::{Path, PathBuf};

use crate::Name;
pub use error::Error;
use error::Result;
pub use inventory::{CachedRepository, inventory};
pub use observer::Observer;
use observer::POLL;
pub use preview::Preview;
use repository::Repository;
pub use settings::Settings;

/// The file or folder in the cache that holds the model, after downloading whatever is missing or damaged.
///
/// A GGUF or ONNX file that is named by its path is served from the cache without the network. Anything else is checked
/// for updates, and a whole cached copy serves if that fails.
pub fn fetch(name: &Name, settings: &Settings, observer: &dyn Observer) -> Result<PathBuf> {
    Repository::new(name, settings, observer).fetch()
}

/// The model without its weights, to learn what it is before they are fetched. A whole cached copy serves as it is,
/// without the network. Otherwise the settings and the tokeniser are fetched, and only the headers of the weights.
pub fn preview(name: &Name, settings: &Settings, observer: &dyn Observer) -> Result<Preview> {
    Repository::new(name, settings, observer).preview()
}

/// Gives a path inside one of the cache's snapshots the same guarantee, at that snapshot's commit. Any other is `None`.
pub fn verify(path: &Path, settings: &Settings, observer: &dyn Observer) -> Option<Result<PathBuf>> {
    let (name, commit) = cache::name_of(&settings.cache, path)?;
    let snapshot = Repository::new(&name, settings, observer).verify(&commit);
    Some(snapshot.map(|other| other.unwrap_or_else(|| path.to_owned())))
}
