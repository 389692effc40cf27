//! FLAC. The decoder gets STREAMINFO and the frames, so that no tag or picture is parsed.

use symphonia::default::formats::FlacReader;

use super::compressed::{Open, decode};
use super::{Clip, ClipProblem, Input, exactly, skip, up_to};

const LAST_BLOCK: u8 = 0x80;
const BYTES_A_READ: usize = 1 << 12;

pub fn read(input: Input, most_seconds: f64) -> Result<Clip, ClipProblem> {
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

    let (mut unsent, mut frame_bytes) = (Some([&header[..], &start].concat()), start.len() as u64);
    let next = || match unsent.take() {
        Some(start) => Ok(start),
        None => Ok(up_to(input, BYTES_A_READ).inspect(|bytes| frame_bytes += bytes.len() as u64)?),
    };
    let open: Open = |stream, options| Ok(Box::new(FlacReader::try_new(stream, options)?));
    let decoded = decode(next, open, most_seconds)?;
    // With no total to fall short of, a torn frame shows only as bytes that were never decoded.
    if !knows_length && decoded.packet_bytes < frame_bytes {
        return Err(ClipProblem::CutOff);
    }
    Ok(decoded.clip)
}
