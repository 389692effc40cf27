//! How every model chooses tokens: one set of [options](SamplingOptions) with one range [check], a [`Sampler`] for
//! language models, and the steps from which a speech model builds its reference's rule.

#![forbid(unsafe_code)]

mod candidates;
mod defaults;
mod options;
mod random;
mod sampler;

pub use candidates::{Candidate, are_finite, best, choose, penalize, top_k};
pub use options::{SamplingOptions, Unset, check};
pub use random::Random;
pub use sampler::{Constraint, Logprobs, Sample, Sampler};
