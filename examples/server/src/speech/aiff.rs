//! AIFF, which only TTS.cpp's clients ask for.

use crate::error::{ApiError, ApiResult};

/// The bytes of the header that the FORM size counts.
const COUNTED_HEADER: u32 = 46;

/// A mono file of the 16-bit little-endian samples in `pcm`. `rate` is not zero.
pub fn file(rate: u32, pcm: &[u8]) -> ApiResult<Vec<u8>> {
    let size = u32::try_from(pcm.len()).ok().filter(|&size| size <= i32::MAX as u32 - COUNTED_HEADER);
    let size = size.ok_or_else(|| ApiError::invalid("response_format", "is aiff, which cannot hold so much audio"))?;
    let header: [&[u8]; 12] = [
        b"FORM",
        &(size + COUNTED_HEADER).to_be_bytes(),
        b"AIFFCOMM",
        &18u32.to_be_bytes(),
        &1u16.to_be_bytes(), // channels
        &(size / 2).to_be_bytes(),
        &16u16.to_be_bytes(), // bits a sample
        // The rate is an 80-bit float: a biased exponent, and a mantissa with its leading one.
        &(16383 + rate.ilog2() as u16).to_be_bytes(),
        &(u64::from(rate) << (63 - rate.ilog2())).to_be_bytes(),
        b"SSND",
        &(size + 8).to_be_bytes(),
        &[0; 8], // no offset, and no blocks
    ];
    let mut bytes = header.concat();
    bytes.extend(pcm.as_chunks().0.iter().flat_map(|&[low, high]| [high, low]));
    Ok(bytes)
}
