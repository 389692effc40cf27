//! Reads a short recording, and says exactly why when it cannot.

#[cfg(any(feature = "flac", feature = "mp3", feature = "vorbis"))]
mod compressed;
#[cfg(feature = "flac")]
mod flac;
#[cfg(feature = "mp3")]
mod mp3;
mod problem;
#[cfg(feature = "vorbis")]
mod vorbis;
mod wav;

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use ggml_signal::SAMPLE_RATES;
pub use problem::ClipProblem;

use crate::{Error, Result};

/// A gibibyte. At the highest rates, a small compressed file could otherwise fill the memory.
const MOST_SAMPLES: u32 = 1 << 28;

/// A file from some point on. It is never rewound, so it may be a pipe.
type Input<'a> = &'a mut (dyn Read + Send + Sync);

/// A recording, mixed down to one channel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Clip {
    /// At least one, all finite, with full scale at -1 and 1.
    pub samples: Vec<f32>,
    /// In Hz, within [`ggml_signal::SAMPLE_RATES`].
    pub sample_rate: u32,
}

/// Reads a WAV, FLAC, MP3 or Ogg Vorbis file, whatever its name. Reading stops, with an error, after `most_seconds`.
pub fn read_clip(path: impl AsRef<Path>, most_seconds: f64) -> Result<Clip> {
    let read = || {
        let clip = decode(&mut BufReader::new(File::open(&path)?), most_seconds)?;
        if clip.samples.is_empty() { Err(ClipProblem::Empty) } else { Ok(clip) }
    };
    read().map_err(|problem| Error::Read { path: path.as_ref().to_owned(), problem })
}

fn decode(input: Input, most_seconds: f64) -> Result<Clip, ClipProblem> {
    let start = first_bytes(input)?;
    let input = &mut Cursor::new(&start).chain(input);
    match start[..] {
        [] => Err(ClipProblem::Empty),
        [b'R', b'I', b'F', b'F', ..] => wav::read(input, most_seconds),
        #[cfg(feature = "flac")]
        [b'f', b'L', b'a', b'C', ..] => flac::read(input, most_seconds),
        #[cfg(feature = "vorbis")]
        [b'O', b'g', b'g', b'S', ..] => vorbis::read(input, most_seconds),
        #[cfg(feature = "mp3")]
        [a, b, c, ..] if mp3::frame_size([a, b, c]).is_some() => mp3::read(input, most_seconds),
        _ => Err(ClipProblem::NotAudio),
    }
}

/// The first four bytes after any ID3v2 tags and their padding.
fn first_bytes(input: Input) -> Result<Vec<u8>, ClipProblem> {
    let mut start = up_to(input, 4)?;
    while start.starts_with(b"ID3") {
        skip_id3(input)?;
        start = exactly::<4>(input)?.to_vec();
        while start[0] == 0 {
            start.remove(0);
            start.extend(exactly::<1>(input)?);
        }
    }
    Ok(start)
}

/// Skips an ID3v2 tag whose first four bytes have been read.
fn skip_id3(input: Input) -> Result<(), ClipProblem> {
    let [_, flags, size @ ..] = exactly::<6>(input)?;
    let footer = if flags & 0x10 == 0 { 0 } else { 10 };
    skip(input, size.iter().fold(0, |size, &byte| size << 7 | u64::from(byte & 0x7F)) + footer)
}

/// Fewer than `count` bytes only at the end of the file.
fn up_to(input: Input, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn exactly<const N: usize>(input: Input) -> Result<[u8; N], ClipProblem> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn skip(input: Input, count: u64) -> Result<(), ClipProblem> {
    if io::copy(&mut input.take(count), &mut io::sink())? == count { Ok(()) } else { Err(ClipProblem::CutOff) }
}

impl Clip {
    fn empty(sample_rate: u32) -> Result<Self, ClipProblem> {
        if !SAMPLE_RATES.contains(&sample_rate) {
            let (lowest, highest) = SAMPLE_RATES.into_inner();
            let rate = format!("a sample rate of {sample_rate} Hz (the range is {lowest} to {highest})");
            return Err(ClipProblem::Unsupported(rate));
        }
        Ok(Self { samples: Vec::new(), sample_rate })
    }

    /// Appends the mean of each frame.
    fn append(&mut self, interleaved: &[f32], channels: usize, most_seconds: f64) -> Result<(), ClipProblem> {
        if !interleaved.iter().all(|sample| sample.is_finite()) {
            return Err(ClipProblem::NotFinite);
        }
        let mean = |frame: &[f32]| (frame.iter().copied().map(f64::from).sum::<f64>() / channels as f64) as f32;
        self.samples.extend(interleaved.chunks_exact(channels).map(mean));
        let seconds = self.samples.len() as f64 / f64::from(self.sample_rate);
        let most_seconds = most_seconds.min(f64::from(MOST_SAMPLES / self.sample_rate));
        if seconds <= most_seconds { Ok(()) } else { Err(ClipProblem::TooLong(most_seconds)) }
    }
}
