//! FLAC. The decoder gets STREAMINFO and the frames, so that no tag or picture is parsed.

use symphonia::default::formats::FlacReader;

use super::compressed::{Open, decode};
use super::input::{Input, exactly, skip, up_to};
use super::{ClipProblem, Sink};

const LAST_BLOCK: u8 = 0x80;
const ID3V1_SIZE: usize = 128;
const BYTES_A_READ: usize = 1 << 12;

pub fn read(input: Input, sink: &mut Sink) -> Result<(), ClipProblem> {
    let mut header = exactly::<42>(input)?;
    let mut kind = header[4];
    if header[4] & !LAST_BLOCK != 0 || header[5..8] != [0, 0, 34] {
        return Err(ClipProblem::damaged("it does not begin with STREAMINFO"));
    }
    while kind & LAST_BLOCK == 0 {
        let block = exactly::<4>(input)?;
        skip(input, (u32::from_be_bytes(block) & 0xFF_FFFF).into())?;
        kind = block[0];
    }
    header[4] = LAST_BLOCK;
    let knows_length = header[21] & 0xF != 0 || header[22..26] != [0; 4];
    let start = up_to(input, BYTES_A_READ)?;
    if start.is_empty() && !knows_length {
        return Err(ClipProblem::Empty);
    }

    // One piece is held back, so that a tag at the very end can be dropped.
    let (mut held, mut size) = ([&header[..], &start].concat(), 0);
    let next = || {
        let mut more = up_to(input, BYTES_A_READ)?;
        if more.len() < BYTES_A_READ {
            held.append(&mut more);
            if let Some(tag) = held.len().checked_sub(ID3V1_SIZE).filter(|&at| held[at..].starts_with(b"TAG")) {
                held.truncate(tag);
            }
        }
        size += held.len() as u64;
        Ok(std::mem::replace(&mut held, more))
    };
    let open: Open = |stream, options| Ok(Box::new(FlacReader::try_new(stream, options)?));
    let packet_bytes = decode(next, open, sink)?;
    // With no total to fall short of, a torn frame shows only as bytes that were never decoded.
    if !knows_length && header.len() as u64 + packet_bytes < size {
        return Err(ClipProblem::CutOff);
    }
    Ok(())
}
