//! Codes as a NumPy array of `(frames, codebooks)`.

use anyhow::{Context, Result, bail, ensure};

use crate::codes::Codes;

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// Version 1.0, in 64-bit integers as PyTorch has them.
pub fn serialize(codes: &Codes) -> Vec<u8> {
    /// With the ten bytes before it, a multiple of 64.
    const HEADER: usize = 118;
    let shape = (codes.values.len() / codes.codebooks, codes.codebooks);
    let header = format!("{{'descr': '<i8', 'fortran_order': False, 'shape': {shape:?}, }}");
    let mut bytes = [MAGIC, &[1, 0, HEADER as u8, 0], format!("{header:0$}\n", HEADER - 1).as_bytes()].concat();
    bytes.extend(codes.values.iter().flat_map(|&code| i64::from(code).to_le_bytes()));
    bytes
}

/// Takes integers of any size, sign and byte order, stored by rows or by columns.
pub fn parse(bytes: &[u8]) -> Result<Codes> {
    let (header, data) = split(bytes).context("its .npy header is cut off, or of an unknown version")?;
    let Header { dtype, by_columns, shape } = Header::parse(header).context("its .npy header is damaged")?;
    let &[order @ (b'<' | b'>' | b'|'), kind @ (b'i' | b'u'), size @ (b'1' | b'2' | b'4' | b'8')] = dtype.as_bytes()
    else {
        bail!("its values have the type {dtype:?}, but codes are integers");
    };
    let [frames, codebooks] = shape[..] else { bail!("its shape is {shape:?}, but must be [frames, codebooks]") };
    let (size, held) = (usize::from(size - b'0'), data.len());
    let needed = frames.saturating_mul(codebooks).saturating_mul(size);
    ensure!(needed == held, "its shape of {shape:?} takes {needed} bytes, but it has {held}");

    let mut codes = Codes { values: Vec::new(), codebooks };
    for at in 0..held / size {
        let place = if by_columns { at % codebooks * frames + at / codebooks } else { at };
        let digits = data[place * size..][..size].iter().map(|&byte| i128::from(byte));
        let append = |number, digit| number << 8 | digit;
        let unsigned = if order == b'>' { digits.fold(0, append) } else { digits.rfold(0, append) };
        let is_negative = kind == b'i' && unsigned >> (8 * size - 1) == 1;
        let number = unsigned - (i128::from(is_negative) << (8 * size));
        codes.push(number.try_into().ok(), number)?;
    }
    Ok(codes)
}

/// The header's text, and the data after it.
fn split(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match *bytes.strip_prefix(MAGIC)? {
        [1, 0, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, 0, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(length as usize)?;
    Some((str::from_utf8(header).ok()?, data))
}

struct Header<'h> {
    dtype: &'h str,
    by_columns: bool,
    shape: Vec<usize>,
}

impl<'h> Header<'h> {
    /// `text` is a Python dictionary. NumPy itself reads none over 10,000 bytes.
    fn parse(text: &'h str) -> Option<Self> {
        let text = Some(text).filter(|text| text.len() <= 10_000)?;
        let value = |key: &str| Some(text.split_once(key)?.1.split_once(':')?.1.trim_start());
        let sizes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
        Some(Self {
            dtype: value("descr")?.split(['\'', '"']).nth(1)?,
            by_columns: value("fortran_order")?.starts_with("True"),
            shape: sizes.filter(|size| !size.is_empty()).map(|size| size.parse().ok()).collect::<Option<_>>()?,
        })
    }
}
