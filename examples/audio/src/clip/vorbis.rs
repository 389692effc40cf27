//! Ogg Vorbis. The decoder gets the pages of one stream, each whole, intact and in order.

use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;
use symphonia::default::formats::OggReader;

use super::compressed::{Open, decode};
use super::{Clip, ClipProblem, Input, exactly, up_to};

const FIRST_PAGE: u8 = 2;
const LAST_PAGE: u8 = 4;

pub fn read(input: Input, most_seconds: f64) -> Result<Clip, ClipProblem> {
    let mut pages = Pages { input, count: 0, ended: false };
    let open: Open = |stream, options| Ok(Box::new(OggReader::try_new(stream, options)?));
    let clip = decode(|| pages.next(), open, most_seconds)?.clip;
    if pages.ended && up_to(pages.input, 4)? == b"OggS" { Err(several_streams()) } else { Ok(clip) }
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
        if self.count == 0 && !body.starts_with(b"\x01vorbis") {
            let codec = if body.starts_with(b"OpusHead") { "Opus" } else { "another codec" };
            return Err(ClipProblem::Unsupported(format!("{codec} instead of Vorbis in its Ogg stream")));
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
