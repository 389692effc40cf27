//! Reads a recording, and says exactly why when it cannot.

#[cfg(any(feature = "flac", feature = "mp3", feature = "vorbis"))]
mod compressed;
#[cfg(feature = "containers")]
mod container;
#[cfg(feature = "flac")]
mod flac;
mod input;
#[cfg(feature = "mp3")]
mod mp3;
#[cfg(feature = "vorbis")]
mod ogg;
#[cfg(feature = "containers")]
mod opus;
mod problem;
mod sink;
mod wav;

use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use input::{Input, exactly, skip_id3, up_to};
pub use problem::ClipProblem;
use sink::Sink;

use crate::{Error, Result};

/// A gibibyte. At the highest rates, a small compressed file could otherwise fill the memory.
const MAX_SAMPLES: u32 = 1 << 28;

/// A recording, mixed down to one channel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Clip {
    /// At least one, all finite, with full scale at -1 and 1.
    pub samples: Vec<f32>,
    /// In Hz, within [`ggml_signal::SAMPLE_RATES`].
    pub sample_rate: u32,
}

/// Reads a recording in any format that is built in, whatever its name. Reading stops, with an error, after `most_seconds`.
pub fn read_clip(path: impl AsRef<Path>, most_seconds: f64) -> Result<Clip> {
    let mut clip = Clip { samples: Vec::new(), sample_rate: 0 };
    let taken = stream_clip(&path, |samples, rate| {
        clip.sample_rate = rate;
        clip.samples.extend(samples);
        let most_seconds = most_seconds.min(f64::from(MAX_SAMPLES / rate));
        let fits = clip.samples.len() as f64 / f64::from(rate) <= most_seconds;
        if fits { Ok(()) } else { Err(ClipProblem::TooLong(most_seconds)) }
    })?;
    taken.map(|()| clip).map_err(|problem| Error::Read { path: path.as_ref().to_owned(), problem })
}

/// As [`read_clip`], for any length: `take` gets each piece and the rate, which never changes. An error of its own ends
/// the reading, and is the inner result. Damage may be found after earlier pieces have been taken.
pub fn stream_clip<E>(
    path: impl AsRef<Path>,
    mut take: impl FnMut(&[f32], u32) -> Result<(), E>,
) -> Result<Result<(), E>> {
    let mut taken = Ok(());
    let mut goes_on = |samples: &[f32], rate| {
        taken = take(samples, rate);
        taken.is_ok()
    };
    let mut sink = Sink::new(&mut goes_on);
    let read = File::open(&path).map_err(ClipProblem::from).and_then(|file| decode(&file, &mut sink));
    match read.and(if sink.count == 0 { Err(ClipProblem::Empty) } else { Ok(()) }) {
        Err(problem) if taken.is_ok() => Err(Error::Read { path: path.as_ref().to_owned(), problem }),
        _ => Ok(taken),
    }
}

fn decode(file: &File, sink: &mut Sink) -> Result<(), ClipProblem> {
    let rest = &mut BufReader::new(file);
    let start = [first_bytes(rest)?, up_to(rest, 4)?].concat();
    let input = &mut Cursor::new(&start).chain(rest);
    match start[..] {
        [] => Err(ClipProblem::Empty),
        [b'R', b'I', b'F', b'F', ..] => wav::read(input, sink),
        #[cfg(feature = "flac")]
        [b'f', b'L', b'a', b'C', ..] => flac::read(input, sink),
        #[cfg(feature = "vorbis")]
        [b'O', b'g', b'g', b'S', ..] => ogg::read(input, sink),
        #[cfg(feature = "mp3")]
        [a, b, c, ..] if mp3::frame_size([a, b, c]).is_some() => mp3::read(input, sink),
        #[cfg(feature = "containers")]
        _ => container::read(&start, file, input, sink),
        #[cfg(not(feature = "containers"))]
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
