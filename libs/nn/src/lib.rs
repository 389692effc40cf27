//! Layers that more than one model uses. Each loads itself from PyTorch's names and layout.
//!
//! Every `forward` reports a mistake at its caller's line.

#![forbid(unsafe_code)]

mod conv;
mod transformer;

pub use conv::{Conv1d, ConvTranspose1d};
pub use transformer::{GatedMlp, RmsNorm};
