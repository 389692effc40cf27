//! Streaming filters for mono audio. Each takes chunks through `push`, gives up the rest in `finish`, and yields the
//! same samples however its input was divided.

#![forbid(unsafe_code)]

mod resampler;
mod stretch;
mod vad;

pub use resampler::{RateError, Resampler, SAMPLE_RATES};
pub use stretch::Stretch;
pub use vad::Vad;
