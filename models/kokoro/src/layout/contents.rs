//! What a file of any kind holds.

use ggml_rs::{Checkpoint, HostTensor};

pub(crate) struct Contents {
    /// With weight norm folded. Its path is that of the file.
    pub(crate) weights: Checkpoint,
    /// By name.
    pub(crate) voices: Vec<(String, HostTensor)>,
}
