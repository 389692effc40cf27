//! WAV with integer, floating-point or G.711 samples.

use super::input::{Input, exactly, skip, up_to};
use super::{ClipProblem, Sink};

/// Programs that write to a pipe cannot know the size, and give one just under 2 or 4 GiB.
const UNKNOWN_SIZES: std::ops::RangeFrom<u32> = 0x7FFF_0000..;
const INTEGER: u16 = 1;
const FLOAT: u16 = 3;
const A_LAW: u16 = 6;
const MU_LAW: u16 = 7;
const EXTENSIBLE: u16 = 0xFFFE;
/// The fields of an extensible `fmt ` chunk, up to the encoding within its GUID.
const FORMAT_FIELDS: u32 = 26;
const BYTES_A_READ: usize = 1 << 16;

pub fn read(input: Input, sink: &mut Sink) -> Result<(), ClipProblem> {
    if !exactly::<12>(input)?.ends_with(b"WAVE") {
        return Err(ClipProblem::NotAudio);
    }
    let mut layout = None;
    loop {
        let (name, size) = (exactly::<4>(input)?, u32::from_le_bytes(exactly(input)?));
        let mut unread = u64::from(size).next_multiple_of(2);
        if &name == b"data" {
            let layout: Layout = layout.ok_or_else(|| ClipProblem::damaged("no format comes before the samples"))?;
            return layout.read(input, (!UNKNOWN_SIZES.contains(&size)).then_some(size as usize), sink);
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
            (A_LAW, 1) => |bytes| a_law(bytes[0]),
            (MU_LAW, 1) => |bytes| mu_law(bytes[0]),
            _ => {
                let samples =
                    format!("{bits}-bit samples in WAV encoding {encoding:#x} instead of PCM, float or G.711");
                return Err(ClipProblem::Unsupported(samples));
            }
        };
        if channels == 0 || frame != channels * width {
            return Err(ClipProblem::Damaged(format!("{channels} channels of {bits} bits in frames of {frame} bytes")));
        }
        Ok(Self { rate, channels, width, convert })
    }

    fn read(&self, input: Input, mut left: Option<usize>, sink: &mut Sink) -> Result<(), ClipProblem> {
        let frame = self.channels * self.width;
        loop {
            let wanted = BYTES_A_READ.next_multiple_of(frame).min(left.map_or(usize::MAX, |left| left - left % frame));
            let bytes = up_to(input, wanted)?;
            if !bytes.len().is_multiple_of(frame) || left.is_some() && bytes.len() < wanted {
                return Err(ClipProblem::CutOff);
            }
            if bytes.is_empty() {
                return Ok(());
            }
            let samples: Vec<f32> = bytes.chunks_exact(self.width).map(self.convert).collect();
            sink.push(&samples, self.channels, self.rate)?;
            left = left.map(|left| left - bytes.len());
        }
    }
}

/// A G.711 code is a sign, a segment of 3 bits and a step of 4. This law stores it with every other bit inverted.
fn a_law(byte: u8) -> f32 {
    let (segment, step) = ((byte ^ 0x55) >> 4 & 7, u16::from((byte ^ 0x55) & 15));
    let size = if segment == 0 { 2 * step + 1 } else { (2 * step + 33) << (segment - 1) };
    f32::from(size) / if byte < 0x80 { -4096.0 } else { 4096.0 }
}

/// This one inverts all bits.
fn mu_law(byte: u8) -> f32 {
    let (segment, step) = (!byte >> 4 & 7, u16::from(!byte & 15));
    f32::from(((2 * step + 33) << segment) - 33) / if byte < 0x80 { -8192.0 } else { 8192.0 }
}

/// Widens a little-endian number by adding zeros at its low end.
fn high_bytes<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut wide = [0; N];
    wide[N - bytes.len()..].copy_from_slice(bytes);
    wide
}
