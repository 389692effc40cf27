//! Streaming filters for mono audio. Each takes chunks through `push`, gives up the rest in `finish`, and yields the
//! same samples however its input was divided.

#![forbid(unsafe_code)]

mod resampler;
mod vad;

pub use resampler::{RateError, Resampler, SAMPLE_RATES};
pub use vad::Vad;
