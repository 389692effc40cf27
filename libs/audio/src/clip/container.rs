//! MP4, WebM and AIFF, in which phones, browsers and Macs save recordings.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use symphonia::core::io::{MediaSource, ReadOnlySource};
use symphonia::default::formats::{AiffReader, IsoMp4Reader, MkvReader};

use super::compressed::{Open, decode_source};
use super::input::exactly;
use super::ogg::within_limits;
use super::{ClipProblem, Input, Sink};

/// `input` is all of `file`, which begins with `start`.
pub fn read(start: &[u8], mut file: &File, input: Input, sink: &mut Sink) -> Result<(), ClipProblem> {
    let open: Open = match start {
        [_, _, _, _, b'f', b't', b'y', b'p'] => {
            |stream, options| within_limits(IsoMp4Reader::try_new(stream, options)?)
        }
        [0x1A, 0x45, 0xDF, 0xA3, ..] => |stream, options| within_limits(MkvReader::try_new(stream, options)?),
        [b'F', b'O', b'R', b'M', ..] => |stream, options| within_limits(AiffReader::try_new(stream, options)?),
        _ => return Err(ClipProblem::NotAudio),
    };
    // A phone writes the index of an MP4 last, so that cannot come through a pipe.
    let source: Box<dyn MediaSource> = if file.is_seekable() {
        if start.ends_with(b"ftyp") {
            check_boxes(file)?;
        }
        file.rewind()?;
        Box::new(file.try_clone()?)
    } else {
        Box::new(ReadOnlySource::new(input))
    };
    decode_source(source, open, sink).map(drop)
}

/// Symphonia passes over a last fragment that is torn.
fn check_boxes(mut file: &File) -> Result<(), ClipProblem> {
    let (length, mut start) = (file.metadata()?.len(), 0);
    while start < length {
        file.seek(SeekFrom::Start(start))?;
        let [size @ .., a, b, c, d] = exactly::<8>(&mut file)?;
        let size = match u32::from_be_bytes(size) {
            1 => u64::from_be_bytes(exactly(&mut file)?),
            size => size.into(),
        };
        start = start.saturating_add(size);
        // What some phones append is no box, and a size of 0 reaches the end.
        if size < 8 || start > length && !matches!(&[a, b, c, d], b"ftyp" | b"moov" | b"moof" | b"mdat") {
            return Ok(());
        }
    }
    if start > length { Err(ClipProblem::CutOff) } else { Ok(()) }
}
