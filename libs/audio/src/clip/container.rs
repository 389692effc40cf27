//! MP4, WebM and AIFF, in which phones, browsers and Macs save recordings.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use symphonia::core::io::{MediaSource, ReadOnlySource};
use symphonia::default::formats::{AiffReader, IsoMp4Reader, MkvReader};

use super::compressed::{Open, decode_source};
use super::input::{exactly, up_to};
use super::ogg::within_limits;
use super::{ClipProblem, Input, Sink};

/// In bytes. An hour in one fragment takes about 2 MiB.
const MAX_FRAGMENT_INDEX: u64 = 1 << 26;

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

/// Symphonia passes over a last fragment that is torn, and takes seconds for each that lists billions of packets.
fn check_boxes(mut file: &File) -> Result<(), ClipProblem> {
    let (length, mut start, mut packets) = (file.metadata()?.len(), 0, 0);
    while start < length {
        file.seek(SeekFrom::Start(start))?;
        let [size @ .., a, b, c, d] = exactly::<8>(&mut file)?;
        let kind = &[a, b, c, d];
        let size = match u32::from_be_bytes(size) {
            0 => length - start,
            1 => u64::from_be_bytes(exactly(&mut file)?),
            size => size.into(),
        };
        start = start.saturating_add(size);
        // What some phones append is no box.
        if size < 8 || start > length && !matches!(kind, b"ftyp" | b"moov" | b"moof" | b"mdat") {
            return Ok(());
        }
        if kind == b"moof" && start <= length {
            let index = up_to(&mut file, (size - 8).min(MAX_FRAGMENT_INDEX) as usize)?;
            // A run has its name, its flags and its count of packets.
            let runs = index.windows(12).filter(|run| run.starts_with(b"trun")).filter_map(|run| run.last_chunk());
            packets += runs.map(|&count| u64::from(u32::from_be_bytes(count))).sum::<u64>();
            if packets > length || size > MAX_FRAGMENT_INDEX {
                return Err(ClipProblem::damaged("it lists more packets than it holds"));
            }
        }
    }
    if start > length { Err(ClipProblem::CutOff) } else { Ok(()) }
}
