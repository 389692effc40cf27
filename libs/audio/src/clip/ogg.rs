//! Ogg Vorbis and Opus. The decoder gets the pages of one stream, each whole, intact and in order.

use symphonia::core::checksum::Crc32;
use symphonia::core::errors::Error;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::Monitor;
use symphonia::default::formats::OggReader;

use super::compressed::{Open, decode};
use super::input::{Input, exactly, up_to};
use super::{ClipProblem, Sink};

const FIRST_PAGE: u8 = 2;
const LAST_PAGE: u8 = 4;

/// In all codebooks together. Symphonia limits each alone, so that a header of 6 kB could still ask for 4 GB.
/// libvorbis uses about 20,000 for six channels at its best quality.
const MAX_ENTRIES: u64 = 1 << 18;
const CODEBOOK_MARK: u64 = 0x56_4342;
/// Symphonia refuses a codebook with more.
const MAX_DIMENSIONS: u64 = 32;

pub fn read(input: Input, sink: &mut Sink) -> Result<(), ClipProblem> {
    let mut pages = Pages { input, count: 0, ended: false };
    let open: Open = |stream, options| within_limits(OggReader::try_new(stream, options)?);
    decode(|| pages.next(), open, sink)?;
    if pages.ended && up_to(pages.input, 4)? == b"OggS" { Err(several_streams()) } else { Ok(()) }
}

/// Refuses Vorbis with too many codebook entries, in any container.
pub fn within_limits<'s>(reader: impl FormatReader + 's) -> Result<Box<dyn FormatReader + 's>, Error> {
    let headers =
        reader.tracks().iter().filter_map(|track| track.codec_params.as_ref()?.audio()?.extra_data.as_deref());
    if headers.map(codebook_entries).sum::<u64>() > MAX_ENTRIES {
        return Err(Error::DecodeError("its codebooks have over 262,144 entries"));
    }
    Ok(Box::new(reader))
}

/// A codebook starts at any bit, with a mark of 24 bits, its dimensions in 16 and its entries in 24. To try each bit misses
/// none and needs no parser. Other data looks like such a start once in 2³⁵ bits.
fn codebook_entries(headers: &[u8]) -> u64 {
    let bits = headers.iter().flat_map(|&byte| (0..8).map(move |bit| u64::from(byte >> bit & 1)));
    let starts = bits.scan(0, |window, bit| {
        *window = *window >> 1 | bit << 63;
        Some(*window)
    });
    let is_codebook = |start: &u64| start & 0xff_ffff == CODEBOOK_MARK && start >> 24 & 0xffff <= MAX_DIMENSIONS;
    starts.filter(is_codebook).map(|start| start >> 40).sum()
}

struct Pages<'a> {
    input: Input<'a>,
    count: u32,
    ended: bool,
}

impl Pages<'_> {
    fn next(&mut self) -> Result<Vec<u8>, ClipProblem> {
        if self.ended {
            return Ok(Vec::new());
        }
        let header = exactly::<27>(self.input)?;
        let lengths = self.part(header[26].into())?;
        let body = self.part(lengths.iter().copied().map(usize::from).sum())?;
        let (flags, number, checksum) = (header[5], &header[18..22], &header[22..26]);

        let mut crc = Crc32::new(0);
        for part in [&header[..22], &[0; 4], &header[26..], &lengths, &body] {
            crc.process_buf_bytes(part);
        }
        if crc.crc().to_le_bytes() != checksum {
            return Err(ClipProblem::damaged("an Ogg page does not match its checksum"));
        }
        let is_opus = cfg!(feature = "containers") && body.starts_with(b"OpusHead");
        if self.count == 0 && !is_opus && !body.starts_with(b"\x01vorbis") {
            return Err(ClipProblem::Unsupported("another codec in its Ogg stream".to_owned()));
        }
        if self.count > 0 && flags & FIRST_PAGE != 0 {
            return Err(several_streams());
        }
        if number != self.count.to_le_bytes() {
            return Err(ClipProblem::damaged("an Ogg page is missing"));
        }
        (self.count, self.ended) = (self.count.wrapping_add(1), flags & LAST_PAGE != 0);
        Ok([&header[..], &lengths, &body].concat())
    }

    fn part(&mut self, size: usize) -> Result<Vec<u8>, ClipProblem> {
        let mut bytes = vec![0; size];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

fn several_streams() -> ClipProblem {
    ClipProblem::Unsupported("more than one Ogg stream".to_owned())
}
