//! The crate's error type.

use std::panic::Location;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message is complete by itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field holds")]
pub enum Error {
    /// An op, or the data fed to a graph, has the wrong shape, type or index.
    #[error("{op}({operands}): {problem}, at {location}")]
    #[non_exhaustive]
    Op { op: &'static str, operands: String, problem: String, location: &'static Location<'static> },

    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: std::io::Error },

    /// A file is damaged, cut short or of another format.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Format { path: PathBuf, problem: String },

    /// A named tensor is missing, or is not what was asked for.
    #[error("tensor `{name}` {problem}")]
    #[non_exhaustive]
    Tensor { name: String, problem: String },

    /// The device that was asked for does not exist.
    #[error("there is no {wanted} device; this machine and build have: {}", found.join(", "))]
    #[non_exhaustive]
    NoDevice { wanted: String, found: Vec<String> },

    /// A buffer does not fit.
    #[error("{what} needs {:.2} on {device}, and {:.2} is available{advice}", ByteSize(*needed), ByteSize(*available))]
    #[non_exhaustive]
    OutOfMemory { what: String, device: String, needed: u64, available: u64, advice: String },

    /// A back end failed.
    #[error("{action} failed: {cause}")]
    #[non_exhaustive]
    Backend { action: String, cause: String },

    /// An argument makes no sense, or belongs to another session.
    #[error("{0}")]
    Usage(String),

    /// A [`Cancel`](crate::Cancel) that this thread watches was raised.
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn format(path: &Path, problem: impl Into<String>) -> Self {
        Self::Format { path: path.to_owned(), problem: problem.into() }
    }

    pub(crate) fn tensor(name: &str, problem: impl Into<String>) -> Self {
        Self::Tensor { name: name.to_owned(), problem: problem.into() }
    }

    pub(crate) fn backend(action: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Backend { action: action.into(), cause: cause.into() }
    }
}

/// The outcome of a rule that does not know where it is being applied: the error says only what is wrong.
pub(crate) type Checked<T> = std::result::Result<T, String>;

/// Returns a formatted problem from a function that gives [`Checked`], unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($problem)+));
        }
    };
}
pub(crate) use require;
