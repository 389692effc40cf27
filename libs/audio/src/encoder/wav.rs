//! 16-bit samples, with a WAV header or without.

use super::codec::{Codec, Destination};
use crate::{Error, Result};

/// The bytes of the header that the RIFF size counts.
const COUNTED_HEADER: u32 = 36;
/// Readers take this size to mean "until the stream ends".
const UNKNOWN_SIZE: u32 = u32::MAX;

pub struct Pcm;

impl Codec for Pcm {
    fn push(&mut self, samples: &[i16], bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend(samples.iter().flat_map(|sample| sample.to_le_bytes()));
        Ok(())
    }

    fn finish(&mut self, _: &mut Vec<u8>) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

pub struct Wav {
    rate: u32,
    /// The bytes of samples so far. A stream does not count them, and so has no limit.
    size: Option<u32>,
}

impl Wav {
    pub fn new(rate: u32, destination: Destination, bytes: &mut Vec<u8>) -> Self {
        bytes.extend(header(rate, UNKNOWN_SIZE));
        Self { rate, size: (destination == Destination::File).then_some(0) }
    }
}

impl Codec for Wav {
    fn push(&mut self, samples: &[i16], bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(size) = &mut self.size {
            let grown = u32::try_from(u64::from(*size) + 2 * samples.len() as u64).ok();
            *size = grown.filter(|&grown| grown < UNKNOWN_SIZE - COUNTED_HEADER).ok_or(Error::WavFull)?;
        }
        Pcm.push(samples, bytes)
    }

    fn finish(&mut self, _: &mut Vec<u8>) -> Result<Vec<u8>> {
        Ok(header(self.rate, self.size.unwrap_or(UNKNOWN_SIZE)))
    }
}

fn header(rate: u32, size: u32) -> Vec<u8> {
    let fields: [&[u8]; 12] = [
        b"RIFF",
        &size.saturating_add(COUNTED_HEADER).to_le_bytes(),
        b"WAVEfmt ",
        &16u32.to_le_bytes(),
        &1u16.to_le_bytes(), // integer samples
        &1u16.to_le_bytes(), // channels
        &rate.to_le_bytes(),
        &(2 * rate).to_le_bytes(), // bytes a second
        &2u16.to_le_bytes(),       // bytes a frame
        &16u16.to_le_bytes(),      // bits a sample
        b"data",
        &size.to_le_bytes(),
    ];
    fields.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_ends_where_its_riff_size_would_overflow() {
        let (mut wav, mut bytes) = (Wav { rate: 8000, size: Some(0xFFFF_FFD8) }, Vec::new());
        wav.push(&[1], &mut bytes).unwrap();
        assert!(matches!(wav.push(&[1], &mut bytes), Err(Error::WavFull)));
        assert!(matches!(wav.push(&[1; 100], &mut bytes), Err(Error::WavFull)));
        assert_eq!(wav.finish(&mut bytes).unwrap()[4..8], [0xFE, 0xFF, 0xFF, 0xFF]);
    }
}
