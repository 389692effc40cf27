//! The protocol's audio formats: mono, with no header, in base64.

use audio_codec_algorithms::{decode_alaw, decode_ulaw, encode_alaw, encode_ulaw};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::error::{ApiError, ApiResult};
use crate::json::Json;

const FULL_SCALE: f32 = 32_768.0;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(tag = "type", deny_unknown_fields)]
pub enum Codec {
    /// Little-endian, in 16 bits.
    #[serde(rename = "audio/pcm")]
    Pcm {
        #[serde(default = "usual_rate")]
        rate: u32,
    },
    #[serde(rename = "audio/pcmu")]
    MuLaw,
    #[serde(rename = "audio/pcma")]
    ALaw,
}

fn usual_rate() -> u32 {
    24_000
}

impl Default for Codec {
    fn default() -> Self {
        Self::Pcm { rate: usual_rate() }
    }
}

impl Codec {
    pub fn check(self, field: &str) -> ApiResult<()> {
        match self.rate() {
            8_000..=192_000 => Ok(()),
            rate => Err(ApiError::invalid(field, format!("must have a rate from 8000 to 192000, not {rate}"))),
        }
    }

    pub fn rate(self) -> u32 {
        if let Self::Pcm { rate } = self { rate } else { 8_000 }
    }

    pub fn bytes_a_sample(self) -> usize {
        if let Self::Pcm { .. } = self { 2 } else { 1 }
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        let level = |sample: &[u8]| match self {
            Self::Pcm { .. } => i16::from_le_bytes([sample[0], sample[1]]),
            Self::MuLaw => decode_ulaw(sample[0]),
            Self::ALaw => decode_alaw(sample[0]),
        };
        bytes.chunks_exact(self.bytes_a_sample()).map(|sample| f32::from(level(sample)) / FULL_SCALE).collect()
    }

    pub fn encode(self, samples: &[f32]) -> String {
        let levels = samples.iter().map(|sample| (sample * FULL_SCALE).round() as i16);
        BASE64_STANDARD.encode(match self {
            Self::Pcm { .. } => levels.flat_map(i16::to_le_bytes).collect::<Vec<_>>(),
            Self::MuLaw => levels.map(encode_ulaw).collect(),
            Self::ALaw => levels.map(encode_alaw).collect(),
        })
    }
}

pub fn bytes_in(audio: Json, field: &str) -> ApiResult<Vec<u8>> {
    let not_base64 = |cause| ApiError::invalid(field, format!("is not base64: {cause}"));
    let bytes = audio.text(|text| BASE64_STANDARD.decode(text).map_err(not_base64));
    bytes.ok_or_else(|| ApiError::invalid(field, "must be a string of base64"))?
}
