//! Reads a short recording, and says exactly why when it cannot.

#[cfg(any(feature = "flac", feature = "mp3", feature = "vorbis"))]
mod compressed;
#[cfg(feature = "flac")]
mod flac;
mod input;
#[cfg(feature = "mp3")]
mod mp3;
mod problem;
mod samples;
#[cfg(feature = "vorbis")]
mod vorbis;
mod wav;

use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use input::{Input, exactly, skip_id3, up_to};
pub use problem::ClipProblem;
pub use samples::Clip;

use crate::{Error, Result};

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
