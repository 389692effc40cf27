//! MP3, through LAME.

use std::fmt::Display;
use std::num::NonZeroU32;

use mp3lame_encoder::{Bitrate, Builder, FlushGap, Mode, MonoPcm, Quality, max_required_buffer_size};

use super::codec::{Codec, Destination};
use crate::{Error, Format, Result};

/// LAME counts samples in an `int`, so it is given few at a time.
const PIECE: usize = 1 << 16;

pub struct Mp3(mp3lame_encoder::Encoder);

impl Mp3 {
    pub fn new(rate: u32, destination: Destination) -> Result<Self> {
        // Each makes a frame large enough for the LAME header.
        let bitrate = match rate {
            32_000.. => Bitrate::Kbps128,
            16_000.. => Bitrate::Kbps64,
            _ => Bitrate::Kbps32,
        };
        let builder = Builder::new().ok_or_else(|| failed("out of memory"))?;
        let build = || {
            builder
                .with_num_channels(1)?
                .with_mode(Mode::Mono)?
                .with_sample_rate(rate)?
                .with_output_sample_rate(NonZeroU32::new(rate))?
                .with_brate(bitrate)?
                .with_quality(Quality::Good)?
                .with_to_write_vbr_tag(destination == Destination::File)?
                .build()
        };
        build().map(Self).map_err(failed)
    }
}

impl Codec for Mp3 {
    fn push(&mut self, samples: &[i16], bytes: &mut Vec<u8>) -> Result<()> {
        for piece in samples.chunks(PIECE) {
            bytes.reserve(max_required_buffer_size(piece.len()));
            self.0.encode_to_vec(MonoPcm(piece), bytes).map_err(failed)?;
        }
        Ok(())
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<Vec<u8>> {
        bytes.reserve(max_required_buffer_size(0));
        self.0.flush_to_vec::<FlushGap>(bytes).map_err(failed)?;
        let mut header = Vec::with_capacity(self.0.lame_tag_size());
        self.0.lame_tag_encode_to_vec(&mut header);
        Ok(header)
    }
}

fn failed(cause: impl Display) -> Error {
    Error::Encode(Format::Mp3, cause.to_string())
}
