//! What can go wrong. Each message holds its cause.

use std::io;
use std::path::PathBuf;

use crate::{ClipProblem, Format};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read, encode, write or play audio.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A clip is of no use.
    #[error("cannot read {}: {problem}", path.display())]
    #[non_exhaustive]
    Read {
        /// The clip.
        path: PathBuf,
        /// What is wrong with it.
        problem: ClipProblem,
    },
    /// An [`AudioFile`](crate::AudioFile) failed.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file, as the caller named it.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// The writer of an [`AudioStream`](crate::AudioStream) failed.
    #[error("cannot write the audio stream: {0}")]
    Stream(io::Error),
    /// An extension that names no format.
    #[error("{0:?} is not an audio extension: use {known}", known = Format::extensions())]
    UnknownFormat(String),
    /// A format whose feature is off.
    #[error("this build cannot write {0}: it lacks the `{feature}` feature", feature = .0.feature())]
    NotBuilt(Format),
    /// A sample rate that a format does not have.
    #[error("{format} cannot be written at {rate} Hz: the nearest rate is {} Hz", format.nearest_rate(*rate))]
    #[non_exhaustive]
    Rate {
        /// The format.
        format: Format,
        /// The rate that was refused.
        rate: u32,
    },
    /// More audio than the sizes in a WAV header can count.
    #[error("the audio is longer than a WAV file can be (4 GiB)")]
    WavFull,
    /// A codec's library failed.
    #[error("cannot encode {0}: {1}")]
    Encode(Format, String),
    /// A live stream is not sound Ogg/Opus.
    #[error("cannot decode the Ogg/Opus stream: {0}")]
    Decode(String),
    /// There is no sound card, or it failed.
    #[error("cannot play audio: {0}")]
    Play(String),
}
