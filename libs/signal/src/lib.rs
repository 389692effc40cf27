//! Streaming filters for mono audio. Each takes chunks through `push`, gives up the rest in `finish`, and yields the
//! same samples however its input was divided. Only [`level`] takes its audio whole, and [`PowerSpectrum`] a frame.

#![forbid(unsafe_code)]

mod detector;
mod loudness;
mod resampler;
mod spectrum;
mod stretch;
mod vad;

pub use detector::{SpeechDetector, SpeechEdge};
pub use loudness::{LOUDNESSES, level};
pub use resampler::{RateError, Resampler, SAMPLE_RATES};
pub use spectrum::PowerSpectrum;
pub use stretch::Stretch;
pub use vad::Vad;
