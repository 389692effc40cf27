//! Codes as a NumPy array of `(frames, codebooks)`.

use std::fmt::Display;

use anyhow::{Context, Result, bail, ensure};
use ndarray_npy::npy::header::{Header, Layout};
use ndarray_npy::{ReadableElement, WritableElement};

use crate::codes::Codes;

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy itself reads no longer header.
const MAX_HEADER_BYTES: usize = 10_000;
/// An array of numbers needs two.
const MAX_BRACKETS: usize = 8;

/// In 64-bit integers, as PyTorch has them.
pub fn serialize(codes: &Codes) -> Result<Vec<u8>> {
    let shape = vec![codes.values.len() / codes.codebooks, codes.codebooks];
    let mut bytes = Header { type_descriptor: i64::type_descriptor(), layout: Layout::Standard, shape }.to_bytes()?;
    codes.values.iter().try_for_each(|&code| i64::from(code).write(&mut bytes))?;
    Ok(bytes)
}

/// Takes integers of any size, sign and byte order, stored by rows or by columns.
pub fn parse(mut bytes: &[u8]) -> Result<Codes> {
    check_header_limits(bytes)?;
    let mut header = Header::from_reader(&mut bytes).context("its .npy header is damaged")?;
    let dtype = header.type_descriptor.to_string();
    let (order, kind) = dtype.trim_matches('\'').split_at_checked(1).unwrap_or_default();
    let read = match kind {
        "i1" => read::<i8>,
        "i2" => read::<i16>,
        "i4" => read::<i32>,
        "i8" => read::<i64>,
        "u1" => read::<u8>,
        "u2" => read::<u16>,
        "u4" => read::<u32>,
        "u8" => read::<u64>,
        _ => bail!("its values have the type {dtype}, but codes are integers"),
    };
    // Other writers than NumPy spell the byte order in ways that NumPy takes and the crate does not, such as `<u1`.
    let order = if kind.ends_with('1') { "|".into() } else { order.replace('|', "<") };
    header.type_descriptor = format!("'{order}{kind}'").parse()?;
    read(&header, bytes)
}

fn read<T: ReadableElement + Copy + Display + TryInto<u32>>(header: &Header, data: &[u8]) -> Result<Codes> {
    let (shape, held) = (&header.shape, data.len());
    let [frames, codebooks] = shape[..] else { bail!("its shape is {shape:?}, but must be [frames, codebooks]") };
    let needed = frames.saturating_mul(codebooks).saturating_mul(size_of::<T>());
    ensure!(needed == held, "its shape of {shape:?} takes {needed} bytes, but it has {held}");

    let numbers = T::read_to_end_exact_vec(data, &header.type_descriptor, frames * codebooks)?;
    let mut codes = Codes { values: Vec::new(), codebooks };
    for at in 0..numbers.len() {
        let number = numbers[if header.layout.is_fortran() { at % codebooks * frames + at / codebooks } else { at }];
        codes.push(number.try_into().ok(), number)?;
    }
    Ok(codes)
}

/// The crate allocates whatever length a header claims, and its parser's time doubles with each nested bracket.
fn check_header_limits(bytes: &[u8]) -> Result<()> {
    let (length, rest) = match bytes[MAGIC.len()..] {
        [1, 0, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]) as usize, rest),
        [2 | 3, 0, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        _ => bail!("its .npy header is cut off, or of an unknown version"),
    };
    ensure!(length <= MAX_HEADER_BYTES, "its .npy header has {length} bytes, and the limit is {MAX_HEADER_BYTES}");
    let text = rest.get(..length).context("its .npy header is cut off")?;
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= MAX_BRACKETS, "its .npy header has too many brackets for an array of integers");
    Ok(())
}
