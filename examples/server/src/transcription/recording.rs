//! Decodes uploads, within a limit on the length of each and one on all together.

use std::sync::Arc;

use ggml_audio::stream_clip;
use ggml_models::Cancel;
use ggml_models::whisper::SAMPLE_RATE;
use ggml_signal::Resampler;
use tempfile::NamedTempFile;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{ApiError, ApiResult};

/// The decoded audio of all requests is no more than this many recordings of the greatest length.
const LONGEST_AT_ONCE: usize = 4;

/// Audio at Whisper's rate, which counts against the [`Decoder`]'s room until it is dropped.
pub struct Recording {
    pub samples: Arc<Vec<f32>>,
    pub room: Vec<OwnedSemaphorePermit>,
}

pub struct Decoder {
    pub max_seconds: usize,
    /// A permit for each second.
    room: Arc<Semaphore>,
}

impl Decoder {
    pub fn new(max_seconds: usize) -> Self {
        let seconds = max_seconds.saturating_mul(LONGEST_AT_ONCE).min(Semaphore::MAX_PERMITS);
        Self { max_seconds, room: Arc::new(Semaphore::new(seconds)) }
    }

    pub fn decode(&self, bytes: &[u8]) -> ApiResult<Recording> {
        // The reader takes a path, as it must seek in an MP4.
        let file = NamedTempFile::new().and_then(|file| std::fs::write(&file, bytes).map(|()| file));
        let file = file.map_err(|cause| ApiError::internal(format!("cannot keep the upload: {}", cause.kind())))?;
        let (mut samples, mut seconds) = (Vec::new(), Vec::new());
        let (mut resampler, mut count) = (None, 0);
        let read = stream_clip(&file, |piece, rate| -> ApiResult<()> {
            Cancel::check().map_err(|cancelled| ApiError::refused(cancelled.into()))?;
            count += piece.len();
            while seconds.len() < count.div_ceil(rate as usize) {
                seconds.push(self.take_second(seconds.len())?);
            }
            let resampler = match &mut resampler {
                Some(started) => started,
                None => resampler.insert(Resampler::new(rate, SAMPLE_RATE).map_err(ApiError::internal)?),
            };
            samples.extend(resampler.push(piece));
            Ok(())
        });
        read.map_err(|error| match error {
            ggml_audio::Error::Read { problem, .. } => ApiError::invalid("file", format!("cannot be read: {problem}")),
            other => ApiError::internal(other),
        })??;
        samples.extend(resampler.iter_mut().flat_map(Resampler::finish));
        samples.shrink_to_fit();
        Ok(Recording { samples: Arc::new(samples), room: seconds })
    }

    fn take_second(&self, held: usize) -> ApiResult<OwnedSemaphorePermit> {
        if held == self.max_seconds {
            return Err(ApiError::invalid("file", format!("is longer than {held} s")).with_code("audio_too_long"));
        }
        self.room.clone().try_acquire_owned().map_err(|_| ApiError::busy("too much audio is waiting"))
    }
}

#[cfg(test)]
mod tests {
    use ggml_audio::{Encoder, Format};

    use super::*;

    #[test]
    fn decoded_audio_holds_room_until_it_is_dropped() {
        let (decoder, wav) = (Decoder::new(2), Encoder::whole(Format::Wav, 8000, &[0.0; 16_000]).unwrap());
        let mut held: Vec<_> = (0..LONGEST_AT_ONCE).map(|_| decoder.decode(&wav).unwrap()).collect();
        assert_eq!(held[0].samples.len(), 32_000);
        assert!(decoder.decode(&wav).is_err_and(|error| error.message.contains("too much audio is waiting")));
        held.pop();
        assert!(decoder.decode(&wav).is_ok());
    }
}
