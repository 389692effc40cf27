//! Why a clip cannot be used.

use std::io::{self, ErrorKind};

/// What is wrong with a clip.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClipProblem {
    /// There is no such file.
    #[error("it does not exist")]
    Missing,
    /// The system could not read it.
    #[error("{0}")]
    Io(io::Error),
    /// It has no bytes, or no samples.
    #[error("it is empty")]
    Empty,
    /// It does not begin like any format that this build reads.
    #[error("it is not audio in a format that is read ({})", formats())]
    NotAudio,
    /// It is a container with no audio track, such as a silent video.
    #[error("it has no audio track")]
    NoSound,
    /// It is a variety of its format that is not read.
    #[error("it has {0}, which is not supported")]
    Unsupported(String),
    /// It holds less than its header promises, or ends within a frame or a page.
    #[error("it is cut off")]
    CutOff,
    /// It breaks its format's rules, or fails a checksum.
    #[error("it is damaged ({0})")]
    Damaged(String),
    /// A sample is infinite or NaN.
    #[error("it has samples that are not finite numbers")]
    NotFinite,
    /// It lasts more than this many seconds.
    #[error("it is longer than {0} s")]
    TooLong(f64),
}

impl ClipProblem {
    pub(super) fn damaged(how: &str) -> Self {
        Self::Damaged(how.to_owned())
    }
}

impl From<io::Error> for ClipProblem {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::NotFound => Self::Missing,
            ErrorKind::UnexpectedEof => Self::CutOff,
            _ => Self::Io(cause),
        }
    }
}

fn formats() -> String {
    let optional = [
        (cfg!(feature = "flac"), ", FLAC"),
        (cfg!(feature = "mp3"), ", MP3"),
        (cfg!(feature = "vorbis"), ", Ogg Vorbis"),
        (cfg!(feature = "containers"), ", Opus, M4A, WebM, AIFF"),
    ];
    optional.iter().filter(|(built, _)| *built).fold("WAV".to_owned(), |list, (_, name)| list + name)
}
