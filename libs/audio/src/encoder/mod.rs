//! Turns samples into the bytes of a format, as they come.

mod codec;
#[cfg(feature = "flac")]
mod flac;
#[cfg(feature = "mp3-encoder")]
mod mp3;
#[cfg(feature = "opus")]
mod opus;
mod wav;

use std::io::Cursor;
use std::time::Duration;

use self::codec::Codec;
pub(crate) use self::codec::Destination;
#[cfg(feature = "opus")]
pub(crate) use self::opus::opus_tags;
use crate::chapters::copy_with_marks;
use crate::{ChapterMark, Error, Format, Result};

/// Encodes mono audio as a stream, whose header leaves the length open.
///
/// Samples are rounded to 16 bits, and clipped outside -1 to 1.
pub struct Encoder {
    codec: Box<dyn Codec>,
    /// Bytes not yet handed over: at first, the header.
    bytes: Vec<u8>,
}

impl Encoder {
    /// An encoder for audio at `rate` Hz, which must pass [`Format::check_rate`].
    pub fn new(format: Format, rate: u32) -> Result<Self> {
        Self::with_destination(format, rate, Destination::Stream)
    }

    /// Encodes all of `samples` into the bytes of a file, with exact sizes.
    pub fn whole(format: Format, rate: u32, samples: &[f32]) -> Result<Vec<u8>> {
        let mut encoder = Self::with_destination(format, rate, Destination::File)?;
        let mut bytes = encoder.push(samples)?;
        let header = encoder.finish_into(&mut bytes)?;
        bytes[..header.len()].copy_from_slice(&header);
        Ok(bytes)
    }

    /// As [`Self::whole`], with [as many](Format::max_chapters) chapter marks as the format can have.
    pub fn whole_with_chapters(format: Format, rate: u32, samples: &[f32], marks: &[ChapterMark]) -> Result<Vec<u8>> {
        let (plain, mut marked) = (Self::whole(format, rate, samples)?, Vec::new());
        let length = Duration::from_secs(samples.len() as u64) / rate;
        copy_with_marks(Cursor::new(plain), &mut marked, format, marks, length).map_err(Error::Stream)?;
        Ok(marked)
    }

    pub(crate) fn with_destination(format: Format, rate: u32, destination: Destination) -> Result<Self> {
        format.check_rate(rate)?;
        let mut bytes = Vec::new();
        let codec: Box<dyn Codec> = match format {
            Format::Wav => Box::new(wav::Wav::new(rate, destination, &mut bytes)),
            Format::Pcm => Box::new(wav::Pcm),
            #[cfg(feature = "flac")]
            Format::Flac => Box::new(flac::Flac::new(rate, &mut bytes)?),
            #[cfg(feature = "opus")]
            Format::Opus => Box::new(opus::Opus::new(rate)?),
            #[cfg(feature = "mp3-encoder")]
            Format::Mp3 => Box::new(mp3::Mp3::new(rate, destination)?),
            #[cfg(not(all(feature = "flac", feature = "opus", feature = "mp3-encoder")))]
            _ => return Err(Error::NotBuilt(format)),
        };
        Ok(Self { codec, bytes })
    }

    /// Takes more audio and returns all the bytes that are ready. The first call returns the header, even if it brings
    /// no samples.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        let samples: Vec<i16> = samples.iter().map(|sample| (sample * 32768.0).round() as i16).collect();
        self.codec.push(&samples, &mut self.bytes)?;
        Ok(std::mem::take(&mut self.bytes))
    }

    /// Returns the last bytes of the stream.
    pub fn finish(self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.finish_into(&mut bytes)?;
        Ok(bytes)
    }

    /// Appends the last bytes, and returns what a file's first bytes must be replaced with.
    pub(crate) fn finish_into(mut self, bytes: &mut Vec<u8>) -> Result<Vec<u8>> {
        bytes.append(&mut self.bytes);
        self.codec.finish(bytes)
    }
}
