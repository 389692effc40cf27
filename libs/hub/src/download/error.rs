//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field holds")]
pub enum Error {
    /// The [`Observer`](super::Observer) asked to stop.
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
    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
