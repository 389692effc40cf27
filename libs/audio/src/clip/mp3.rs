//! MP3. The decoder gets whole frames that follow one another without a gap.

use symphonia::default::formats::MpaReader;

use super::compressed::{Open, decode};
use super::input::{Input, skip_id3, up_to};
use super::{ClipProblem, Sink};

const MPEG_1_KILOBITS: [usize; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
const MPEG_2_KILOBITS: [usize; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
const MPEG_1_RATES: [usize; 3] = [44_100, 48_000, 32_000];
/// What may follow the last frame, without being audio, is at most this far from the end.
const SEARCHED_TRAILER: usize = 1 << 16;
/// How ID3v1, APE and Lyrics3 tags begin.
const TRAILING_TAGS: [&[u8]; 3] = [b"TAG", b"APET", b"LYRI"];

pub fn read(input: Input, sink: &mut Sink) -> Result<(), ClipProblem> {
    let open: Open = |stream, options| Ok(Box::new(MpaReader::try_new(stream, options)?));
    decode(|| next_frame(input), open, sink).map(drop)
}

/// The bytes in the Layer III frame that begins so, if one does.
pub fn frame_size([sync, kind, rates]: [u8; 3]) -> Option<usize> {
    let (kilobits, samples, divisor) = match (sync, kind & 0xFE) {
        (0xFF, 0xFA) => (MPEG_1_KILOBITS, 1152, 1),
        (0xFF, 0xF2) => (MPEG_2_KILOBITS, 576, 2),
        (0xFF, 0xE2) => (MPEG_2_KILOBITS, 576, 4),
        _ => return None,
    };
    let bits_a_second = 1000 * kilobits.get(usize::from(rates >> 4).checked_sub(1)?)?;
    let rate = MPEG_1_RATES.get(usize::from(rates >> 2 & 3))? / divisor;
    Some(samples / 8 * bits_a_second / rate + usize::from(rates >> 1 & 1))
}

fn next_frame(input: Input) -> Result<Vec<u8>, ClipProblem> {
    let mut frame = up_to(input, 4)?;
    while frame.starts_with(b"ID3") {
        skip_id3(input)?;
        frame = up_to(input, 4)?;
    }
    if let Some(size) = frame.first_chunk().copied().and_then(frame_size) {
        frame.extend(up_to(input, size - frame.len())?);
        return if frame.len() == size { Ok(frame) } else { Err(ClipProblem::CutOff) };
    }
    if let [0xFF] | [0xFF, _] = frame[..] {
        return Err(ClipProblem::CutOff);
    }
    if TRAILING_TAGS.iter().any(|tag| frame.starts_with(tag)) {
        return Ok(Vec::new());
    }
    // Anything else is a harmless trailer, unless more audio lies beyond it.
    let rest = up_to(input, SEARCHED_TRAILER)?;
    let size_at = |at: usize| frame_size(*rest.get(at..)?.first_chunk()?);
    let resumes = |at| size_at(at).is_some_and(|size| at + size == rest.len() || size_at(at + size).is_some());
    if rest.len() == SEARCHED_TRAILER || (0..rest.len()).any(resumes) {
        return Err(ClipProblem::damaged("an MP3 frame has no header"));
    }
    Ok(Vec::new())
}
