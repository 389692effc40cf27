//! Decodes what a caller sends to the server: Ogg/Opus, in pieces.

use ggml_audio::OpusReader;

use crate::checksums::repaired;
use crate::clip::fixture;

const RATE: u32 = 24_000;
/// Three bytes can stand for 120 ms, so the rest is left unread.
const MAX_SAMPLES: usize = 2 * RATE as usize;

/// ffmpeg's stream, alone and followed by another.
pub fn seeds() -> Vec<Vec<u8>> {
    vec![fixture("opus.ogg"), fixture("opus.ogg").repeat(2)]
}

/// Whether `bytes` are a sound stream with some audio, once their checksums are right.
pub fn check(bytes: &[u8]) -> bool {
    let bytes = repaired(bytes);
    let (samples, error) = decode(&bytes, usize::MAX);
    assert!(samples.iter().all(|sample| sample.is_finite()));
    let (in_pieces, error_in_pieces) = decode(&bytes, 1 + bytes.len() % 61);
    assert!(samples == in_pieces, "the pieces change the audio");
    assert_eq!(error, error_in_pieces);
    error.is_none() && !samples.is_empty()
}

/// The samples up to the first error, and that error.
fn decode(bytes: &[u8], piece: usize) -> (Vec<f32>, Option<String>) {
    let (mut reader, mut pieces, mut all) = (OpusReader::new(RATE).unwrap(), bytes.chunks(piece), Vec::new());
    while all.len() < MAX_SAMPLES {
        match reader.next_packet() {
            Ok(Some(samples)) => all.extend(samples),
            Ok(None) => match pieces.next() {
                Some(piece) => reader.push(piece),
                None => break,
            },
            Err(error) => return (all, Some(error.to_string())),
        }
    }
    (all, None)
}
