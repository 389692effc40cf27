//! Audio files and playback for the programs. The libraries take and return PCM alone. See docs/audio.md.

#![forbid(unsafe_code)]

mod chapters;
mod clip;
mod encoder;
mod error;
mod file;
mod format;
#[cfg(feature = "opus")]
mod opus_reader;
#[cfg(feature = "play")]
mod player;
mod stream;

pub use chapters::ChapterMark;
pub use clip::{Clip, ClipProblem, read_clip, stream_clip};
pub use encoder::Encoder;
pub use error::{Error, Result};
pub use file::{AudioFile, DataFile};
pub use format::Format;
#[cfg(feature = "opus")]
pub use opus_reader::OpusReader;
#[cfg(feature = "play")]
pub use player::Player;
pub use stream::AudioStream;
