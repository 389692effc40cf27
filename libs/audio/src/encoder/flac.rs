//! FLAC (RFC 9639), a frame at a time.

use std::fmt::Display;

use flacenc::bitsink::ByteSink;
use flacenc::component::{BitRepr, StreamInfo};
use flacenc::error::{Verified, Verify};
use flacenc::source::{Context, Fill, FrameBuf};

use super::codec::Codec;
use crate::{Error, Format, Result};

/// Samples in a frame: a quarter of the usual, so that a stream lags little.
const BLOCK: usize = 1024;
const BITS: usize = 16;

pub struct Flac {
    config: Verified<flacenc::config::Encoder>,
    info: StreamInfo,
    /// Counts and hashes the samples that have been encoded.
    context: Context,
    pending: Vec<i32>,
}

impl Flac {
    pub fn new(rate: u32, bytes: &mut Vec<u8>) -> Result<Self> {
        let config = flacenc::config::Encoder::default().into_verified().map_err(|(_, cause)| failed(cause))?;
        let info = StreamInfo::new(rate as usize, 1, BITS).map_err(failed)?;
        let flac = Self { config, info, context: Context::new(BITS, 1), pending: Vec::new() };
        bytes.extend(flac.header(0, [0; 16]));
        Ok(flac)
    }

    /// The marker and STREAMINFO, in which zero means unknown.
    fn header(&self, total: u64, md5: [u8; 16]) -> Vec<u8> {
        let block = (BLOCK as u16).to_be_bytes();
        let layout = (self.info.sample_rate() as u64) << 44 | (BITS as u64 - 1) << 36 | total;
        let (last_block_of_34_bytes, frame_sizes) = ([0x80, 0, 0, 34], [0; 6]);
        [&b"fLaC"[..], &last_block_of_34_bytes, &block, &block, &frame_sizes, &layout.to_be_bytes(), &md5].concat()
    }

    fn encode_pending(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let number = self.context.total_samples() / BLOCK;
        let mut block = FrameBuf::with_size(1, BLOCK).map_err(failed)?;
        block.fill_interleaved(&self.pending).map_err(failed)?;
        self.context.fill_interleaved(&self.pending).map_err(failed)?;
        self.pending.clear();
        let frame = flacenc::encode_fixed_size_frame(&self.config, &block, number, &self.info).map_err(failed)?;
        let mut sink = ByteSink::new();
        frame.write(&mut sink).map_err(failed)?;
        bytes.extend_from_slice(sink.as_slice());
        Ok(())
    }
}

impl Codec for Flac {
    fn push(&mut self, samples: &[i16], bytes: &mut Vec<u8>) -> Result<()> {
        for &sample in samples {
            self.pending.push(sample.into());
            if self.pending.len() == BLOCK {
                self.encode_pending(bytes)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<Vec<u8>> {
        if !self.pending.is_empty() {
            self.encode_pending(bytes)?;
        }
        let total = self.context.total_samples() as u64;
        Ok(self.header(if total < 1 << 36 { total } else { 0 }, self.context.md5_digest()))
    }
}

fn failed(cause: impl Display) -> Error {
    Error::Encode(Format::Flac, cause.to_string())
}
