//! The formats that are written, and the sample rates of each.

use std::fmt;
use std::path::Path;

use ggml_signal::SAMPLE_RATES;

use crate::{Error, Result};

const EXTENSIONS: [(&str, Format); 5] =
    [("wav", Format::Wav), ("flac", Format::Flac), ("opus", Format::Opus), ("mp3", Format::Mp3), ("pcm", Format::Pcm)];

const MP3_RATES: [u32; 9] = [48_000, 44_100, 32_000, 24_000, 22_050, 16_000, 12_000, 11_025, 8_000];
/// The limit of the encoder, not of the format.
const HIGHEST_FLAC_RATE: u32 = 96_000;

/// A way to store mono audio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// 16-bit WAV.
    Wav,
    /// 16-bit FLAC.
    Flac,
    /// Opus in Ogg.
    Opus,
    /// MP3 at a constant bit rate.
    Mp3,
    /// Signed 16-bit little-endian samples with no header.
    Pcm,
}

impl Format {
    /// The format for an extension, given in any case and without its dot, if this build can write it.
    pub fn from_extension(extension: &str) -> Result<Self> {
        let known = EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension));
        let &(_, format) = known.ok_or_else(|| Error::UnknownFormat(extension.to_owned()))?;
        if format.is_built() { Ok(format) } else { Err(Error::NotBuilt(format)) }
    }

    /// The format for a path's extension. A path without one, such as `-` or `/dev/null`, gets WAV.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self> {
        path.as_ref().extension().map_or(Ok(Self::Wav), |extension| Self::from_extension(&extension.to_string_lossy()))
    }

    /// Fails unless the format can be written at `rate` Hz.
    pub fn check_rate(self, rate: u32) -> Result<()> {
        if self.nearest_rate(rate) == rate { Ok(()) } else { Err(Error::Rate { format: self, rate }) }
    }

    /// The closest rate at which the format can be written. A tie goes to the higher.
    pub fn nearest_rate(self, rate: u32) -> u32 {
        match self {
            Self::Mp3 => MP3_RATES.into_iter().min_by_key(|known| known.abs_diff(rate)).unwrap_or(rate),
            Self::Flac => rate.clamp(*SAMPLE_RATES.start(), HIGHEST_FLAC_RATE),
            Self::Wav | Self::Opus | Self::Pcm => rate.clamp(*SAMPLE_RATES.start(), *SAMPLE_RATES.end()),
        }
    }

    fn is_built(self) -> bool {
        match self {
            Self::Wav | Self::Pcm => true,
            Self::Flac => cfg!(feature = "flac"),
            Self::Opus => cfg!(feature = "opus"),
            Self::Mp3 => cfg!(feature = "mp3-encoder"),
        }
    }

    pub(crate) fn feature(self) -> String {
        if self == Self::Mp3 { "mp3-encoder".to_owned() } else { self.to_string().to_lowercase() }
    }

    /// The extensions that this build writes, for a message.
    pub(crate) fn extensions() -> String {
        let built = EXTENSIONS.iter().filter(|(_, format)| format.is_built());
        built.map(|&(extension, _)| extension).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Wav => "WAV",
            Self::Flac => "FLAC",
            Self::Opus => "Opus",
            Self::Mp3 => "MP3",
            Self::Pcm => "PCM",
        })
    }
}
