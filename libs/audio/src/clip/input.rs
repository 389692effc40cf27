//! Reading a file in one pass.

use std::io::{self, Read};

use super::problem::ClipProblem;

/// A file from some point on. It is never rewound, so it may be a pipe.
pub(super) type Input<'a> = &'a mut (dyn Read + Send + Sync);

/// Skips an ID3v2 tag whose first four bytes have been read.
pub(super) fn skip_id3(input: Input) -> Result<(), ClipProblem> {
    let [_, flags, size @ ..] = exactly::<6>(input)?;
    let footer = if flags & 0x10 == 0 { 0 } else { 10 };
    skip(input, size.iter().fold(0, |size, &byte| size << 7 | u64::from(byte & 0x7F)) + footer)
}

/// Fewer than `count` bytes only at the end of the file.
pub(super) fn up_to(input: Input, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn exactly<const N: usize>(input: Input) -> Result<[u8; N], ClipProblem> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn skip(input: Input, count: u64) -> Result<(), ClipProblem> {
    if io::copy(&mut input.take(count), &mut io::sink())? == count { Ok(()) } else { Err(ClipProblem::CutOff) }
}
