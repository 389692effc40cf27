//! Opus packets from any container, for which Symphonia has no decoder.

use opus::Channels;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::core::packet::Packet;

use super::{ClipProblem, Sink};

const RATE: u32 = 48_000;
/// 120 ms.
const LONGEST_PACKET: usize = 5760;

pub struct Decoder {
    decoder: opus::Decoder,
    /// The encoder's delay, in samples.
    pub pre_skip: usize,
    decoded: usize,
}

impl Decoder {
    /// `None` for another codec.
    pub fn of(parameters: &AudioCodecParameters) -> Result<Option<Self>, ClipProblem> {
        if parameters.codec != CODEC_ID_OPUS {
            return Ok(None);
        }
        let head = parameters.extra_data.as_deref().and_then(|head| head.strip_prefix(b"OpusHead"));
        let Some(&[version, 1 | 2, a, b, _, _, _, _, c, d, 0, ..]) = head else {
            return Err(ClipProblem::Unsupported("Opus other than plain mono or stereo".to_owned()));
        };
        // MP4's header is of version 0, and big-endian.
        let [pre_skip, gain] = [[a, b], [c, d]].map(if version == 0 { u16::from_be_bytes } else { u16::from_le_bytes });
        let mut decoder = opus::Decoder::new(RATE, Channels::Mono).map_err(damaged)?;
        decoder.set_gain(gain.cast_signed().into()).map_err(damaged)?;
        Ok(Some(Self { decoder, pre_skip: pre_skip.into(), decoded: 0 }))
    }

    pub fn decode(&mut self, packet: &Packet, sink: &mut Sink) -> Result<(), ClipProblem> {
        // libopus would take it for a lost one, and make up 120 ms.
        if packet.data.is_empty() {
            return Ok(());
        }
        let mut samples = [0.0; LONGEST_PACKET];
        let count = self.decoder.decode_float(&packet.data, &mut samples, false).map_err(damaged)?;
        let played = self.pre_skip.saturating_sub(self.decoded)..count.saturating_sub(packet.trim_end.get() as usize);
        self.decoded = self.decoded.saturating_add(count);
        sink.push(samples.get(played).unwrap_or_default(), 1, RATE)
    }
}

fn damaged(cause: opus::Error) -> ClipProblem {
    ClipProblem::Damaged(cause.to_string())
}
