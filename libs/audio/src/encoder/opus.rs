//! Opus in Ogg (RFC 7845), through libopus.

use std::fmt::Display;

use ggml_signal::Resampler;
use ogg::{PacketWriteEndInfo as End, PacketWriter};
use opus::{Application, Bitrate, Channels};

use super::codec::Codec;
use crate::{Error, Format, Result};

/// Ogg counts time at this rate, whatever the input's. Rates that libopus lacks are converted to it.
const CLOCK: u32 = 48_000;
const NATIVE_RATES: [u32; 5] = [8_000, 12_000, 16_000, 24_000, CLOCK];
const PACKETS_A_SECOND: u32 = 50;
const PACKET_TICKS: u64 = (CLOCK / PACKETS_A_SECOND) as u64;
const LARGEST_PACKET: usize = 1276;
const BITS_A_SECOND: i32 = 64_000;
/// Fixed, so that the same audio gives the same file.
const SERIAL: u32 = u32::from_le_bytes(*b"ggml");
const VENDOR: &str = "ggml-rs";

pub struct Opus {
    resampler: Resampler,
    encoder: opus::Encoder,
    pages: PacketWriter<'static, Vec<u8>>,
    /// Samples in a packet, at the rate that libopus runs at.
    frame: usize,
    pending: Vec<f32>,
    /// The encoder's delay and the length of the packets so far, in ticks of `CLOCK`.
    pre_skip: u16,
    encoded: u64,
}

impl Opus {
    pub fn new(rate: u32) -> Result<Self> {
        let native = if NATIVE_RATES.contains(&rate) { rate } else { CLOCK };
        let resampler = Resampler::new(rate, native).map_err(failed)?;
        let mut encoder = opus::Encoder::new(native, Channels::Mono, Application::Audio).map_err(failed)?;
        encoder.set_bitrate(Bitrate::Bits(BITS_A_SECOND)).map_err(failed)?;
        let pre_skip = (encoder.get_lookahead().map_err(failed)? as u32 * (CLOCK / native)) as u16;

        let (version_and_channels, gain_and_mapping) = ([1, 1], [0; 3]);
        let head: [&[u8]; 5] =
            [b"OpusHead", &version_and_channels, &pre_skip.to_le_bytes(), &rate.to_le_bytes(), &gain_and_mapping];
        let mut pages = PacketWriter::new(Vec::new());
        for packet in [head.concat(), opus_tags(&[])] {
            pages.write_packet(packet, SERIAL, End::EndPage, 0).map_err(failed)?;
        }
        let frame = (native / PACKETS_A_SECOND) as usize;
        Ok(Self { resampler, encoder, pages, frame, pending: Vec::new(), pre_skip, encoded: 0 })
    }

    /// Encodes every whole frame and closes the page, so that none waits. `end` is the last tick of an ending stream.
    fn encode_pending(&mut self, end: Option<u64>, bytes: &mut Vec<u8>) -> Result<()> {
        let frames = self.pending.len() / self.frame;
        for (number, frame) in (1..).zip(self.pending.chunks_exact(self.frame)) {
            let packet = self.encoder.encode_vec_float(frame, LARGEST_PACKET).map_err(failed)?;
            self.encoded += PACKET_TICKS;
            let (closes, granule) = match end {
                Some(end) if number == frames => (End::EndStream, end),
                _ if number == frames || number % PACKETS_A_SECOND as usize == 0 => (End::EndPage, self.encoded),
                _ => (End::NormalPacket, self.encoded),
            };
            self.pages.write_packet(packet, SERIAL, closes, granule).map_err(failed)?;
        }
        self.pending.drain(..frames * self.frame);
        bytes.append(self.pages.inner_mut());
        Ok(())
    }
}

impl Codec for Opus {
    fn push(&mut self, samples: &[i16], bytes: &mut Vec<u8>) -> Result<()> {
        let samples: Vec<f32> = samples.iter().map(|&sample| f32::from(sample) / 32768.0).collect();
        self.pending.extend(self.resampler.push(&samples));
        self.encode_pending(None, bytes)
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<Vec<u8>> {
        self.pending.extend(self.resampler.finish());
        // Silence pushes the delayed audio out of the encoder, and the last granule position trims it off again.
        let left = self.pending.len() as u64 * PACKET_TICKS / self.frame as u64 + u64::from(self.pre_skip);
        self.pending.resize(left.div_ceil(PACKET_TICKS) as usize * self.frame, 0.0);
        self.encode_pending(Some(self.encoded + left), bytes)?;
        Ok(Vec::new())
    }
}

/// The comment header.
pub(crate) fn opus_tags(comments: &[String]) -> Vec<u8> {
    let count = |count: usize| (count as u32).to_le_bytes();
    let mut tags = [&b"OpusTags"[..], &count(VENDOR.len()), VENDOR.as_bytes(), &count(comments.len())].concat();
    tags.extend(comments.iter().flat_map(|comment| count(comment.len()).into_iter().chain(comment.bytes())));
    tags
}

fn failed(cause: impl Display) -> Error {
    Error::Encode(Format::Opus, cause.to_string())
}
