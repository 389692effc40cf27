//! Streaming filters for mono audio. Each takes chunks through `push`, gives up the rest in `finish`, and yields the
//! same samples however its input was divided. Only [`level`] takes its audio whole.

#![forbid(unsafe_code)]

mod loudness;
mod resampler;
mod stretch;
mod vad;

pub use loudness::{LOUDNESSES, level};
pub use resampler::{RateError, Resampler, SAMPLE_RATES};
pub use stretch::Stretch;
pub use vad::Vad;
