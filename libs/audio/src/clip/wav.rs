//! WAV with integer or floating-point samples.

use super::input::{Input, exactly, skip, up_to};
use super::{Clip, ClipProblem};

/// Programs that write to a pipe cannot know the size, and give one just under 2 or 4 GiB.
const UNKNOWN_SIZES: std::ops::RangeFrom<u32> = 0x7FFF_0000..;
const INTEGER: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;
/// The fields of an extensible `fmt ` chunk, up to the encoding within its GUID.
const FORMAT_FIELDS: u32 = 26;
const BYTES_A_READ: usize = 1 << 16;

pub fn read(input: Input, most_seconds: f64) -> Result<Clip, ClipProblem> {
    if !exactly::<12>(input)?.ends_with(b"WAVE") {
        return Err(ClipProblem::NotAudio);
    }
    let mut layout = None;
    loop {
        let (name, size) = (exactly::<4>(input)?, u32::from_le_bytes(exactly(input)?));
        let mut unread = u64::from(size).next_multiple_of(2);
        if &name == b"data" {
            let layout: Layout = layout.ok_or_else(|| ClipProblem::damaged("no format comes before the samples"))?;
            return layout.read(input, (!UNKNOWN_SIZES.contains(&size)).then_some(size as usize), most_seconds);
        }
        if &name == b"fmt " {
            let mut fields = [0; FORMAT_FIELDS as usize];
            let present = size.min(FORMAT_FIELDS);
            input.read_exact(&mut fields[..present as usize])?;
            unread -= u64::from(present);
            layout = Some(Layout::parse(fields)?);
        }
        skip(input, unread)?;
    }
}

struct Layout {
    rate: u32,
    channels: usize,
    /// Bytes in a sample.
    width: usize,
    convert: fn(&[u8]) -> f32,
}

impl Layout {
    fn parse(fields: [u8; FORMAT_FIELDS as usize]) -> Result<Self, ClipProblem> {
        let field = |at: usize| u16::from_le_bytes([fields[at], fields[at + 1]]);
        let encoding = if field(0) == EXTENSIBLE { field(24) } else { field(0) };
        let rate = u32::from(field(4)) | u32::from(field(6)) << 16;
        let (channels, frame, bits) = (usize::from(field(2)), usize::from(field(12)), field(14));
        let width = usize::from(bits.div_ceil(8));
        let convert: fn(&[u8]) -> f32 = match (encoding, width) {
            (INTEGER, 1) => |bytes| (f32::from(bytes[0]) - 128.0) / 128.0,
            (INTEGER, 2..=4) => |bytes| i32::from_le_bytes(high_bytes(bytes)) as f32 / -(i32::MIN as f32),
            (FLOAT, 4) => |bytes| f32::from_le_bytes(high_bytes(bytes)),
            (FLOAT, 8) => |bytes| f64::from_le_bytes(high_bytes(bytes)) as f32,
            _ => {
                let samples = format!("{bits}-bit samples in WAV encoding {encoding:#x} instead of PCM or float");
                return Err(ClipProblem::Unsupported(samples));
            }
        };
        if channels == 0 || frame != channels * width {
            return Err(ClipProblem::Damaged(format!("{channels} channels of {bits} bits in frames of {frame} bytes")));
        }
        Ok(Self { rate, channels, width, convert })
    }

    fn read(&self, input: Input, mut left: Option<usize>, most_seconds: f64) -> Result<Clip, ClipProblem> {
        let mut clip = Clip::empty(self.rate)?;
        let frame = self.channels * self.width;
        loop {
            let wanted = BYTES_A_READ.next_multiple_of(frame).min(left.map_or(usize::MAX, |left| left - left % frame));
            let bytes = up_to(input, wanted)?;
            if !bytes.len().is_multiple_of(frame) || left.is_some() && bytes.len() < wanted {
                return Err(ClipProblem::CutOff);
            }
            if bytes.is_empty() {
                return Ok(clip);
            }
            let samples: Vec<f32> = bytes.chunks_exact(self.width).map(self.convert).collect();
            clip.append(&samples, self.channels, most_seconds)?;
            left = left.map(|left| left - bytes.len());
        }
    }
}

/// Widens a little-endian number by adding zeros at its low end.
fn high_bytes<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut wide = [0; N];
    wide[N - bytes.len()..].copy_from_slice(bytes);
    wide
}
