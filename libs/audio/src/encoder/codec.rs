//! What each format's encoder implements.

use crate::Result;

/// Whether the first bytes can be rewritten once the length is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    File,
    Stream,
}

/// One format's encoder. Its methods append to `bytes`.
pub(super) trait Codec: Send {
    fn push(&mut self, samples: &[i16], bytes: &mut Vec<u8>) -> Result<()>;

    /// Returns what a file's first bytes must be replaced with.
    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<Vec<u8>>;
}
