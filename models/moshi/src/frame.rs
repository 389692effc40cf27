//! What a frame holds: its samples, and a token for each stream.

/// Samples a second, in and out.
pub const SAMPLE_RATE: u32 = 24_000;
/// The samples in a frame, which lasts 80 ms.
pub const FRAME_SAMPLES: usize = 1920;

/// The codebooks of each speaker.
pub(crate) const CODEBOOKS: usize = 8;
/// The model's own streams, which come first: its text and its codes. The user's codes follow.
pub(crate) const OWN: usize = 1 + CODEBOOKS;
pub(crate) const STREAMS: usize = OWN + CODEBOOKS;
pub(crate) const MAX_DELAY: usize = 4;

/// The text token between words, and the one just before a word.
pub(crate) const PADDING: u32 = 3;
pub(crate) const END_OF_PADDING: u32 = 0;

pub(crate) type Codes = [u32; CODEBOOKS];
/// A frame or a column.
pub(crate) type Tokens = [u32; STREAMS];

pub(crate) fn delay_of(stream: usize, acoustic: usize) -> usize {
    if [0, 1, OWN].contains(&stream) { 0 } else { acoustic }
}
