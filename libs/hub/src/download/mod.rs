//! From a name to verified files in the cache.

mod api;
mod cache;
mod choose;
mod hash;
mod http;
mod integrity;
mod repository;
mod retry;
mod settings;
mod transfer;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Name;
use repository::Repository;
pub use settings::Settings;

/// How often a wait asks whether it is cancelled.
const POLL: Duration = Duration::from_millis(20);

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

/// Follows a download, on the thread that asked for it.
pub trait Observer {
    /// `done` of one file's `total` bytes have arrived.
    fn progress(&self, done: u64, total: u64);

    /// Whether to stop. It is asked many times a second, while waiting too.
    fn is_cancelled(&self) -> bool;
}

impl dyn Observer + '_ {
    fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field holds")]
pub enum Error {
    /// The [`Observer`] asked to stop.
    #[error("cancelled")]
    Cancelled,

    /// It takes the network, which is not to be used.
    #[error("it is not in the cache, and HF_HUB_OFFLINE is set")]
    Offline,

    /// A cached file does not match its hash, and could not be replaced.
    #[error("the cached {} is damaged: {remedy}", path.display())]
    Damaged { path: PathBuf, remedy: String },

    /// The cache could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },

    /// The repository's files hold no such model, or several.
    #[error("{0}")]
    NoMatch(String),

    /// The Hub could not be reached, refused, or has no such repository or file.
    #[error("{0}")]
    Hub(String),
}

impl Error {
    fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
