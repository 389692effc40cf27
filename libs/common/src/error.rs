//! The error type of every model.

use std::path::{Path, PathBuf};

/// The result of loading or running a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message is complete by itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field holds")]
pub enum Error {
    /// A weight file, a device or a graph failed.
    #[error(transparent)]
    Ggml(#[from] ggml_rs::Error),

    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: std::io::Error },

    /// A file is not the model that it should be.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Model { path: PathBuf, problem: String },

    /// The request cannot be served as it is. The model is unharmed.
    #[error("{0}")]
    Request(String),

    /// The text at `index` of a request is longer than the model takes. Nothing was cut, and nothing was computed.
    #[error("{problem}")]
    TooLong { index: usize, problem: String },

    /// The text has nothing that a speech model can say. `warnings` name what it left out.
    #[error("{problem}{}", warnings.first().map(|cause| format!(": {cause}")).unwrap_or_default())]
    NoWords { problem: String, warnings: Vec<String> },

    /// The system has no room for another thread.
    #[error("cannot start a thread for {what}: {cause}")]
    NoThread { what: &'static str, cause: std::io::Error },

    /// A download failed.
    #[error("cannot download {what}: {cause}")]
    #[non_exhaustive]
    Download { what: String, cause: String },
}

impl Error {
    /// For `map_err` on a file operation.
    pub fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    /// A failure to download `what`.
    pub fn download(what: String, cause: String) -> Self {
        Self::Download { what, cause }
    }

    /// A problem with the model at `path`.
    pub fn model(path: &Path, problem: impl Into<String>) -> Self {
        Self::Model { path: path.to_owned(), problem: problem.into() }
    }
}
