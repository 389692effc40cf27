//! The layers that models are built from. Each has a `load` that follows PyTorch's names and layout, or a `new` that
//! takes loaded parts, and a `forward` that reports a mistake at its caller's line.
//!
//! Layers are immutable. What changes from run to run, a [`KvCache`] or a convolution's tail, is passed in.

#![forbid(unsafe_code)]

mod attention;
mod cache;
mod conv;
mod embedding;
mod linear;
mod norm;
mod snake;
mod streaming;

pub use attention::{Attention, Heads};
pub use cache::{CacheWindow, KvCache};
pub use conv::{Conv1d, ConvTranspose1d};
pub use embedding::EmbeddingBag;
pub use linear::{GatedMlp, Linear, concat_rows};
pub use norm::{LayerNorm, RmsNorm};
pub use snake::Snake;
pub use streaming::{StreamingConv1d, StreamingConvTranspose1d, StreamingUpsample, Streams, Tails};
