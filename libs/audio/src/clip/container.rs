//! MP4, WebM and AIFF, in which phones, browsers and Macs save recordings.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use symphonia::core::io::{MediaSource, ReadOnlySource};
use symphonia::default::formats::{AiffReader, IsoMp4Reader, MkvReader};

use super::compressed::{Open, decode, decode_source};
use super::input::{exactly, up_to};
use super::ogg::within_limits;
use super::{ClipProblem, Input, Sink};

/// In bytes. An hour in one fragment takes about 2 MiB.
const MAX_FRAGMENT_INDEX: u64 = 1 << 26;
/// How many more packets a pipe may list than it has had bytes. A day of AAC has a quarter as many.
const MAX_PACKETS_AHEAD: u64 = 1 << 24;
const PIECE_BYTES: u64 = 1 << 12;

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
    } else if start.ends_with(b"ftyp") {
        let mut boxes = PipedBoxes { input, left: 0, bytes: 0, packets: 0 };
        return decode(|| boxes.next(), open, sink).map(drop);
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
            packets += packets_in(&index);
            if packets > length || size > MAX_FRAGMENT_INDEX {
                return Err(ClipProblem::damaged("it lists more packets than it holds"));
            }
        }
    }
    if start > length { Err(ClipProblem::CutOff) } else { Ok(()) }
}

fn packets_in(index: &[u8]) -> u64 {
    // A run has its name, its flags and its count of packets.
    let runs = index.windows(12).filter(|run| run.starts_with(b"trun")).filter_map(|run| run.last_chunk());
    runs.map(|&count| u64::from(u32::from_be_bytes(count))).sum()
}

/// Passes on an MP4 of unknown length, and counts each fragment's packets before Symphonia sees them.
struct PipedBoxes<'a> {
    input: Input<'a>,
    /// The bytes of this box that are still to come.
    left: u64,
    bytes: u64,
    packets: u64,
}

impl PipedBoxes<'_> {
    /// Empty at the end.
    fn next(&mut self) -> Result<Vec<u8>, ClipProblem> {
        if self.left > 0 {
            return self.take(PIECE_BYTES);
        }
        self.left = u64::MAX;
        let mut piece = self.take(8)?;
        if piece.starts_with(&[0, 0, 0, 1]) {
            piece.extend(self.take(8)?);
        }
        let size = match piece[..] {
            [0, 0, 0, 0, ..] => u64::MAX,
            [0, 0, 0, 1, ..] => piece.last_chunk().map_or(0, |&size| u64::from_be_bytes(size)),
            _ => piece.first_chunk().map_or(0, |&size| u32::from_be_bytes(size).into()),
        };
        self.left = size.saturating_sub(piece.len() as u64);
        if piece.get(4..8) == Some(b"moof") {
            piece.extend(self.take(MAX_FRAGMENT_INDEX)?);
            self.packets += packets_in(&piece);
            if self.packets > self.bytes + MAX_PACKETS_AHEAD || piece.len() as u64 > MAX_FRAGMENT_INDEX {
                return Err(ClipProblem::damaged("it lists more packets than it holds"));
            }
        }
        Ok(piece)
    }

    fn take(&mut self, most: u64) -> Result<Vec<u8>, ClipProblem> {
        let piece = up_to(self.input, most.min(self.left) as usize)?;
        self.left -= piece.len() as u64;
        self.bytes += piece.len() as u64;
        Ok(piece)
    }
}
